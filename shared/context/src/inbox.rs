//! What has reached the run from outside, and has yet to be given to the code.

use std::collections::{BTreeSet, VecDeque};

use stepwell_ambient::{HashMap, HashSet};
use stepwell_model::{
    Arrival, Digest, Fact, FactKind, Finish, Name, StepFact, StepId, StepKind, Timestamp, UpdateFact, Value,
};

use crate::queue::Item;
use crate::{Call, RunContext};

#[derive(Default)]
pub(crate) struct Inbox {
    arrivals: VecDeque<(Timestamp, Arrival)>,
    /// How many the history has, as far as it was read.
    pub seen: u32,
    pub paused: bool,
    /// Signals that no step has waited for yet, and steps that no signal has come for.
    signals: HashMap<Name, VecDeque<Value>>,
    signal_bytes: usize,
    waits: HashMap<Name, BTreeSet<Call>>,
}

impl Inbox {
    pub fn next_at(&self) -> Option<Timestamp> {
        self.arrivals.front().map(|(at, _)| *at)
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
        self.arrivals.clear();
    }
}

/// Finds the arrivals in a history that nothing later in it has used up.
#[derive(Default)]
pub(crate) struct Backlog {
    /// Those from an earlier run come first.
    kept: Vec<(Timestamp, Arrival)>,
    own: Vec<(Timestamp, Arrival)>,
    /// Signals of one name are taken in order, so a count says which are gone.
    signals_taken: HashMap<Name, usize>,
    /// For a step, how many of `own` had come when it last asked or ended.
    answered_before: HashMap<StepId, usize>,
    updates_taken: HashSet<Digest>,
    cancels_taken_before: usize,
    paused: bool,
}

impl Backlog {
    pub fn note(&mut self, at: Timestamp, kind: &FactKind, kept: bool) {
        match kind {
            FactKind::Arrived(arrival) => {
                if kept { &mut self.kept } else { &mut self.own }.push((at, (**arrival).clone()))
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
            arrivals: self.unused().collect(),
            ..Inbox::default()
        }
    }

    fn unused(self) -> impl Iterator<Item = (Timestamp, Arrival)> {
        let Self { kept, own, mut signals_taken, answered_before, updates_taken, cancels_taken_before, .. } = self;
        let all = kept.into_iter().map(|arrival| (0, arrival)).chain(own.into_iter().enumerate());
        let is_unused = move |(number, (_, arrival)): &(usize, (Timestamp, Arrival))| match arrival {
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
        all.filter(is_unused).map(|(_, arrival)| arrival)
    }
}

impl RunContext {
    /// The next facts of the history. The holder's own may be among them.
    pub fn hear(&mut self, facts: impl IntoIterator<Item = Fact>) {
        for Fact { at, kind } in facts {
            if !kind.is_reportable() {
                self.effects.apply(&kind);
            }
            match kind {
                FactKind::Arrived(arrival) => {
                    self.inbox.seen += 1;
                    self.inbox.arrivals.push_back((at, *arrival));
                }
                FactKind::Progress(step, json) => drop(self.tasks.progress.insert(step, json)),
                FactKind::Paused | FactKind::Resumed => self.inbox.paused = kind == FactKind::Paused,
                _ => {}
            }
        }
        self.winding_down |= self.inbox.paused;
    }

    pub(crate) fn take_arrival(&mut self, now: Timestamp) {
        // Undos wait for the tasks that they undo.
        let is_due = |(_, arrival): &(_, Arrival)| {
            self.undos.unwinding.is_none() || matches!(arrival, Arrival::Answer(..) | Arrival::Release)
        };
        let Some((at, arrival)) = self.inbox.arrivals.pop_front().filter(is_due) else {
            return;
        };
        match arrival {
            Arrival::Signal(signal) => match self.inbox.waits.get(&signal.name).and_then(BTreeSet::first) {
                Some(&call) => self.finish(call, Ok(Some(signal.body)), now),
                None => {
                    self.inbox.signal_bytes += signal.body.inline_bytes();
                    self.inbox.signals.entry(signal.name).or_default().push_back(signal.body);
                }
            },
            Arrival::Answer(step, answer) => self.answered(&step, answer, at, now),
            Arrival::Update(update) => self.queue.push(Item::Validate(update), Timestamp(0)),
            Arrival::Cancel(why) => self.cancel(why, now),
            Arrival::Stop(ending) => self.end(ending, now),
            Arrival::Release => self.release_steps(now),
        }
    }

    pub(crate) fn await_signal(&mut self, call: Call, now: Timestamp) {
        let name = &self.steps[&call].id.name;
        match self.inbox.signals.get_mut(name).and_then(VecDeque::pop_front) {
            Some(body) => {
                self.inbox.signal_bytes -= body.inline_bytes();
                self.finish(call, Ok(Some(body)), now);
            }
            None => drop(self.inbox.waits.entry(name.clone()).or_default().insert(call)),
        }
    }
}
