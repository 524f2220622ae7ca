//! The messages that have reached the run from outside, and that the code has not received yet.

use std::collections::{BTreeSet, VecDeque};

use stepwell_ambient::{HashMap, HashSet};
use stepwell_model::{
    Digest, HistoryEvent, HistoryEventKind, InboxMessage, Name, StepEvent, StepId, StepKind, StepResult, Timestamp,
    UpdateEvent, Value,
};

use crate::history::deliveries::Delivery;
use crate::{Call, RunContext};

#[derive(Default)]
pub(crate) struct Inbox {
    messages: VecDeque<(Timestamp, InboxMessage)>,
    /// The number of inbox messages in the part of the history that has been read.
    seen: u32,
    paused: bool,
    /// The signals that no step has waited for yet.
    signals: HashMap<Name, VecDeque<Value>>,
    signal_bytes: usize,
    /// The steps that wait for a signal that has not arrived yet.
    waits: HashMap<Name, BTreeSet<Call>>,
}

impl Inbox {
    pub fn next_at(&self) -> Option<Timestamp> {
        self.messages.front().map(|(at, _)| *at)
    }

    pub fn seen(&self) -> u32 {
        self.seen
    }

    pub fn is_paused(&self) -> bool {
        self.paused
    }

    pub fn bytes(&self) -> usize {
        self.signal_bytes
    }

    pub fn wants_signals(&self) -> bool {
        !self.waits.is_empty()
    }

    pub fn stop_waiting(&mut self, name: &Name, call: Call) {
        let Some(calls) = self.waits.get_mut(name) else { return };
        let was_waiting = calls.remove(&call);
        if was_waiting && calls.is_empty() {
            self.waits.remove(name);
        }
    }

    pub fn clear(&mut self) {
        self.messages.clear();
    }
}

/// Finds the inbox messages in a history that no later event has consumed.
#[derive(Default)]
pub(crate) struct InboxBuilder {
    /// The messages from an earlier run. They come before the run's own messages.
    inherited: Vec<(Timestamp, InboxMessage)>,
    own: Vec<(Timestamp, InboxMessage)>,
    /// The number of consumed signals of each name. They are consumed in order, so a count identifies them.
    signals_taken: HashMap<Name, usize>,
    /// For each step, the length of `own` when the step last issued a command or ended.
    answered_before: HashMap<StepId, usize>,
    updates_taken: HashSet<Digest>,
    cancels_taken_before: usize,
    paused: bool,
}

impl InboxBuilder {
    pub fn apply(&mut self, at: Timestamp, kind: &HistoryEventKind, inherited: bool) {
        match kind {
            HistoryEventKind::MessageReceived(message) => {
                let messages = if inherited { &mut self.inherited } else { &mut self.own };
                messages.push((at, (**message).clone()));
            }
            HistoryEventKind::Step {
                step,
                event: StepEvent::Finished(StepResult { kind: StepKind::WaitForSignal, outcome: Ok(Some(_)), .. }),
            } => {
                *self.signals_taken.entry(step.name.clone()).or_default() += 1;
            }
            HistoryEventKind::Step { event: StepEvent::Finished(StepResult { kind: StepKind::Run, .. }), .. } => {}
            HistoryEventKind::Step {
                step,
                event:
                    StepEvent::Finished(_)
                    | StepEvent::CommandIssued { .. }
                    | StepEvent::RateSlotRequested { .. }
                    | StepEvent::AttemptFailed { .. },
            } if !self.own.is_empty() => {
                self.answered_before.insert(step.clone(), self.own.len());
            }
            HistoryEventKind::Update(event) => {
                let (UpdateEvent::Accepted(stepwell_model::Update { id, .. })
                | UpdateEvent::Rejected { id, .. }
                | UpdateEvent::Finished { id, .. }) = &**event;
                self.updates_taken.insert(*id);
            }
            HistoryEventKind::CancelSeen { .. } => self.cancels_taken_before = self.own.len(),
            HistoryEventKind::Paused | HistoryEventKind::Resumed => self.paused = *kind == HistoryEventKind::Paused,
            _ => {}
        }
    }

    pub fn into_inbox(self) -> Inbox {
        Inbox {
            seen: self.own.len() as u32,
            paused: self.paused,
            messages: self.unused().collect(),
            ..Inbox::default()
        }
    }

    fn unused(self) -> impl Iterator<Item = (Timestamp, InboxMessage)> {
        let Self { inherited, own, mut signals_taken, answered_before, updates_taken, cancels_taken_before, .. } = self;
        let inherited = inherited.into_iter().map(|message| (0, message));
        let all = inherited.chain(own.into_iter().enumerate());
        let is_unused = move |(number, (_, message)): &(usize, (Timestamp, InboxMessage))| match message {
            InboxMessage::Signal(signal) => match signals_taken.get_mut(&signal.name) {
                Some(remaining) if *remaining > 0 => {
                    *remaining -= 1;
                    false
                }
                _ => true,
            },
            InboxMessage::Answer { step, .. } => answered_before.get(step).is_none_or(|before| number >= before),
            InboxMessage::Update(update) => !updates_taken.contains(&update.id),
            InboxMessage::Cancel(_) => *number >= cancels_taken_before,
            InboxMessage::Stop(_) => true,
            // The record of side effects has already applied the release.
            InboxMessage::Release => false,
        };
        all.filter(is_unused).map(|(_, message)| message)
    }
}

impl RunContext {
    /// Applies the next events of the history. They may include events that this claim has reported.
    pub(crate) fn receive(&mut self, events: impl IntoIterator<Item = HistoryEvent>) {
        for HistoryEvent { at, kind } in events {
            if !kind.is_reportable() {
                self.effects.apply(&kind);
            }
            match kind {
                HistoryEventKind::MessageReceived(message) => {
                    self.inbox.seen += 1;
                    self.inbox.messages.push_back((at, *message));
                }
                HistoryEventKind::Progress { step, json } => self.commands.set_task_progress(step, json),
                HistoryEventKind::Paused | HistoryEventKind::Resumed => {
                    self.inbox.paused = kind == HistoryEventKind::Paused
                }
                _ => {}
            }
        }
        if self.inbox.paused {
            self.phase.wind_down();
        }
    }

    pub(crate) fn handle_inbox_message(&mut self, now: Timestamp) {
        // A run that is being undone still accepts answers, because an undo waits for the task that it undoes.
        let is_accepted = |(_, message): &(_, InboxMessage)| {
            !self.undos.is_unwinding() || matches!(message, InboxMessage::Answer { .. } | InboxMessage::Release)
        };
        let Some((at, message)) = self.inbox.messages.pop_front().filter(is_accepted) else {
            return;
        };
        match message {
            InboxMessage::Signal(signal) => match self.inbox.waits.get(&signal.name).and_then(BTreeSet::first) {
                Some(&call) => self.finish(call, Ok(Some(signal.body)), now),
                None => {
                    self.inbox.signal_bytes += signal.body.inline_bytes();
                    self.inbox.signals.entry(signal.name).or_default().push_back(signal.body);
                }
            },
            InboxMessage::Answer { step, answer } => self.handle_answer(&step, answer, at, now),
            InboxMessage::Update(update) => self.deliveries.push(Delivery::Validate(update), Timestamp(0)),
            InboxMessage::Cancel(reason) => self.cancel(reason, now),
            InboxMessage::Stop(ending) => self.end(ending, now),
            InboxMessage::Release => self.release_steps(now),
        }
    }

    pub(crate) fn await_signal(&mut self, call: Call, now: Timestamp) {
        let name = &self.steps[call].id.name;
        match self.inbox.signals.get_mut(name).and_then(VecDeque::pop_front) {
            Some(body) => {
                self.inbox.signal_bytes -= body.inline_bytes();
                self.finish(call, Ok(Some(body)), now);
            }
            None => {
                self.inbox.waits.entry(name.clone()).or_default().insert(call);
            }
        }
    }
}
