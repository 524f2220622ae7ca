//! A shard's state as the store holds it.
//!
//! With each write, the recorder stores what that stretch of the journal did to the state, and from time to time it
//! merges those changes into a whole snapshot. So the store always has the state at its checkpoint. A scheduler starts
//! from that state in the same way after a restart, after NATS has lost its data, and after a restore.

use std::collections::BTreeMap;

use rangemap::RangeInclusiveSet;
use serde::{Deserialize, Serialize};
use stepwell_ambient::{HashMap, HashSet};

use crate::{BatchJob, BlobRef, Broadcast, Event, LOOK_BACK, Name, Position, Run, RunId, Timestamp, Usage, VersionUse};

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
    settings: BTreeMap<(u8, Name, Name, Name), Event>,
    pub open_runs: OpenRuns,
    pub closed_runs: Vec<RunId>,
    pub triggers_taken: TriggersTaken,
    pub broadcasts: BTreeMap<Timestamp, Broadcast>,
    /// The batches by id. `None` marks a batch that was dropped.
    pub batches: BTreeMap<RunId, Option<BatchJob>>,
    /// For each rate limit's key, when a slot was last taken and when the next slot is free.
    #[serde(default)]
    pub paces: HashMap<crate::Digest, (Timestamp, Timestamp)>,
    /// The schedules by id. `None` marks a schedule that was dropped.
    #[serde(default)]
    pub schedules: BTreeMap<crate::ScheduleId, Option<Box<crate::Schedule>>>,
    /// The dead letters that unmatched broadcasts will become, by broadcast time. `None` marks a settled broadcast.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub unheard: BTreeMap<Timestamp, Option<Box<crate::DeadLetter>>>,
}

pub type OpenRuns = BTreeMap<RunId, Box<Run>>;

/// The sequence numbers of the processed trigger messages, by organization and stream. Messages are processed nearly in
/// order, so each set stays at a few ranges.
pub type TriggersTaken = BTreeMap<(Name, Timestamp), RangeInclusiveSet<u64>>;

impl Snapshot {
    /// Applies a journal event. Events about runs are ignored, because runs are added by `apply_run`.
    pub fn note(&mut self, event: &Event) {
        let none = Name::default;
        let key = match event {
            Event::OrganizationAdded(organization) => (0, organization.name.clone(), none(), none()),
            Event::KeyAdded(key) => (1, key.hash.to_string().into(), none(), none()),
            Event::KeyRevoked(hash) => (20, hash.to_string().into(), none(), none()),
            Event::NatsUserSet(user) => (21, user.organization.clone(), none(), none()),
            Event::SecretSet(secret) => (22, secret.organization.clone(), secret.name.clone(), none()),
            Event::SecretRetired(secret) => {
                (23, secret.organization.clone(), secret.name.clone(), secret.at.0.to_string().into())
            }
            Event::VersionAdded { organization, version, .. } => {
                (2, organization.clone(), version.definition.name.clone(), version.id.clone())
            }
            Event::VersionUse(VersionUse { organization, workflow, version, usage }) => {
                let key = |rank| (rank, organization.clone(), workflow.clone(), version.clone());
                // This event also replaces the event that added the version, and a merge leaves both entries out.
                if let Usage::Dropped(_) = usage {
                    self.settings.insert(key(2), event.clone());
                }
                key(20)
            }
            Event::VersionPublished { organization, workflow, .. } => {
                (3, organization.clone(), workflow.clone(), none())
            }
            Event::WorkflowPaused { organization, workflow, .. } => (4, organization.clone(), workflow.clone(), none()),
            Event::OrganizationSet { organization, .. } => (6, organization.clone(), none(), none()),
            Event::WorkflowSet { organization, workflow, .. } => (7, organization.clone(), workflow.clone(), none()),
            Event::OutputsPinned { organization, workflow, .. } => (8, organization.clone(), workflow.clone(), none()),
            Event::Leftovers(leftovers) => {
                (40, leftovers.organization.clone(), leftovers.run.to_string().into(), none())
            }
            Event::LeftoversSettled { organization, run } => (40, organization.clone(), run.to_string().into(), none()),
            Event::Rebuilt(_) => (5, none(), none(), none()),
            Event::Restored(_) => (9, none(), none(), none()),
            Event::TriggerTaken { organization, message } => {
                let taken = self.triggers_taken.entry((organization.clone(), message.stream)).or_default();
                taken.insert(message.sequence..=message.sequence);
                return;
            }
            Event::Broadcast(broadcast) => {
                self.broadcasts.insert(broadcast.at, (**broadcast).clone());
                return;
            }
            Event::Unheard { at, dead_letter: letter } => {
                self.unheard.insert(*at, letter.clone());
                return;
            }
            Event::Batch(job) => {
                self.batches.insert(job.id, Some((**job).clone()));
                return;
            }
            Event::Paced { key, at, next } => {
                self.paces.insert(*key, (*at, *next));
                return;
            }
            Event::BatchDropped(id) => {
                self.batches.insert(*id, None);
                return;
            }
            Event::Schedule(schedule) => {
                self.schedules.insert(schedule.id(), Some(schedule.clone()));
                return;
            }
            Event::ScheduleDropped(id) => {
                self.schedules.insert(id.clone(), None);
                return;
            }
            Event::Run { .. }
            | Event::DeadLetter(_)
            | Event::Lease(_)
            | Event::Receipt { .. }
            | Event::State { .. } => {
                return;
            }
        };
        self.settings.insert(key, event.clone());
    }

    pub fn note_run(&mut self, run: &Run) {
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
                Event::VersionUse(VersionUse { usage: Usage::Dropped(_), .. }) | Event::LeftoversSettled { .. } => {
                    self.settings.remove(&key)
                }
                Event::SecretRetired(secret) if secret.sealed.is_none() => self.settings.remove(&key),
                event => self.settings.insert(key, event),
            };
        }
        if let Some(now) = later.paces.values().map(|(at, _)| *at).max() {
            self.paces.extend(later.paces);
            self.paces.retain(|_, (_, next)| *next > now);
        }
        self.batches.extend(later.batches);
        self.batches.retain(|_, job| job.is_some());
        self.schedules.extend(later.schedules);
        self.schedules.retain(|_, schedule| schedule.is_some());
        self.unheard.extend(later.unheard);
        self.unheard.retain(|_, letter| letter.is_some());
        self.broadcasts.extend(later.broadcasts);
        if let Some((&newest, _)) = self.broadcasts.last_key_value() {
            self.broadcasts = self.broadcasts.split_off(&Timestamp(newest.0 - LOOK_BACK.as_micros() as i64));
        }
        for (stream, taken) in later.triggers_taken {
            self.triggers_taken.entry(stream).or_default().extend(taken);
        }
    }

    pub fn settings(&self) -> impl Iterator<Item = &Event> {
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
