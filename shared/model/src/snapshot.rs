//! A shard's state as the store keeps it.
//!
//! With each write the recorder stores what that stretch of the journal did to the state, and from time to time it
//! merges those changes into a whole snapshot. So the store always has the state at its checkpoint, and a scheduler
//! starts from that in the same way after a restart, after NATS has lost its data, and after a restore.

use std::collections::BTreeMap;

use rangemap::RangeInclusiveSet;
use serde::{Deserialize, Serialize};
use stepwell_ambient::{HashMap, HashSet};

use crate::{BatchJob, BlobRef, Broadcast, Event, LOOK_BACK, Name, Position, Run, RunId, Timestamp, Usage, VersionUse};

/// The owner of snapshots' chunks. No organization can have this name.
pub const SNAPSHOTS_OWNER: Name = Name::new_inline("~snapshots");

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SnapshotRef {
    pub position: Position,
    /// Otherwise it has only changes.
    pub whole: bool,
    pub blob: BlobRef,
    /// Each is a [`Snapshot`] with more of its open runs, so that nobody needs to decode all of them at once.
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

/// Every value is absolute, so changes of overlapping stretches can be merged in the order of their ends.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    /// The latest event about each thing that is not a run, in an order in which they can be applied.
    settings: BTreeMap<(u8, Name, Name, Name), Event>,
    pub open_runs: OpenRuns,
    pub closed_runs: Vec<RunId>,
    pub triggers_taken: TriggersTaken,
    pub broadcasts: BTreeMap<Timestamp, Broadcast>,
    /// Nothing for one that was dropped.
    pub batches: BTreeMap<RunId, Option<BatchJob>>,
    /// When each key was last paced, and until when.
    #[serde(default)]
    pub paces: HashMap<crate::Digest, (Timestamp, Timestamp)>,
    /// Nothing for one that was dropped.
    #[serde(default)]
    pub schedules: BTreeMap<crate::ScheduleId, Option<Box<crate::Schedule>>>,
    /// Likewise, by the times of their broadcasts.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub unheard: BTreeMap<Timestamp, Option<Box<crate::DeadLetter>>>,
}

pub type OpenRuns = BTreeMap<RunId, Box<Run>>;

/// By organization and stream. Sequences are taken nearly in order, so each set stays a few ranges.
pub type TriggersTaken = BTreeMap<(Name, Timestamp), RangeInclusiveSet<u64>>;

impl Snapshot {
    /// Runs are not learned from their events, but by [`Self::note_run`].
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
                // It takes the place of the version too, and a merge leaves both out.
                if let Usage::Dropped(_) = usage {
                    self.settings.insert(key(2), event.clone());
                }
                key(20)
            }
            Event::VersionPublished { organization, workflow, .. } => {
                (3, organization.clone(), workflow.clone(), none())
            }
            Event::WorkflowPaused { organization, workflow, .. } => (4, organization.clone(), workflow.clone(), none()),
            Event::OrganizationSet(organization, _) => (6, organization.clone(), none(), none()),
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
                return taken.insert(message.sequence..=message.sequence);
            }
            Event::Broadcast(broadcast) => return drop(self.broadcasts.insert(broadcast.at, (**broadcast).clone())),
            Event::Unheard(at, letter) => return drop(self.unheard.insert(*at, letter.clone())),
            Event::Batch(job) => return drop(self.batches.insert(job.id, Some((**job).clone()))),
            Event::Paced { key, at, next } => return self.paces.extend([(*key, (*at, *next))]),
            Event::BatchDropped(id) => return drop(self.batches.insert(*id, None)),
            Event::Schedule(schedule) => return drop(self.schedules.insert(schedule.id(), Some(schedule.clone()))),
            Event::ScheduleDropped(id) => return drop(self.schedules.insert(id.clone(), None)),
            Event::Run { .. } | Event::DeadLetter(_) | Event::Lease(_) | Event::Receipt { .. } | Event::State(..) => {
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

    /// All but the runs.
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

/// Merges snapshots from the newest to the oldest, so that it can pass each open run on as it comes, and keeps none.
#[derive(Default)]
pub struct Merger {
    /// Runs whose latest record has come.
    settled: HashSet<RunId>,
    rests: Vec<Snapshot>,
}

impl Merger {
    /// Gives those of its runs that are open in the end. Nothing older comes after the parts of a `whole` one.
    pub fn take(&mut self, mut earlier: Snapshot, whole: bool) -> OpenRuns {
        let mut runs = std::mem::take(&mut earlier.open_runs);
        self.settled.extend(std::mem::take(&mut earlier.closed_runs));
        runs.retain(|id, _| if whole { !self.settled.contains(id) } else { self.settled.insert(*id) });
        self.rests.push(earlier);
        runs
    }

    /// All but the runs.
    pub fn finish(self) -> Snapshot {
        let mut whole = Snapshot::default();
        self.rests.into_iter().rev().for_each(|later| whole.merge(later));
        whole
    }
}

/// Of all a shard's snapshots, oldest first, those that make up its state at `position`.
pub fn snapshots_for(all: &[SnapshotRef], position: Position) -> &[SnapshotRef] {
    let known = &all[..all.partition_point(|snapshot| snapshot.position <= position)];
    &known[known.iter().rposition(|snapshot| snapshot.whole).unwrap_or(0)..]
}
