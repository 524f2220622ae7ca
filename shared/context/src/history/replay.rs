//! Reads a history into the state that each part of the context needs in order to continue.

use stepwell_model::{HistoryEvent, HistoryEventKind, InboxMessage, StepEvent, StepKind, StepResult};

use crate::RunContext;
use crate::history::inbox::InboxBuilder;

impl RunContext {
    /// Reads all the events that follow the acceptance.
    pub(crate) fn read_history(&mut self, events: impl Iterator<Item = HistoryEvent>) {
        let mut inbox = InboxBuilder::default();
        let mut first_claimed = None;
        let mut cancel_reason = None;
        for (index, HistoryEvent { at, kind }) in events.enumerate() {
            self.effects.apply(&kind);
            let (kind, inherited) =
                if let HistoryEventKind::Inherited(kind) = kind { (*kind, true) } else { (kind, false) };
            inbox.apply(at, &kind, inherited);
            match kind {
                HistoryEventKind::Accepted(earlier) => self.run.take_over_from(*earlier),
                HistoryEventKind::Step { step, event: StepEvent::CommandIssued { .. } } if inherited => {
                    self.calls.inherit_wait_start(step, at)
                }
                HistoryEventKind::Step { step, event: StepEvent::Undone { keys } } => {
                    self.keys.replay_undone(step, keys)
                }
                HistoryEventKind::Step { event: StepEvent::EffectIntent(effect), .. } => {
                    self.requests.replay(effect.number)
                }
                HistoryEventKind::Step { event: StepEvent::EffectRefused { .. }, .. } => {}
                // A reset sees the clock that its inherited steps saw.
                HistoryEventKind::Claimed(holder) if inherited || first_claimed.is_none() => {
                    first_claimed = Some(at);
                    self.run.replay_first_claim(holder);
                }
                HistoryEventKind::Log(line) => self.logs.replay(&line),
                HistoryEventKind::Request(record) => self.requests.replay(record.number),
                HistoryEventKind::Memo(change) => self.memo.replay(&change, first_claimed.is_some()),
                HistoryEventKind::Update(event) => self.replay_update(index, at, *event),
                HistoryEventKind::MessageReceived(message) => {
                    if let InboxMessage::Cancel(reason) = *message {
                        cancel_reason = Some(reason);
                    }
                }
                HistoryEventKind::CancelSeen { calls } => {
                    if let Some(reason) = &cancel_reason {
                        self.cancels.replay(index, calls, reason.clone());
                    }
                }
                HistoryEventKind::Progress { step, json } => self.commands.set_task_progress(step, json),
                HistoryEventKind::Pinned(pins) => self.calls.pin(pins),
                HistoryEventKind::Undoable => self.undos.replay_undoable(),
                HistoryEventKind::Unwinding { ending, calls } => self.undos.start_unwinding(ending, calls),
                HistoryEventKind::CpuTimeUsed(cpu) => self.usage.add_cpu(cpu),
                HistoryEventKind::SecretRead(name) => self.secrets.replay_read(name),
                HistoryEventKind::Step { step, event } => {
                    if !inherited && !step.undo && shows_attempt(&event) && !self.calls.has_recorded_attempt(&step) {
                        self.usage.add_step();
                    }
                    self.calls.replay(index, at, step, event);
                }
                _ => {}
            }
        }
        if let Some(at) = first_claimed {
            self.deliveries.start_clock(at);
        }
        self.inbox = inbox.into_inbox();
    }
}

/// Returns whether the event shows that a code step or a task has had an attempt.
fn shows_attempt(event: &StepEvent) -> bool {
    match event {
        StepEvent::CommandIssued { command, .. } => command.kind() == StepKind::Task,
        StepEvent::Finished(StepResult { kind, .. }) => *kind == StepKind::Run,
        StepEvent::AttemptStarted { .. } | StepEvent::AttemptFailed { .. } => true,
        _ => false,
    }
}
