//! What has reached the run from outside, and has yet to be given to the code.

use std::collections::{BTreeSet, VecDeque};

use stepwell_ambient::{HashMap, HashSet};
use stepwell_model::{
    Arrival, Digest, Fact, FactKind, Finish, Name, StepFact, StepId, StepKind, Timestamp, UpdateFact, Value,
};

use crate::history::deliveries::Delivery;
use crate::{Call, RunContext};

#[derive(Default)]
pub(crate) struct Inbox {
    messages: VecDeque<(Timestamp, Arrival)>,
    /// How many the history has, as far as it was read.
    seen: u32,
    paused: bool,
    /// Signals that no step has waited for yet, and steps that no signal has come for.
    signals: HashMap<Name, VecDeque<Value>>,
    signal_bytes: usize,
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
        if self.waits.get_mut(name).is_some_and(|calls| calls.remove(&call) && calls.is_empty()) {
            self.waits.remove(name);
        }
    }

    pub fn clear(&mut self) {
        self.messages.clear();
    }
}

/// Finds the arrivals in a history that nothing later in it has used up.
#[derive(Default)]
pub(crate) struct InboxBuilder {
    /// Those from an earlier run come first.
    inherited: Vec<(Timestamp, Arrival)>,
    own: Vec<(Timestamp, Arrival)>,
    /// Signals of one name are taken in order, so a count says which are gone.
    signals_taken: HashMap<Name, usize>,
    /// For a step, how many of `own` had come when it last asked or ended.
    answered_before: HashMap<StepId, usize>,
    updates_taken: HashSet<Digest>,
    cancels_taken_before: usize,
    paused: bool,
}

impl InboxBuilder {
    pub fn note(&mut self, at: Timestamp, kind: &FactKind, inherited: bool) {
        match kind {
            FactKind::Arrived(message) => {
                let messages = if inherited { &mut self.inherited } else { &mut self.own };
                messages.push((at, (**message).clone()));
            }
            FactKind::Step(
                step,
                StepFact::Finished(Finish { kind: StepKind::WaitForSignal, outcome: Ok(Some(_)), .. }),
            ) => {
                *self.signals_taken.entry(step.name.clone()).or_default() += 1;
            }
            FactKind::Step(_, StepFact::Finished(Finish { kind: StepKind::Run, .. })) => {}
            FactKind::Step(
                step,
                StepFact::Finished(_)
                | StepFact::Asked { .. }
                | StepFact::TurnAsked { .. }
                | StepFact::TryFailed { .. },
            ) if !self.own.is_empty() => {
                self.answered_before.insert(step.clone(), self.own.len());
            }
            FactKind::Update(fact) => {
                let (UpdateFact::Accepted(stepwell_model::Update { id, .. })
                | UpdateFact::Rejected(id, _)
                | UpdateFact::Finished(id, _)) = &**fact;
                self.updates_taken.insert(*id);
            }
            FactKind::CancelSeen { .. } => self.cancels_taken_before = self.own.len(),
            FactKind::Paused | FactKind::Resumed => self.paused = *kind == FactKind::Paused,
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

    fn unused(self) -> impl Iterator<Item = (Timestamp, Arrival)> {
        let Self { inherited, own, mut signals_taken, answered_before, updates_taken, cancels_taken_before, .. } = self;
        let all = inherited.into_iter().map(|message| (0, message)).chain(own.into_iter().enumerate());
        let is_unused = move |(number, (_, message)): &(usize, (Timestamp, Arrival))| match message {
            Arrival::Signal(signal) => {
                signals_taken.get_mut(&signal.name).filter(|left| **left > 0).map(|left| *left -= 1).is_none()
            }
            Arrival::Answer(step, _) => answered_before.get(step).is_none_or(|before| number >= before),
            Arrival::Update(update) => !updates_taken.contains(&update.id),
            Arrival::Cancel(_) => *number >= cancels_taken_before,
            Arrival::Stop(_) => true,
            // The record of effects has it.
            Arrival::Release => false,
        };
        all.filter(is_unused).map(|(_, message)| message)
    }
}

impl RunContext {
    /// The next facts of the history. The holder's own may be among them.
    pub(crate) fn receive(&mut self, facts: impl IntoIterator<Item = Fact>) {
        for Fact { at, kind } in facts {
            if !kind.is_reportable() {
                self.effects.apply(&kind);
            }
            match kind {
                FactKind::Arrived(message) => {
                    self.inbox.seen += 1;
                    self.inbox.messages.push_back((at, *message));
                }
                FactKind::Progress(step, json) => self.commands.set_task_progress(step, json),
                FactKind::Paused | FactKind::Resumed => self.inbox.paused = kind == FactKind::Paused,
                _ => {}
            }
        }
        if self.inbox.paused {
            self.phase.wind_down();
        }
    }

    pub(crate) fn handle_inbox_message(&mut self, now: Timestamp) {
        // Undos wait for the tasks that they undo.
        let is_due = |(_, message): &(_, Arrival)| {
            !self.undos.is_unwinding() || matches!(message, Arrival::Answer(..) | Arrival::Release)
        };
        let Some((at, message)) = self.inbox.messages.pop_front().filter(is_due) else {
            return;
        };
        match message {
            Arrival::Signal(signal) => match self.inbox.waits.get(&signal.name).and_then(BTreeSet::first) {
                Some(&call) => self.finish(call, Ok(Some(signal.body)), now),
                None => {
                    self.inbox.signal_bytes += signal.body.inline_bytes();
                    self.inbox.signals.entry(signal.name).or_default().push_back(signal.body);
                }
            },
            Arrival::Answer(step, answer) => self.handle_answer(&step, answer, at, now),
            Arrival::Update(update) => self.deliveries.push(Delivery::Validate(update), Timestamp(0)),
            Arrival::Cancel(why) => self.cancel(why, now),
            Arrival::Stop(ending) => self.end(ending, now),
            Arrival::Release => self.release_steps(now),
        }
    }

    pub(crate) fn await_signal(&mut self, call: Call, now: Timestamp) {
        let name = &self.steps[call].id.name;
        match self.inbox.signals.get_mut(name).and_then(VecDeque::pop_front) {
            Some(body) => {
                self.inbox.signal_bytes -= body.inline_bytes();
                self.finish(call, Ok(Some(body)), now);
            }
            None => drop(self.inbox.waits.entry(name.clone()).or_default().insert(call)),
        }
    }
}
