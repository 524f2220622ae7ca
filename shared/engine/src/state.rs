//! What the scheduler knows: open runs, and whatever is not in the store yet.

use std::collections::{BTreeSet, VecDeque};

use foldhash::HashMap;
use stepwell_model::query::Cursor;
use stepwell_model::{
    Event, Fact, FactKind, Name, Phase, Position, Rebuild, Run, RunId, Snapshot, Status, Timestamp, TriggersTaken,
    Version, WaitingFor,
};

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
    pub(crate) triggers_taken: TriggersTaken,
    /// Each organization's open runs, in the order of lists.
    pub(crate) open: HashMap<Name, BTreeSet<Cursor>>,
    pub(crate) rebuild: Option<Rebuild>,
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
    /// `snapshot` is whole, and as of `position`.
    pub fn load(snapshot: Snapshot, position: Position) -> Self {
        let mut state = Self { starts: Starts::after(position), ..Self::default() };
        snapshot.settings().for_each(|event| state.apply(event.clone(), position));
        state.triggers_taken = snapshot.triggers_taken;
        for run in snapshot.open_runs.into_values() {
            state.open_run(*run);
        }
        state
    }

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
            Event::OrganizationAdded(organization) => self.catalog.apply_organization(organization),
            Event::WorkflowPaused { organization, workflow, paused } => {
                self.catalog.apply_pause(&organization, &workflow, paused, position);
            }
            Event::Rebuilt(rebuild) => self.rebuild = Some(rebuild),
            Event::Lease(_) | Event::DeadLetter(_) => {}
        }
    }

    fn open_run(&mut self, run: Run) {
        if let Some(workflow_id) = &run.workflow_id {
            self.workflow_ids.insert((run.organization.clone(), workflow_id.clone()), run.id);
        }
        self.open.entry(run.organization.clone()).or_default().insert(run.cursor());
        self.timers.extend(due(&run).map(|due| (due, run.id)));
        *self.counts.of(&run).expect("an open run is counted") += 1;
        self.runs.insert(run.id, Box::new(HotRun { run, tail: VecDeque::new() }));
    }

    fn apply_facts(&mut self, id: RunId, index: u32, facts: Vec<Fact>, position: Position) {
        if let Some(first @ Fact { kind: FactKind::Accepted(acceptance), .. }) = facts.first() {
            assert!(!self.runs.contains_key(&id), "run {id} is accepted twice");
            self.starts.remember(acceptance.start_key.unwrap_or(id.into()), id, first.at, position);
            self.open_run(Run::begin(id, first).expect("the fact is an acceptance"));
        }
        // After a write that was cut short, a snapshot can have a run as it is further on in the journal, or closed.
        let Some(hot) = self.runs.get_mut(&id).filter(|hot| hot.run.length <= index) else { return };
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
        if !run.is_open() {
            self.open.get_mut(&run.organization).expect("the run was open").remove(&run.cursor());
            if let Some(workflow_id) = &run.workflow_id {
                self.workflow_ids.remove(&(run.organization.clone(), workflow_id.clone()));
            }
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

    /// Whether the run should be given to an executor now.
    pub fn wants_executor(&self, run: &Run) -> bool {
        run.phase == Phase::Ready && !self.catalog.is_paused(&run.organization, &run.workflow)
    }

    /// The run as it is shown: with the reason why it waits.
    pub(crate) fn explained(&self, mut run: Run) -> Run {
        run.waiting_for = (run.phase == Phase::Ready && !self.wants_executor(&run)).then_some(WaitingFor::Paused);
        run
    }

    pub(crate) fn version_of(&self, run: &Run) -> &Version {
        let version = self.catalog.version(&run.organization, &run.workflow, &run.version);
        version.expect("a version is kept while a run refers to it")
    }

    pub fn last_rebuild(&self) -> Option<Rebuild> {
        self.rebuild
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
