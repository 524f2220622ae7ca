//! What the scheduler knows: open runs, and whatever is not in the store yet.

use std::collections::{BTreeSet, VecDeque};

use foldhash::HashMap;
use rangemap::RangeInclusiveSet;
use stepwell_model::{Event, Fact, FactKind, Name, Phase, Position, Run, RunId, Status, Timestamp};

use crate::catalog::Catalog;
use crate::starts::Starts;

#[derive(Default)]
pub struct State {
    pub(crate) catalog: Catalog,
    pub(crate) runs: HashMap<RunId, Box<HotRun>>,
    /// Open runs, by organization and workflow id.
    pub(crate) workflow_ids: HashMap<(Name, String), RunId>,
    pub(crate) timers: BTreeSet<(Timestamp, RunId)>,
    pub(crate) starts: Starts,
    /// Sequences are taken nearly in order, so each set stays a few ranges.
    pub(crate) triggers_taken: HashMap<(Name, Timestamp), RangeInclusiveSet<u64>>,
    /// How many facts each commit added to a run's tail, oldest first.
    unrecorded: VecDeque<(Position, RunId, usize)>,
    counts: Counts,
}

pub(crate) struct HotRun {
    pub run: Run,
    /// The end of its history, which is not known to be in the store.
    pub tail: VecDeque<Fact>,
}

/// Derived from the runs as they change.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Counts {
    pub queued: usize,
    pub running: usize,
    pub sleeping: usize,
    pub unrecorded_bytes: usize,
}

impl Counts {
    fn of(&mut self, run: &Run) -> Option<&mut usize> {
        match run.status() {
            Status::Queued => Some(&mut self.queued),
            Status::Running => Some(&mut self.running),
            Status::Sleeping => Some(&mut self.sleeping),
            _ => None,
        }
    }
}

impl State {
    /// `position` is that of the commit that holds the event.
    pub fn apply(&mut self, event: Event, position: Position) {
        match event {
            Event::Run { id, index, facts } => self.apply_facts(id, index, facts, position),
            Event::VersionAdded { organization, version } => self.catalog.apply_version(organization, *version),
            Event::VersionPublished { organization, workflow, version, at } => {
                self.catalog.apply_publish(organization, workflow, version, at, position);
            }
            Event::KeyAdded(key) => self.catalog.apply_key(*key),
            Event::TriggerTaken { organization, message } => {
                let taken = self.triggers_taken.entry((organization, message.stream)).or_default();
                taken.insert(message.sequence..=message.sequence);
            }
            Event::EpochBegan(_) | Event::DeadLetter(_) => {}
        }
    }

    fn apply_facts(&mut self, id: RunId, index: u32, facts: Vec<Fact>, position: Position) {
        if let Some(Fact { at, kind: FactKind::Accepted(acceptance) }) = facts.first() {
            self.starts.remember(acceptance.start_key.unwrap_or(id.into()), id, *at, position);
            if let Some(workflow_id) = &acceptance.workflow_id {
                self.workflow_ids.insert((acceptance.organization.clone(), workflow_id.clone()), id);
            }
        }
        let hot = self.runs.entry(id).or_insert_with(|| {
            self.counts.queued += 1;
            let run = Run::begin(id, &facts[0]).expect("a history begins with its acceptance");
            Box::new(HotRun { run, tail: VecDeque::new() })
        });
        let run = &mut hot.run;
        assert!(run.is_open() && run.length == index, "facts at {index} do not follow on {run:?}");

        if let Some(count) = self.counts.of(run) {
            *count -= 1;
        }
        if let Some(due) = due(run) {
            self.timers.remove(&(due, id));
        }
        for fact in &facts {
            run.apply(fact);
            self.counts.unrecorded_bytes += fact.weight();
        }
        if let Some(count) = self.counts.of(run) {
            *count += 1;
        }
        if let Some(due) = due(run) {
            self.timers.insert((due, id));
        }
        if let Some(workflow_id) = run.workflow_id.as_ref().filter(|_| !run.is_open()) {
            self.workflow_ids.remove(&(run.organization.clone(), workflow_id.clone()));
        }
        self.unrecorded.push_back((position, id, facts.len()));
        hot.tail.extend(facts);
    }

    /// Drops what the store has, now that it holds the journal up to `recorded`.
    pub fn forget(&mut self, recorded: Position, now: Timestamp) {
        self.starts.forget(recorded, now);
        while let Some((_, id, facts)) = self.unrecorded.pop_front_if(|(position, ..)| *position <= recorded) {
            let hot = self.runs.get_mut(&id).expect("a run stays until its tail is gone");
            self.counts.unrecorded_bytes -= hot.tail.drain(..facts).map(|fact| fact.weight()).sum::<usize>();
            if hot.tail.is_empty() && hot.run.is_open() {
                hot.tail = VecDeque::new();
            } else if hot.tail.is_empty() {
                self.runs.remove(&id);
            }
        }
    }

    pub fn run(&self, id: RunId) -> Option<&Run> {
        self.runs.get(&id).map(|hot| &hot.run)
    }

    /// Open runs, and closed ones that are not in the store yet, in no order.
    pub fn runs(&self) -> impl Iterator<Item = &Run> {
        self.runs.values().map(|hot| &hot.run)
    }

    pub fn counts(&self) -> Counts {
        self.counts
    }

    /// When [`crate::tick`] next has a run to wake.
    pub fn next_timer(&self) -> Option<Timestamp> {
        self.timers.first().map(|(due, _)| *due)
    }
}

fn due(run: &Run) -> Option<Timestamp> {
    match run.phase {
        Phase::Waiting(wait) => wait.until,
        _ => None,
    }
}

/// The event that adds `facts` to the history of `run`.
pub(crate) fn extend(run: &Run, facts: Vec<Fact>) -> Event {
    Event::Run { id: run.id, index: run.length, facts }
}
