//! Reads a history into the state that each part of the context needs in order to continue.

use stepwell_model::{Arrival, Fact, FactKind, Finish, StepFact, StepKind};

use crate::RunContext;
use crate::history::inbox::InboxBuilder;

impl RunContext {
    /// Reads all the events that follow the acceptance.
    pub(crate) fn read_history(&mut self, facts: impl Iterator<Item = Fact>) {
        let mut inbox = InboxBuilder::default();
        let mut first_claimed = None;
        let mut cancel_reason = None;
        for (index, Fact { at, kind }) in facts.enumerate() {
            self.effects.apply(&kind);
            let (kind, inherited) = if let FactKind::Kept(kind) = kind { (*kind, true) } else { (kind, false) };
            inbox.apply(at, &kind, inherited);
            match kind {
                FactKind::Accepted(earlier) => self.run.take_over_from(*earlier),
                FactKind::Step { step, fact: StepFact::Asked { .. } } if inherited => {
                    self.calls.inherit_wait_start(step, at)
                }
                FactKind::Step { step, fact: StepFact::Undone { keys } } => self.keys.replay_undone(step, keys),
                FactKind::Step { fact: StepFact::EffectBegun(effect), .. } => self.requests.replay(effect.number),
                FactKind::Step { fact: StepFact::EffectRefused { .. }, .. } => {}
                // A reset sees the clock that its inherited steps saw.
                FactKind::Claimed(holder) if inherited || first_claimed.is_none() => {
                    first_claimed = Some(at);
                    self.run.replay_first_claim(holder);
                }
                FactKind::Log(line) => self.logs.replay(&line),
                FactKind::Request(record) => self.requests.replay(record.number),
                FactKind::Memo(change) => self.memo.replay(&change, first_claimed.is_some()),
                FactKind::Update(fact) => self.replay_update(index, at, *fact),
                FactKind::Arrived(arrival) => {
                    if let Arrival::Cancel(reason) = *arrival {
                        cancel_reason = Some(reason);
                    }
                }
                FactKind::CancelSeen { calls } => {
                    if let Some(reason) = &cancel_reason {
                        self.cancels.replay(index, calls, reason.clone());
                    }
                }
                FactKind::Progress { step, json } => self.commands.set_task_progress(step, json),
                FactKind::Pinned(pins) => self.calls.pin(pins),
                FactKind::Undoable => self.undos.replay_undoable(),
                FactKind::Unwinding { ending, calls } => self.undos.start_unwinding(ending, calls),
                FactKind::Computed(cpu) => self.usage.add_cpu(cpu),
                FactKind::SecretRead(name) => self.secrets.replay_read(name),
                FactKind::Step { step, fact } => {
                    if !inherited && !step.undo && shows_attempt(&fact) && !self.calls.has_recorded_attempt(&step) {
                        self.usage.add_step();
                    }
                    self.calls.replay(index, at, step, fact);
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
fn shows_attempt(fact: &StepFact) -> bool {
    match fact {
        StepFact::Asked { ask: command, .. } => command.kind() == StepKind::Task,
        StepFact::Finished(Finish { kind, .. }) => *kind == StepKind::Run,
        StepFact::TryStarted { .. } | StepFact::TryFailed { .. } => true,
        _ => false,
    }
}
