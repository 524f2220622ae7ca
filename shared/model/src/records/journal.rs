//! The contents of a shard's journal: journal events, and the commits that group them.

use crate::codec::DecodeError;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{
    ApiKey, BatchJob, Digest, Document, HistoryEvent, IdempotencyRecord, Name, NodeId, Organization, Refusal, RunId,
    StateChange, StateKey, Timestamp, Value, Version, codec,
};

/// A change to the scheduler's state, as the journal records it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum JournalEvent {
    /// A scheduler takes or renews its lease as the shard's leader, which fences the previous leader. `None` means that
    /// the leader steps down.
    #[serde(rename = "Lease")]
    Lease(Option<NodeId>),
    /// The shard was rebuilt. This is the first event of a generation, and is written again when the runs are settled.
    #[serde(rename = "Rebuilt")]
    Rebuilt(Rebuild),
    #[serde(rename = "OrganizationAdded")]
    OrganizationAdded(Organization),
    #[serde(rename = "WorkflowPaused")]
    WorkflowPaused { organization: Name, workflow: Name, paused: bool },
    /// Appends events to one run's history. `index` is the index of the first of them.
    #[serde(rename = "Run")]
    Run { id: RunId, index: u32, events: Vec<HistoryEvent> },
    #[serde(rename = "VersionAdded")]
    VersionAdded { organization: Name, version: Box<Version>, at: Timestamp },
    #[serde(rename = "VersionPublished")]
    VersionPublished { organization: Name, workflow: Name, version: Name, at: Timestamp },
    #[serde(rename = "VersionUse")]
    VersionUse(crate::VersionUse),
    #[serde(rename = "KeyAdded")]
    KeyAdded(Box<ApiKey>),
    /// The API key with this hash was revoked.
    #[serde(rename = "KeyRevoked")]
    KeyRevoked(Digest),
    #[serde(rename = "NatsUserSet")]
    NatsUserSet(crate::NatsUser),
    #[serde(rename = "SecretSet")]
    SecretSet(Box<crate::Secret>),
    /// A trigger message was processed, so a redelivery of the message does nothing.
    #[serde(rename = "TriggerTaken")]
    TriggerTaken { organization: Name, message: TriggerMessage },
    #[serde(rename = "DeadLetter")]
    DeadLetter(Box<DeadLetter>),
    /// An action was carried out, so a repeat of its request does nothing.
    #[serde(rename = "Receipt")]
    IdempotencyRecord {
        key: Digest,
        at: Timestamp,
        /// Whether the record is exempt from the usual expiry after a day.
        lasting: bool,
        idempotency_record: IdempotencyRecord,
    },
    /// A published event is retained, so that a wait that starts shortly afterwards can still match it.
    #[serde(rename = "Broadcast")]
    Broadcast(Box<Broadcast>),
    /// Sets the dead letter that the broadcast of this time becomes unless a later wait matches the broadcast. `None`
    /// means that the broadcast is settled.
    #[serde(rename = "Unheard", serialize_with = "crate::codec::pair")]
    UnmatchedEvent { at: Timestamp, dead_letter: Option<Box<DeadLetter>> },
    #[serde(rename = "Leftovers")]
    UnreadSignals(Box<crate::UnreadSignals>),
    /// Each signal that the run left unread has now gone to the next run or become a dead letter.
    #[serde(rename = "LeftoversSettled")]
    UnreadSignalsSettled { organization: Name, run: RunId },
    #[serde(rename = "State", serialize_with = "crate::codec::pair")]
    State { key: StateKey, change: StateChange },
    #[serde(rename = "Batch")]
    Batch(Box<BatchJob>),
    #[serde(rename = "BatchDropped")]
    BatchDropped(RunId),
    /// A slot of the rate limit with this key was taken. The next slot is not before `next`.
    #[serde(rename = "Paced")]
    RateSlotTaken { key: Digest, at: Timestamp, next: Timestamp },
    #[serde(rename = "Schedule")]
    Schedule(Box<crate::Schedule>),
    #[serde(rename = "ScheduleDropped")]
    ScheduleDropped(crate::ScheduleId),
    #[serde(rename = "OrganizationSet", serialize_with = "crate::codec::pair")]
    OrganizationSet { organization: Name, settings: crate::OrganizationSettings },
    #[serde(rename = "WorkflowSet")]
    WorkflowSet { organization: Name, workflow: Name, controls: crate::Controls },
    /// Replaces all the pinned outputs of a workflow, which are keyed by step name.
    #[serde(rename = "OutputsPinned")]
    OutputsPinned { organization: Name, workflow: Name, pins: crate::Memo },
    /// A secret's value was replaced or deleted, and is retained so that it stays masked. An event without a value
    /// drops the retained value.
    #[serde(rename = "SecretRetired")]
    SecretRetired(Box<crate::Secret>),
    /// The shard was restored from a backup. `stepwell restore` puts this event into the snapshot, and the scheduler
    /// writes it again once it has settled the open runs.
    #[serde(rename = "Restored")]
    Restored(Restore),
}

/// A published event that is retained for waits that start shortly afterwards.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Broadcast {
    /// The broadcast's time, which is unique within the shard.
    pub at: Timestamp,
    pub organization: Name,
    pub event: Name,
    pub body: Document,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Restore {
    /// Whether the operator has confirmed that the original cluster did nothing after the backup was made.
    pub original_stopped: bool,
    #[serde(default)]
    pub settled_at: Option<Timestamp>,
}

/// Records that the shard's journal was lost, and that its state was rebuilt from the store.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rebuild {
    /// The time up to which the store had the journal. Whatever happened between this time and `at` is unknown.
    pub recorded_until: Timestamp,
    pub at: Timestamp,
    /// True if the store was restored from a backup, and false if NATS lost its data.
    pub restored: bool,
    /// Whether each run that may have advanced during the unknown time has been settled.
    pub settled: bool,
}

/// Identifies a message in an organization's trigger stream.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct TriggerMessage {
    /// When the stream's current numbering started. A stream that NATS has lost, wholly or in part, reuses sequence
    /// numbers.
    pub stream: Timestamp,
    pub sequence: u64,
}

/// A published event or a signal that could not be delivered.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DeadLetter {
    pub id: RunId,
    pub organization: Name,
    pub at: Timestamp,
    pub event: Name,
    pub reason: Refusal,
    /// The message's bytes, which need not be JSON.
    pub body: Value,
    pub trigger: Value,
    /// The workflow that refused the event. Other workflows may have accepted it.
    pub workflow: Option<Name>,
    /// Set if the dead letter is a signal that a run left unread.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signal: Option<Box<crate::UnreadSignal>>,
}

impl DeadLetter {
    /// Returns the key of the idempotency record for the replay of this dead letter.
    pub fn replay_key(id: RunId) -> Digest {
        Digest::from(id).derive(&[b"replayed"])
    }
}

/// Journal events that reach the journal together or not at all.
#[derive(Debug)]
pub struct Commit {
    /// The commit's time. No event in the commit was decided later.
    pub at: Timestamp,
    pub events: Vec<JournalEvent>,
}

impl Commit {
    pub fn decode(bytes: &[u8]) -> Result<Self, DecodeError> {
        let mut reader = codec::reader(bytes)?;
        let at = Timestamp::deserialize(&mut reader)?;
        let mut events = Vec::new();
        while !reader.is_at_end() {
            events.push(JournalEvent::deserialize(&mut reader)?);
        }
        Ok(Self { at, events })
    }
}

/// Encodes a [`Commit`] event by event, so that its size is known as it grows.
#[derive(Default)]
pub struct CommitBuffer(Vec<u8>);

impl CommitBuffer {
    pub fn push(&mut self, event: &JournalEvent) {
        codec::append(&mut self.0, event);
    }

    pub fn bytes(&self) -> usize {
        self.0.len()
    }

    pub fn finish(self, now: Timestamp) -> Option<Bytes> {
        if self.0.is_empty() {
            return None;
        }
        Some([&codec::encode(&now)[..], &self.0].concat().into())
    }
}
