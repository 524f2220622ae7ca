//! The scheduler's state: the open runs, the catalog, and whatever is not in the store yet.

use std::collections::VecDeque;

use stepwell_model::action::Target;
use stepwell_model::{
    Digest, Event, Fact, FactKind, Name, OpenRuns, Pending, Phase, Position, Rebuild, Receipt, Run, RunId, Snapshot,
    Timestamp, TriggersTaken, Version,
};

use crate::batches::Batches;
use crate::catalog::Catalog;
use crate::indexes::{Counts, Indexes};
use crate::lines::Stand;
use crate::recent::Recent;
use crate::writes::Writes;

/// Everything that the scheduler of one shard holds in memory. It can be rebuilt from a snapshot and the journal.
#[derive(Default)]
pub struct State {
    pub(crate) catalog: Catalog,
    pub(crate) uses: crate::versions::Uses,
    pub(crate) keys: crate::keys::Keys,
    pub(crate) nats_users: crate::nats_users::NatsUsers,
    pub(crate) secrets: crate::secrets::Secrets,
    pub(crate) runs: crate::runs::Runs,
    pub(crate) workflow_ids: crate::workflow_ids::WorkflowIds,
    pub(crate) receipts: Recent<Digest, Receipt>,
    pub(crate) triggers_taken: TriggersTaken,
    pub(crate) indexes: Indexes,
    pub(crate) writes: Writes,
    pub(crate) batches: Batches,
    pub(crate) paces: crate::pace::Paces,
    pub(crate) organizations: crate::organizations::Organizations,
    pub(crate) unheard: crate::unheard::Unheard,
    pub(crate) leftovers: crate::leftovers::AllLeftovers,
    pub(crate) rebuild: Option<Rebuild>,
    /// The latest restore. It is separate from `rebuild`, which is replaced if NATS later loses its data.
    pub(crate) restore: Option<stepwell_model::Restore>,
    /// The number of events that each commit added to a run's tail, and their size in bytes, oldest first.
    unrecorded: VecDeque<(Position, RunId, usize, usize)>,
}

impl State {
    /// Returns an empty state, into which the caller loads a whole snapshot as of `position`.
    pub fn after(position: Position) -> Self {
        let mut state = Self { receipts: Recent::after(position), ..Self::default() };
        state.workflow_ids.closed = Recent::after(position);
        state
    }

    pub fn load_runs(&mut self, runs: OpenRuns) {
        for run in runs.into_values() {
            self.index(&run);
            self.runs.insert_recorded(*run);
        }
    }

    pub fn load_rest(&mut self, snapshot: Snapshot, position: Position) {
        snapshot.settings().for_each(|event| self.apply(event.clone(), position));
        self.triggers_taken = snapshot.triggers_taken;
        snapshot.broadcasts.into_values().for_each(|broadcast| self.indexes.listening.keep(broadcast));
        snapshot.unheard.into_iter().for_each(|(at, letter)| self.unheard.apply(at, letter));
        snapshot.batches.into_values().flatten().for_each(|job| self.batches.put(job));
        snapshot.paces.into_iter().for_each(|(key, (_, next))| self.paces.apply(key, next));
        snapshot.schedules.into_values().flatten().for_each(|schedule| self.indexes.schedules.put(*schedule));
    }

    /// Applies a journal event. `position` is the position of the commit that holds the event.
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
            Event::SecretRetired(secret) => self.secrets.apply_retired(*secret),
            Event::TriggerTaken { organization, message } => {
                let taken = self.triggers_taken.entry((organization, message.stream)).or_default();
                taken.insert(message.sequence..=message.sequence);
            }
            Event::OrganizationAdded(organization) => self.catalog.apply_organization(organization),
            Event::WorkflowPaused { organization, workflow, paused } => {
                self.catalog.changed(&organization, &workflow, position).paused = paused;
            }
            Event::Rebuilt(rebuild) => self.rebuild = Some(rebuild),
            Event::Restored(restore) => self.restore = Some(restore),
            Event::Receipt { key, at, receipt, .. } => self.receipts.remember(key, receipt, at, position),
            Event::Broadcast(broadcast) => self.indexes.listening.keep(*broadcast),
            Event::Unheard(at, letter) => self.unheard.apply(at, letter),
            Event::Leftovers(leftovers) => self.leftovers.put(*leftovers),
            Event::LeftoversSettled { organization, run } => self.leftovers.remove(&organization, run),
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

    fn index(&mut self, run: &Run) {
        self.workflow_ids.opened(run);
        self.uses.add(run);
        self.indexes.open(run, true);
        self.indexes.phase(run, true);
        self.indexes.lines.moved(run, Stand::default(), Stand::of(run));
        run.ties().pending.iter().for_each(|pending| self.indexes.pending(run, pending, true));
    }

    fn apply_facts(&mut self, id: RunId, index: u32, facts: Vec<Fact>, position: Position) {
        if let Some(first) = facts.first().filter(|_| index == 0) {
            // A run serves as its own idempotency record, which saves most starts a journal event and a row.
            self.receipts.remember(id.into(), Receipt::of(id, true), first.at, position);
            let run = Run::begin(id, first).expect("a history begins with its acceptance");
            self.index(&run);
            self.runs.insert(run);
        }
        // After an interrupted write, a snapshot can hold a run as it is later in the journal, or even closed.
        let Some(hot) = self.runs.get_mut(id).filter(|hot| hot.run.length <= index) else { return };
        let (run, indexes) = (&mut hot.run, &mut self.indexes);
        assert!(run.is_open() && run.length == index, "facts at {index} do not follow on {run:?}");

        indexes.phase(run, false);
        let mut bytes = 0;
        for fact in &facts {
            // The tasks of a run that is paused or needs a release are in no queue.
            let moves_all = match &fact.kind {
                FactKind::Ended(_) | FactKind::Paused | FactKind::Resumed | FactKind::NeedsRelease(_) => true,
                FactKind::Arrived(arrival) => **arrival == stepwell_model::Arrival::Release,
                _ => false,
            };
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
            self.workflow_ids.ended(run, at, position);
        }
        self.unrecorded.push_back((position, id, facts.len(), bytes));
        hot.tail.extend(facts);
    }

    /// Drops what the store has, now that it holds the journal up to `recorded`.
    pub fn forget(&mut self, recorded: Position, now: Timestamp) {
        self.receipts.forget(recorded, now);
        self.workflow_ids.closed.forget(recorded, now);
        self.runs.tidy();
        self.indexes.listening.forget(now);
        self.paces.forget(now);
        self.indexes.queues.forget(now);
        // Only a standby has entries here, and it marks all queues as dirty when it becomes the leader.
        self.indexes.lines.stirred.clear();
        self.indexes.lines.maybe_stuck.clear();
        self.indexes.counts.unrecorded_bytes -= self.writes.forget(recorded);
        while let Some((_, id, facts, bytes)) = self.unrecorded.pop_front_if(|(position, ..)| *position <= recorded) {
            let hot = self.runs.get_mut(id).expect("a run stays until its tail is gone");
            hot.tail.drain(..facts);
            self.indexes.counts.unrecorded_bytes -= bytes;
            if hot.tail.is_empty()
                && let Some(ended) = self.runs.put_away(id)
            {
                self.uses.remove(&ended.run);
            }
        }
    }

    pub fn run(&self, id: RunId) -> Option<&Run> {
        self.runs.get(id).map(|hot| &hot.run)
    }

    pub(crate) fn open_run(&self, id: RunId) -> Option<&Run> {
        self.run(id).filter(|run| run.is_open())
    }

    /// Returns the run that `target` names, or `None` if only the store can tell.
    pub fn find(&self, organization: &Name, target: &Target) -> Option<&Run> {
        let id = match target {
            Target::Run(id) => *id,
            Target::WorkflowId(id) => self.workflow_ids.latest(organization, id)?.0,
        };
        self.run(id).filter(|run| run.organization == *organization)
    }

    /// Returns the open runs and the closed runs that are not in the store yet, in no particular order.
    pub fn runs(&self) -> impl Iterator<Item = &Run> {
        self.runs.all()
    }

    /// Returns a subset of the runs that includes all ready and claimed runs. This is much faster than [`Self::runs`]
    /// if many runs wait.
    pub fn active_runs(&self) -> impl Iterator<Item = &Run> {
        self.runs.unpacked()
    }

    /// Returns whether the run should be dispatched to an executor now.
    pub fn wants_executor(&self, run: &Run) -> bool {
        run.phase == Phase::Ready && !run.ties().paused
    }

    /// Returns a copy of the run for an ingress, with the reason why the run waits.
    pub fn shown(&self, run: &Run, now: Timestamp) -> Box<Run> {
        Box::new(Run { holdup: self.holdup(run), task: self.task_stand(run, now), ..run.clone().shown() })
    }

    /// Returns the time at which the run that has been queued longest became due.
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

    /// Returns the time at which a tick next has work to do.
    pub fn next_timer(&self) -> Option<Timestamp> {
        let throttled = self.indexes.lines.throttled.first().map(|(due, _)| *due);
        self.indexes
            .timers
            .first()
            .map(|(due, _)| *due)
            .into_iter()
            .chain(throttled)
            .chain(self.unheard.next_timer())
            .chain(self.indexes.schedules.next_timer())
            .min()
    }
}
