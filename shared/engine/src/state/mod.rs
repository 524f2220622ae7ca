//! The scheduler's state: the open runs, the catalog, and whatever is not in the store yet.
//!
//! This file applies journal events. `runs` holds the runs, `indexes` and `workflow_ids` index them, and `queries`
//! reads them. `recent` and `kv_writes` hold recent data that a reader of the store may have missed.

pub(crate) mod indexes;
pub(crate) mod kv_writes;
pub(crate) mod queries;
pub(crate) mod recent;
pub(crate) mod runs;
pub(crate) mod workflow_ids;

use std::collections::VecDeque;

use stepwell_model::{
    Digest, HistoryEvent, HistoryEventKind, IdempotencyRecord, JournalEvent, Name, OpenRuns, Pending, Phase, Position,
    Rebuild, Run, RunId, Snapshot, Target, Timestamp, TriggersTaken, Version,
};

use crate::actions::batches::Batches;
use crate::admission::queues::AdmissionState;
use crate::catalog::Catalog;
use crate::state::indexes::{Counts, Indexes};
use crate::state::kv_writes::Writes;
use crate::state::recent::Recent;

/// Everything that the scheduler of one shard holds in memory. It can be rebuilt from a snapshot and the journal.
#[derive(Default)]
pub struct State {
    pub(crate) catalog: Catalog,
    pub(crate) uses: crate::catalog::version_expiry::Uses,
    pub(crate) keys: crate::organizations::api_keys::Keys,
    pub(crate) nats_users: crate::organizations::nats_users::NatsUsers,
    pub(crate) secrets: crate::organizations::secrets::Secrets,
    pub(crate) runs: crate::state::runs::Runs,
    pub(crate) workflow_ids: crate::state::workflow_ids::WorkflowIds,
    pub(crate) idempotency_records: Recent<Digest, IdempotencyRecord>,
    pub(crate) triggers_taken: TriggersTaken,
    pub(crate) indexes: Indexes,
    pub(crate) writes: Writes,
    pub(crate) batches: Batches,
    pub(crate) rate_limiters: crate::admission::rate_limits::RateLimiters,
    pub(crate) organizations: crate::organizations::settings::Organizations,
    pub(crate) unmatched_events: crate::triggers::unmatched_events::UnmatchedEvents,
    pub(crate) unread_signals: crate::runs::unread_signals::AllUnreadSignals,
    pub(crate) rebuild: Option<Rebuild>,
    /// The latest restore. It is separate from `rebuild`, which is replaced if NATS later loses its data.
    pub(crate) restore: Option<stepwell_model::Restore>,
    /// The number of events that each commit added to a run's tail, and their size in bytes, oldest first.
    unrecorded: VecDeque<(Position, RunId, usize, usize)>,
}

impl State {
    /// Returns an empty state, into which the caller loads a whole snapshot as of `position`.
    pub fn after(position: Position) -> Self {
        let mut state = Self { idempotency_records: Recent::after(position), ..Self::default() };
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
        for event in snapshot.settings() {
            self.apply(event.clone(), position);
        }
        self.triggers_taken = snapshot.triggers_taken;
        for broadcast in snapshot.broadcasts.into_values() {
            self.indexes.event_waits.retain(broadcast);
        }
        for (at, letter) in snapshot.unmatched_events {
            self.unmatched_events.apply(at, letter);
        }
        for job in snapshot.batches.into_values().flatten() {
            self.batches.put(job);
        }
        for (key, (_, next)) in snapshot.rate_slots {
            self.rate_limiters.apply(key, next);
        }
        for schedule in snapshot.schedules.into_values().flatten() {
            self.indexes.schedules.put(*schedule);
        }
    }

    /// Applies a journal event. `position` is the position of the commit that holds the event.
    pub fn apply(&mut self, event: JournalEvent, position: Position) {
        match event {
            JournalEvent::Run { id, index, events } => self.apply_events(id, index, events, position),
            JournalEvent::VersionAdded { organization, version, at } => {
                self.catalog.apply_version(organization, *version, at)
            }
            JournalEvent::WorkflowSet { organization, workflow, controls } => {
                self.catalog.apply_controls(organization, workflow, controls, position);
            }
            JournalEvent::OutputsPinned { organization, workflow, pins } => {
                self.catalog.changed(&organization, &workflow, position).pins = pins;
            }
            JournalEvent::VersionPublished { organization, workflow, version, at } => {
                self.catalog.apply_publish(organization, workflow, version, at, position);
            }
            JournalEvent::VersionUse(change) => self.apply_use(change),
            JournalEvent::KeyAdded(key) => self.keys.apply_added(*key),
            JournalEvent::KeyRevoked(hash) => self.keys.apply_revoked(hash),
            JournalEvent::NatsUserSet(user) => self.nats_users.apply(user, position),
            JournalEvent::SecretSet(secret) => self.secrets.apply(*secret, position),
            JournalEvent::SecretRetired(secret) => self.secrets.apply_retired(*secret),
            JournalEvent::TriggerTaken { organization, message } => {
                let taken = self.triggers_taken.entry((organization, message.stream)).or_default();
                taken.insert(message.sequence..=message.sequence);
            }
            JournalEvent::OrganizationAdded(organization) => self.catalog.apply_organization(organization),
            JournalEvent::WorkflowPaused { organization, workflow, paused } => {
                self.catalog.changed(&organization, &workflow, position).paused = paused;
            }
            JournalEvent::Rebuilt(rebuild) => self.rebuild = Some(rebuild),
            JournalEvent::Restored(restore) => self.restore = Some(restore),
            JournalEvent::IdempotencyRecord { key, at, idempotency_record, .. } => {
                self.idempotency_records.remember(key, idempotency_record, at, position)
            }
            JournalEvent::Broadcast(broadcast) => self.indexes.event_waits.retain(*broadcast),
            JournalEvent::UnmatchedEvent { at, dead_letter: letter } => self.unmatched_events.apply(at, letter),
            JournalEvent::UnreadSignals(unread_signals) => self.unread_signals.put(*unread_signals),
            JournalEvent::UnreadSignalsSettled { organization, run } => self.unread_signals.remove(&organization, run),
            JournalEvent::State { key, change } => {
                self.indexes.counts.unrecorded_bytes += self.writes.apply(&key, change, position)
            }
            JournalEvent::Batch(job) => self.batches.put(*job),
            JournalEvent::OrganizationSet { organization, settings } => {
                self.organizations.apply(organization, settings, position)
            }
            JournalEvent::RateSlotTaken { key, next, .. } => self.rate_limiters.apply(key, next),
            JournalEvent::BatchDropped(id) => self.batches.remove(id),
            JournalEvent::Schedule(schedule) => self.indexes.schedules.put(*schedule),
            JournalEvent::ScheduleDropped(id) => self.indexes.schedules.remove(&id),
            JournalEvent::Lease(_) | JournalEvent::DeadLetter(_) => {}
        }
    }

    fn index(&mut self, run: &Run) {
        self.workflow_ids.opened(run);
        self.uses.add(run);
        self.indexes.open(run, true);
        self.indexes.phase(run, true);
        self.indexes.admission.update(run, AdmissionState::default(), AdmissionState::of(run));
        for pending in &run.state().pending {
            self.indexes.pending(run, pending, true);
        }
    }

    fn apply_events(&mut self, id: RunId, index: u32, events: Vec<HistoryEvent>, position: Position) {
        if index == 0
            && let Some(first) = events.first()
        {
            // A run serves as its own idempotency record, which saves most starts a journal event and a row.
            self.idempotency_records.remember(id.into(), IdempotencyRecord::of(id, true), first.at, position);
            let run = Run::from_first_event(id, first).expect("a history begins with its acceptance");
            self.index(&run);
            self.runs.insert(run);
        }
        // After an interrupted write, a snapshot can hold a run as it is later in the journal, or even closed.
        let Some(hot) = self.runs.get_mut(id).filter(|hot| hot.run.length <= index) else { return };
        let run = &mut hot.run;
        let indexes = &mut self.indexes;
        assert!(run.is_open() && run.length == index, "history events at {index} do not follow on {run:?}");

        indexes.phase(run, false);
        let mut bytes = 0;
        for event in &events {
            // The tasks of a run that is paused or needs a release are in no queue.
            let moves_all = match &event.kind {
                HistoryEventKind::Ended(_)
                | HistoryEventKind::Paused
                | HistoryEventKind::Resumed
                | HistoryEventKind::NeedsRelease(_) => true,
                HistoryEventKind::MessageReceived(message) => **message == stepwell_model::InboxMessage::Release,
                _ => false,
            };
            let is_over = |pending: &&Pending| moves_all || event.kind.settles() == Some(&pending.step);
            for pending in run.state().pending.iter().filter(is_over) {
                indexes.pending(run, pending, false);
            }
            if let HistoryEventKind::Registered(pending) = &event.kind {
                indexes.pending(run, pending, true);
            }
            let before = AdmissionState::of(run);
            run.apply(event);
            if moves_all {
                for pending in &run.state().pending {
                    indexes.pending(run, pending, true);
                }
            }
            indexes.admission.update(run, before, AdmissionState::of(run));
            bytes += event.weight();
        }
        indexes.phase(run, true);
        indexes.counts.unrecorded_bytes += bytes;
        if let Phase::Ended { at, .. } = run.phase {
            indexes.open(run, false);
            self.workflow_ids.ended(run, at, position);
        }
        self.unrecorded.push_back((position, id, events.len(), bytes));
        hot.tail.extend(events);
    }

    /// Drops what the store has, now that it holds the journal up to `recorded`.
    pub fn forget(&mut self, recorded: Position, now: Timestamp) {
        self.idempotency_records.forget(recorded, now);
        self.workflow_ids.closed.forget(recorded, now);
        self.runs.drop_read_copies();
        self.indexes.event_waits.forget(now);
        self.rate_limiters.forget(now);
        self.indexes.task_queues.forget(now);
        // Only a standby has entries here, and it marks all queues as dirty when it becomes the leader.
        self.indexes.admission.dirty.clear();
        self.indexes.admission.maybe_stuck.clear();
        self.indexes.counts.unrecorded_bytes -= self.writes.forget(recorded);
        while let Some((_, id, events, bytes)) = self.unrecorded.pop_front_if(|(position, ..)| *position <= recorded) {
            let hot = self.runs.get_mut(id).expect("a run stays until its tail is gone");
            hot.tail.drain(..events);
            self.indexes.counts.unrecorded_bytes -= bytes;
            if hot.tail.is_empty()
                && let Some(ended) = self.runs.pack_or_remove(id)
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
        run.phase == Phase::Ready && !run.state().paused
    }

    /// Returns a copy of the run for an ingress, with the reason why the run waits.
    pub fn run_for_ingress(&self, run: &Run, now: Timestamp) -> Box<Run> {
        Box::new(Run {
            blocked_reason: self.blocked_reason(run),
            task: self.task_state(run, now),
            ..run.clone().for_ingress()
        })
    }

    /// Returns the time at which the run that has been queued longest became due.
    pub fn oldest_queued(&self) -> Option<Timestamp> {
        self.indexes.admission.oldest()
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
        let throttled = self.indexes.admission.throttled.first().map(|(due, _)| *due);
        let runs = self.indexes.timers.first().map(|(due, _)| *due);
        [runs, throttled, self.unmatched_events.next_timer(), self.indexes.schedules.next_timer()]
            .into_iter()
            .flatten()
            .min()
    }
}
