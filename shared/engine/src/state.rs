//! What the scheduler knows: open runs, and whatever is not in the store yet.

use std::collections::{BTreeSet, VecDeque};

use stepwell_ambient::HashMap;
use stepwell_model::action::Target;
use stepwell_model::query::Cursor;
use stepwell_model::{
    Awaited, Digest, Event, Fact, FactId, FactKind, Name, Pending, Phase, Position, Rebuild, Receipt, Run, RunId,
    Snapshot, Status, Timestamp, TriggersTaken, Version,
};

use crate::batches::Batches;
use crate::catalog::Catalog;
use crate::lines::{Lines, Stand};
use crate::listening::Listening;
use crate::recent::Recent;
use crate::writes::Writes;

#[derive(Default)]
pub struct State {
    pub(crate) catalog: Catalog,
    pub(crate) uses: crate::versions::Uses,
    pub(crate) keys: crate::keys::Keys,
    pub(crate) nats_users: crate::nats_users::NatsUsers,
    pub(crate) secrets: crate::secrets::Secrets,
    pub(crate) runs: HashMap<RunId, Box<HotRun>>,
    /// The latest run of each, by organization, with its status if it has ended.
    pub(crate) workflow_ids: Recent<(Name, String), (RunId, Option<Status>)>,
    pub(crate) receipts: Recent<Digest, Receipt>,
    pub(crate) triggers_taken: TriggersTaken,
    pub(crate) indexes: Indexes,
    pub(crate) writes: Writes,
    pub(crate) batches: Batches,
    pub(crate) paces: crate::pace::Paces,
    pub(crate) organizations: crate::organizations::Organizations,
    pub(crate) rebuild: Option<Rebuild>,
    /// How many facts each commit added to a run's tail, and their weight, oldest first.
    unrecorded: VecDeque<(Position, RunId, usize, usize)>,
}

pub(crate) struct HotRun {
    pub run: Run,
    /// The end of its history, which is not known to be in the store.
    pub tail: VecDeque<Fact>,
}

/// Derived from the open runs as they change.
#[derive(Default)]
pub(crate) struct Indexes {
    pub timers: BTreeSet<(Timestamp, RunId)>,
    pub organizations: HashMap<Name, OpenRuns>,
    pub listening: Listening,
    pub lines: Lines,
    pub queues: crate::queues::Queues,
    pub schedules: crate::schedules::Schedules,
    counts: Counts,
}

/// Of one organization.
#[derive(Default)]
pub(crate) struct OpenRuns {
    /// In the order of lists.
    pub all: BTreeSet<Cursor>,
    pub approvals: BTreeSet<(Timestamp, FactId)>,
    /// Those that may yet wait for an event.
    pub listeners: usize,
    pub queued: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Counts {
    /// For their first executor, and for nothing else.
    pub queued: usize,
    pub in_line: usize,
    pub running: usize,
    /// Delayed runs too, since they need no executor yet.
    pub sleeping: usize,
    pub held: usize,
    pub unrecorded_bytes: usize,
}

pub(crate) fn set<T: Ord>(set: &mut BTreeSet<T>, item: T, present: bool) {
    if present {
        set.insert(item)
    } else {
        set.remove(&item)
    };
}

fn count(count: &mut usize, present: bool) {
    *count = if present { *count + 1 } else { *count - 1 };
}

/// Each adds a thing, or takes it out again.
impl Indexes {
    /// What stays the same while the run is open.
    fn open(&mut self, run: &Run, present: bool) {
        let open = self.organizations.entry(run.organization.clone()).or_default();
        set(&mut open.all, run.cursor(), present);
        if run.terms().listens {
            count(&mut open.listeners, present);
        }
    }

    /// What any fact may change.
    fn phase(&mut self, run: &Run, present: bool) {
        self.schedules.count(run, present);
        let status = run.status();
        if status == Status::Queued && !matches!(run.phase, Phase::Delayed(_)) {
            count(&mut self.organizations.entry(run.organization.clone()).or_default().queued, present);
        }
        let counted = match status {
            Status::Queued if run.phase == Phase::Ready => &mut self.counts.queued,
            Status::Queued | Status::Running if matches!(run.phase, Phase::InLine(_)) => &mut self.counts.in_line,
            Status::Running => &mut self.counts.running,
            Status::Queued | Status::Sleeping => &mut self.counts.sleeping,
            Status::Held | Status::Paused => &mut self.counts.held,
            _ => return,
        };
        count(counted, present);
        if let Some(due) = run.deadline().map(|(due, ..)| due).into_iter().chain(run.wakes_at()).min() {
            set(&mut self.timers, (due, run.id), present);
        }
    }

    fn pending(&mut self, run: &Run, Pending { step, what, .. }: &Pending, present: bool) {
        match *what {
            Awaited::Event(ref pattern) => {
                self.listening.set_waiting(&run.organization, pattern, run.id, step, present)
            }
            Awaited::Approval { since, place } => {
                let open = self.organizations.entry(run.organization.clone()).or_default();
                set(&mut open.approvals, (since, FactId { run: run.id, place }), present);
            }
            Awaited::Task(ref task) => self.queues.index(run, task, present),
            Awaited::Child { .. } => {}
        }
    }
}

impl State {
    /// `snapshot` is whole, and as of `position`.
    pub fn load(snapshot: Snapshot, position: Position) -> Self {
        let (receipts, workflow_ids) = (Recent::after(position), Recent::after(position));
        let mut state = Self { receipts, workflow_ids, ..Self::default() };
        snapshot.settings().for_each(|event| state.apply(event.clone(), position));
        state.triggers_taken = snapshot.triggers_taken;
        snapshot.broadcasts.into_values().for_each(|broadcast| state.indexes.listening.keep(broadcast));
        snapshot.batches.into_values().flatten().for_each(|job| state.batches.put(job));
        snapshot.paces.into_iter().for_each(|(key, (_, next))| state.paces.apply(key, next));
        snapshot.schedules.into_values().flatten().for_each(|schedule| state.indexes.schedules.put(*schedule));
        snapshot.open_runs.into_values().for_each(|run| state.add_run(*run));
        state
    }

    /// `position` is that of the commit that holds the event.
    pub fn apply(&mut self, event: Event, position: Position) {
        match event {
            Event::Run { id, index, facts } => self.apply_facts(id, index, facts, position),
            Event::VersionAdded { organization, version, at } => self.catalog.apply_version(organization, *version, at),
            Event::WorkflowSet { organization, workflow, controls } => {
                self.catalog.apply_controls(organization, workflow, controls, position);
            }
            Event::OutputsPinned { organization, workflow, pins } => {
                self.catalog.changed(&organization, &workflow, position).pins = pins;
            }
            Event::VersionPublished { organization, workflow, version, at } => {
                self.catalog.apply_publish(organization, workflow, version, at, position);
            }
            Event::VersionUse(change) => self.apply_use(change),
            Event::KeyAdded(key) => self.keys.apply_added(*key),
            Event::KeyRevoked(hash) => self.keys.apply_revoked(hash),
            Event::NatsUserSet(user) => self.nats_users.apply(user, position),
            Event::SecretSet(secret) => self.secrets.apply(*secret, position),
            Event::TriggerTaken { organization, message } => {
                let taken = self.triggers_taken.entry((organization, message.stream)).or_default();
                taken.insert(message.sequence..=message.sequence);
            }
            Event::OrganizationAdded(organization) => self.catalog.apply_organization(organization),
            Event::WorkflowPaused { organization, workflow, paused } => {
                self.catalog.changed(&organization, &workflow, position).paused = paused;
            }
            Event::Rebuilt(rebuild) => self.rebuild = Some(rebuild),
            Event::Receipt { key, at, receipt, .. } => self.receipts.remember(key, receipt, at, position),
            Event::Broadcast(broadcast) => self.indexes.listening.keep(*broadcast),
            Event::State(key, change) => {
                self.indexes.counts.unrecorded_bytes += self.writes.apply(&key, change, position)
            }
            Event::Batch(job) => self.batches.put(*job),
            Event::OrganizationSet(organization, settings) => {
                self.organizations.apply(organization, settings, position)
            }
            Event::Paced { key, next, .. } => self.paces.apply(key, next),
            Event::BatchDropped(id) => self.batches.remove(id),
            Event::Schedule(schedule) => self.indexes.schedules.put(*schedule),
            Event::ScheduleDropped(id) => self.indexes.schedules.remove(&id),
            Event::Lease(_) | Event::DeadLetter(_) => {}
        }
    }

    fn add_run(&mut self, run: Run) {
        if let Some(workflow_id) = &run.workflow_id {
            self.workflow_ids.hold((run.organization.clone(), workflow_id.clone()), (run.id, None));
        }
        self.uses.add(&run);
        self.indexes.open(&run, true);
        self.indexes.phase(&run, true);
        self.indexes.lines.moved(&run, Stand::default(), Stand::of(&run));
        run.ties().pending.iter().for_each(|pending| self.indexes.pending(&run, pending, true));
        self.runs.insert(run.id, Box::new(HotRun { run, tail: VecDeque::new() }));
    }

    fn apply_facts(&mut self, id: RunId, index: u32, facts: Vec<Fact>, position: Position) {
        if let Some(first) = facts.first().filter(|_| index == 0) {
            assert!(!self.runs.contains_key(&id), "run {id} is accepted twice");
            // A run is its own receipt, which spares most starts an event and a row.
            self.receipts.remember(id.into(), Receipt::of(id, true), first.at, position);
            self.add_run(Run::begin(id, first).expect("a history begins with its acceptance"));
        }
        // After a write that was cut short, a snapshot can have a run as it is further on in the journal, or closed.
        let Some(hot) = self.runs.get_mut(&id).filter(|hot| hot.run.length <= index) else { return };
        let (run, indexes) = (&mut hot.run, &mut self.indexes);
        assert!(run.is_open() && run.length == index, "facts at {index} do not follow on {run:?}");

        indexes.phase(run, false);
        let mut bytes = 0;
        for fact in &facts {
            // The tasks of a paused run are in no queue.
            let moves_all = matches!(fact.kind, FactKind::Ended(_) | FactKind::Paused | FactKind::Resumed);
            let is_over = |pending: &&Pending| moves_all || fact.kind.settles() == Some(&pending.step);
            run.ties().pending.iter().filter(is_over).for_each(|pending| indexes.pending(run, pending, false));
            if let FactKind::Registered(pending) = &fact.kind {
                indexes.pending(run, pending, true);
            }
            let before = Stand::of(run);
            run.apply(fact);
            if moves_all {
                run.ties().pending.iter().for_each(|pending| indexes.pending(run, pending, true));
            }
            indexes.lines.moved(run, before, Stand::of(run));
            bytes += fact.weight();
        }
        indexes.phase(run, true);
        indexes.counts.unrecorded_bytes += bytes;
        if let Phase::Ended { at, .. } = run.phase {
            indexes.open(run, false);
            if let Some(workflow_id) = &run.workflow_id {
                let key = (run.organization.clone(), workflow_id.clone());
                self.workflow_ids.remember(key, (id, Some(run.status())), at, position);
            }
        }
        self.unrecorded.push_back((position, id, facts.len(), bytes));
        hot.tail.extend(facts);
    }

    /// Drops what the store has, now that it holds the journal up to `recorded`.
    pub fn forget(&mut self, recorded: Position, now: Timestamp) {
        self.receipts.forget(recorded, now);
        self.workflow_ids.forget(recorded, now);
        self.indexes.listening.forget(now);
        self.paces.forget(now);
        self.indexes.queues.forget(now);
        // Only a standby has any, and it stirs them all when it takes the lead.
        self.indexes.lines.stirred.clear();
        self.indexes.counts.unrecorded_bytes -= self.writes.forget(recorded);
        while let Some((_, id, facts, bytes)) = self.unrecorded.pop_front_if(|(position, ..)| *position <= recorded) {
            let hot = self.runs.get_mut(&id).expect("a run stays until its tail is gone");
            hot.tail.drain(..facts);
            self.indexes.counts.unrecorded_bytes -= bytes;
            if hot.tail.is_empty() && hot.run.is_open() {
                hot.tail = VecDeque::new();
            } else if hot.tail.is_empty() {
                self.uses.remove(&hot.run);
                self.runs.remove(&id);
            }
        }
    }

    pub fn run(&self, id: RunId) -> Option<&Run> {
        self.runs.get(&id).map(|hot| &hot.run)
    }

    pub(crate) fn open_run(&self, id: RunId) -> Option<&Run> {
        self.run(id).filter(|run| run.is_open())
    }

    /// Nothing if only the store can tell.
    pub fn find(&self, organization: &Name, target: &Target) -> Option<&Run> {
        let id = match target {
            Target::Run(id) => *id,
            Target::WorkflowId(id) => self.workflow_ids.get(&(organization.clone(), id.clone()))?.0,
        };
        self.run(id).filter(|run| run.organization == *organization)
    }

    /// Open runs, and closed ones that are not in the store yet, in no order.
    pub fn runs(&self) -> impl Iterator<Item = &Run> {
        self.runs.values().map(|hot| &hot.run)
    }

    /// Whether the run should be given to an executor now.
    pub fn wants_executor(&self, run: &Run) -> bool {
        run.phase == Phase::Ready && !run.ties().paused
    }

    /// With the reason why it waits.
    pub fn shown(&self, run: &Run, now: Timestamp) -> Box<Run> {
        Box::new(Run { holdup: self.holdup(run), task: self.task_stand(run, now), ..run.clone().shown() })
    }

    /// Since when the run that has been in a line longest could have run.
    pub fn oldest_in_line(&self) -> Option<Timestamp> {
        self.indexes.lines.oldest()
    }

    pub(crate) fn version_of(&self, run: &Run) -> &Version {
        let version = self.catalog.version(&run.organization, &run.workflow, &run.version);
        version.expect("a version is kept while a run refers to it")
    }

    pub fn last_rebuild(&self) -> Option<Rebuild> {
        self.rebuild
    }

    pub fn counts(&self) -> Counts {
        self.indexes.counts
    }

    /// When a tick next has something to do.
    pub fn next_timer(&self) -> Option<Timestamp> {
        let throttled = self.indexes.lines.throttled.first().map(|(due, _)| *due);
        self.indexes
            .timers
            .first()
            .map(|(due, _)| *due)
            .into_iter()
            .chain(throttled)
            .chain(self.indexes.schedules.next_timer())
            .min()
    }
}
