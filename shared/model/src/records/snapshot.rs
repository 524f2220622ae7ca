//! A shard's state as the store holds it.
//!
//! With each write, the recorder stores what that stretch of the journal did to the state, and from time to time it
//! merges those changes into a whole snapshot. So the store always has the state at its checkpoint. A scheduler starts
//! from that state in the same way after a restart, after NATS has lost its data, and after a restore.

use std::collections::BTreeMap;

use rangemap::RangeInclusiveSet;
use serde::{Deserialize, Serialize};
use stepwell_ambient::{HashMap, HashSet};

use crate::{
    BatchJob, BlobRef, Broadcast, JournalEvent, LOOK_BACK, Name, Position, Run, RunId, Timestamp, Usage, VersionUse,
};

/// The owner of snapshots' chunks. No organization can have this name.
pub const SNAPSHOTS_OWNER: Name = Name::new_inline("~snapshots");

/// Says where a stored snapshot is, and which journal position it covers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SnapshotRef {
    pub position: Position,
    /// True if the snapshot has the whole state, and false if it has only changes.
    pub whole: bool,
    pub blob: BlobRef,
    /// Further parts of the snapshot. Each page is a [`Snapshot`] with more open runs, so that no reader has to decode
    /// all runs at once.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pages: Vec<BlobRef>,
}

impl SnapshotRef {
    pub fn blobs(&self) -> impl Iterator<Item = BlobRef> {
        self.pages.iter().copied().chain([self.blob])
    }

    pub fn bytes(&self) -> u64 {
        self.blobs().map(|blob| blob.bytes).sum()
    }
}

/// A shard's state, or the changes to it during a stretch of the journal. Every value is absolute, so the changes of
/// overlapping stretches can be merged in the order of their end positions.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    /// The latest journal event about each thing that is not a run, in an order in which the events can be applied.
    settings: BTreeMap<(u8, Name, Name, Name), JournalEvent>,
    pub open_runs: OpenRuns,
    pub closed_runs: Vec<RunId>,
    pub triggers_taken: TriggersTaken,
    pub broadcasts: BTreeMap<Timestamp, Broadcast>,
    /// The batches by id. `None` marks a batch that was dropped.
    pub batches: BTreeMap<RunId, Option<BatchJob>>,
    /// For each rate limit's key, when a slot was last taken and when the next slot is free.
    #[serde(default)]
    pub rate_slots: HashMap<crate::Digest, (Timestamp, Timestamp)>,
    /// The schedules by id. `None` marks a schedule that was dropped.
    #[serde(default)]
    pub schedules: BTreeMap<crate::ScheduleId, Option<Box<crate::Schedule>>>,
    /// The dead letters that unmatched broadcasts will become, by broadcast time. `None` marks a settled broadcast.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub unmatched_events: BTreeMap<Timestamp, Option<Box<crate::DeadLetter>>>,
}

pub type OpenRuns = BTreeMap<RunId, Box<Run>>;

/// The sequence numbers of the processed trigger messages, by organization and stream. Messages are processed nearly in
/// order, so each set stays at a few ranges.
pub type TriggersTaken = BTreeMap<(Name, Timestamp), RangeInclusiveSet<u64>>;

impl Snapshot {
    /// Applies a journal event. Events about runs are ignored, because runs are added by `apply_run`.
    pub fn apply(&mut self, event: &JournalEvent) {
        let none = Name::default;
        let key = match event {
            JournalEvent::OrganizationAdded(organization) => (0, organization.name.clone(), none(), none()),
            JournalEvent::KeyAdded(key) => (1, key.hash.to_string().into(), none(), none()),
            JournalEvent::KeyRevoked(hash) => (20, hash.to_string().into(), none(), none()),
            JournalEvent::NatsUserSet(user) => (21, user.organization.clone(), none(), none()),
            JournalEvent::SecretSet(secret) => (22, secret.organization.clone(), secret.name.clone(), none()),
            JournalEvent::SecretRetired(secret) => {
                (23, secret.organization.clone(), secret.name.clone(), secret.at.0.to_string().into())
            }
            JournalEvent::VersionAdded { organization, version, .. } => {
                (2, organization.clone(), version.definition.name.clone(), version.id.clone())
            }
            JournalEvent::VersionUse(VersionUse { organization, workflow, version, usage }) => {
                let key = |rank| (rank, organization.clone(), workflow.clone(), version.clone());
                // This event also replaces the event that added the version, and a merge leaves both entries out.
                if let Usage::Dropped(_) = usage {
                    self.settings.insert(key(2), event.clone());
                }
                key(20)
            }
            JournalEvent::VersionPublished { organization, workflow, .. } => {
                (3, organization.clone(), workflow.clone(), none())
            }
            JournalEvent::WorkflowPaused { organization, workflow, .. } => {
                (4, organization.clone(), workflow.clone(), none())
            }
            JournalEvent::OrganizationSet { organization, .. } => (6, organization.clone(), none(), none()),
            JournalEvent::WorkflowSet { organization, workflow, .. } => {
                (7, organization.clone(), workflow.clone(), none())
            }
            JournalEvent::OutputsPinned { organization, workflow, .. } => {
                (8, organization.clone(), workflow.clone(), none())
            }
            JournalEvent::UnreadSignals(unread_signals) => {
                (40, unread_signals.organization.clone(), unread_signals.run.to_string().into(), none())
            }
            JournalEvent::UnreadSignalsSettled { organization, run } => {
                (40, organization.clone(), run.to_string().into(), none())
            }
            JournalEvent::Rebuilt(_) => (5, none(), none(), none()),
            JournalEvent::Restored(_) => (9, none(), none(), none()),
            JournalEvent::TriggerTaken { organization, message } => {
                let taken = self.triggers_taken.entry((organization.clone(), message.stream)).or_default();
                taken.insert(message.sequence..=message.sequence);
                return;
            }
            JournalEvent::Broadcast(broadcast) => {
                self.broadcasts.insert(broadcast.at, (**broadcast).clone());
                return;
            }
            JournalEvent::UnmatchedEvent { at, dead_letter: letter } => {
                self.unmatched_events.insert(*at, letter.clone());
                return;
            }
            JournalEvent::Batch(job) => {
                self.batches.insert(job.id, Some((**job).clone()));
                return;
            }
            JournalEvent::RateSlotTaken { key, at, next } => {
                self.rate_slots.insert(*key, (*at, *next));
                return;
            }
            JournalEvent::BatchDropped(id) => {
                self.batches.insert(*id, None);
                return;
            }
            JournalEvent::Schedule(schedule) => {
                self.schedules.insert(schedule.id(), Some(schedule.clone()));
                return;
            }
            JournalEvent::ScheduleDropped(id) => {
                self.schedules.insert(id.clone(), None);
                return;
            }
            JournalEvent::Run { .. }
            | JournalEvent::DeadLetter(_)
            | JournalEvent::Lease(_)
            | JournalEvent::IdempotencyRecord { .. }
            | JournalEvent::State { .. } => {
                return;
            }
        };
        self.settings.insert(key, event.clone());
    }

    pub fn apply_run(&mut self, run: &Run) {
        if run.is_open() {
            self.open_runs.insert(run.id, Box::new(run.clone()));
        } else {
            self.closed_runs.push(run.id);
        }
    }

    /// Merges everything except the runs from a later snapshot.
    fn merge(&mut self, later: Self) {
        for (key, event) in later.settings {
            match event {
                JournalEvent::VersionUse(VersionUse { usage: Usage::Dropped(_), .. })
                | JournalEvent::UnreadSignalsSettled { .. } => self.settings.remove(&key),
                JournalEvent::SecretRetired(secret) if secret.encrypted.is_none() => self.settings.remove(&key),
                event => self.settings.insert(key, event),
            };
        }
        if let Some(now) = later.rate_slots.values().map(|(at, _)| *at).max() {
            self.rate_slots.extend(later.rate_slots);
            self.rate_slots.retain(|_, (_, next)| *next > now);
        }
        self.batches.extend(later.batches);
        self.batches.retain(|_, job| job.is_some());
        self.schedules.extend(later.schedules);
        self.schedules.retain(|_, schedule| schedule.is_some());
        self.unmatched_events.extend(later.unmatched_events);
        self.unmatched_events.retain(|_, letter| letter.is_some());
        self.broadcasts.extend(later.broadcasts);
        if let Some((&newest, _)) = self.broadcasts.last_key_value() {
            self.broadcasts = self.broadcasts.split_off(&Timestamp(newest.0 - LOOK_BACK.as_micros() as i64));
        }
        for (stream, taken) in later.triggers_taken {
            self.triggers_taken.entry(stream).or_default().extend(taken);
        }
    }

    pub fn settings(&self) -> impl Iterator<Item = &JournalEvent> {
        self.settings.values()
    }
}

/// Merges snapshots from the newest to the oldest, so that it can return each open run at once and hold none in memory.
#[derive(Default)]
pub struct Merger {
    /// The runs whose latest record has been seen.
    seen_runs: HashSet<RunId>,
    /// The snapshots so far, newest first, with their runs removed.
    without_runs: Vec<Snapshot>,
}

impl Merger {
    /// Adds the next older snapshot, and returns its open runs that no newer snapshot has replaced or closed. No older
    /// snapshot may follow the parts of a `whole` snapshot.
    pub fn take(&mut self, mut earlier: Snapshot, whole: bool) -> OpenRuns {
        let mut runs = std::mem::take(&mut earlier.open_runs);
        self.seen_runs.extend(std::mem::take(&mut earlier.closed_runs));
        runs.retain(|id, _| if whole { !self.seen_runs.contains(id) } else { self.seen_runs.insert(*id) });
        self.without_runs.push(earlier);
        runs
    }

    /// Returns the merged state without the runs.
    pub fn finish(self) -> Snapshot {
        let mut whole = Snapshot::default();
        for later in self.without_runs.into_iter().rev() {
            whole.merge(later);
        }
        whole
    }
}

/// Returns the snapshots that make up a shard's state at `position`. `all` has the shard's snapshots, oldest first.
pub fn snapshots_for(all: &[SnapshotRef], position: Position) -> &[SnapshotRef] {
    let known = &all[..all.partition_point(|snapshot| snapshot.position <= position)];
    &known[known.iter().rposition(|snapshot| snapshot.whole).unwrap_or(0)..]
}
