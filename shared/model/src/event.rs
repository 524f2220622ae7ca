//! The journal's contents.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::codec::{self, DecodeError};
use crate::{
    ApiKey, BatchJob, Change, Digest, Document, Fact, Name, NodeId, Organization, Receipt, Refusal, RunId, StateKey,
    Timestamp, Value, Version,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Event {
    /// A scheduler takes or renews the lead of the shard, which fences the one before it, or gives the lead up.
    #[serde(rename = "Lease")]
    Lease(Option<NodeId>),
    /// Once as the first event of a generation, and once more when its runs are settled.
    #[serde(rename = "Rebuilt")]
    Rebuilt(Rebuild),
    #[serde(rename = "OrganizationAdded")]
    OrganizationAdded(Organization),
    #[serde(rename = "WorkflowPaused")]
    WorkflowPaused { organization: Name, workflow: Name, paused: bool },
    /// Facts about one run; `index` is the place of the first in its history.
    #[serde(rename = "Run")]
    Run { id: RunId, index: u32, facts: Vec<Fact> },
    #[serde(rename = "VersionAdded")]
    VersionAdded { organization: Name, version: Box<Version>, at: Timestamp },
    #[serde(rename = "VersionPublished")]
    VersionPublished { organization: Name, workflow: Name, version: Name, at: Timestamp },
    #[serde(rename = "VersionUse")]
    VersionUse(crate::VersionUse),
    #[serde(rename = "KeyAdded")]
    KeyAdded(Box<ApiKey>),
    /// The key with this hash.
    #[serde(rename = "KeyRevoked")]
    KeyRevoked(Digest),
    #[serde(rename = "NatsUserSet")]
    NatsUserSet(crate::access::NatsUser),
    #[serde(rename = "SecretSet")]
    SecretSet(Box<crate::access::Secret>),
    /// A trigger message was dealt with, so a redelivery of it does nothing.
    #[serde(rename = "TriggerTaken")]
    TriggerTaken { organization: Name, message: TriggerMessage },
    #[serde(rename = "DeadLetter")]
    DeadLetter(Box<DeadLetter>),
    /// An action was carried out, so a repeat of it does nothing.
    #[serde(rename = "Receipt")]
    Receipt {
        key: Digest,
        at: Timestamp,
        /// Otherwise it is honoured for a day.
        lasting: bool,
        receipt: Receipt,
    },
    /// An event is kept for runs to look back on.
    #[serde(rename = "Broadcast")]
    Broadcast(Box<Broadcast>),
    /// What becomes of the broadcast of this time unless a run looks back on it, or nothing once that is settled.
    #[serde(rename = "Unheard")]
    Unheard(Timestamp, Option<Box<DeadLetter>>),
    #[serde(rename = "Leftovers")]
    Leftovers(Box<crate::Leftovers>),
    /// Each signal that the run left unread is with the next run or a dead letter now.
    #[serde(rename = "LeftoversSettled")]
    LeftoversSettled { organization: Name, run: RunId },
    #[serde(rename = "State")]
    State(StateKey, Change),
    #[serde(rename = "Batch")]
    Batch(Box<BatchJob>),
    #[serde(rename = "BatchDropped")]
    BatchDropped(RunId),
    /// What is spaced under this key may not happen again before `next`.
    #[serde(rename = "Paced")]
    Paced { key: Digest, at: Timestamp, next: Timestamp },
    #[serde(rename = "Schedule")]
    Schedule(Box<crate::Schedule>),
    #[serde(rename = "ScheduleDropped")]
    ScheduleDropped(crate::ScheduleId),
    #[serde(rename = "OrganizationSet")]
    OrganizationSet(Name, crate::OrganizationSettings),
    #[serde(rename = "WorkflowSet")]
    WorkflowSet { organization: Name, workflow: Name, controls: crate::Controls },
    /// All of them, by the names of their steps.
    #[serde(rename = "OutputsPinned")]
    OutputsPinned { organization: Name, workflow: Name, pins: crate::Memo },
    /// A secret's value was replaced or deleted, and is kept so that it stays masked. With no value, it is forgotten.
    #[serde(rename = "SecretRetired")]
    SecretRetired(Box<crate::access::Secret>),
    /// `stepwell restore` puts it into the snapshot, and the scheduler repeats it once it has dealt with the open runs.
    #[serde(rename = "Restored")]
    Restored(Restore),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Broadcast {
    /// No other of the shard has it.
    pub at: Timestamp,
    pub organization: Name,
    pub event: Name,
    pub body: Document,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Restore {
    /// The operator has said that the original did nothing after the backup was made.
    pub original_stopped: bool,
    #[serde(default)]
    pub settled_at: Option<Timestamp>,
}

/// The shard's journal was gone, and its state was taken from the store.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rebuild {
    /// Whatever happened between these times is unknown.
    pub recorded_until: Timestamp,
    pub at: Timestamp,
    /// The store was restored from a backup. Otherwise NATS lost its data.
    pub restored: bool,
    /// Each run that may have gone on in that time has been dealt with.
    pub settled: bool,
}

/// A message in an organization's trigger stream.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct TriggerMessage {
    /// Since when the stream has counted like this. One that NATS has lost, whole or in part, uses sequences again.
    pub stream: Timestamp,
    pub sequence: u64,
}

/// An event that could not be used.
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
    /// The one that refused it. Others may have taken it.
    pub workflow: Option<Name>,
    /// Set if it is a signal that a run has left unread.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signal: Option<Box<crate::UnreadSignal>>,
}

impl DeadLetter {
    /// The key of the receipt of its replay.
    pub fn mark(id: RunId) -> Digest {
        Digest::from(id).derive(&[b"replayed"])
    }
}

/// Events that reach the journal together or not at all.
#[derive(Debug)]
pub struct Commit {
    /// No event in it was decided later.
    pub at: Timestamp,
    pub events: Vec<Event>,
}

impl Commit {
    pub fn decode(bytes: &[u8]) -> Result<Self, DecodeError> {
        let mut reader = codec::reader(bytes)?;
        let at = Timestamp::deserialize(&mut reader)?;
        let mut events = Vec::new();
        while !reader.is_at_end() {
            events.push(Event::deserialize(&mut reader)?);
        }
        Ok(Self { at, events })
    }
}

/// Encodes a [`Commit`] event by event, so that its size is known as it grows.
#[derive(Default)]
pub struct CommitBuffer(Vec<u8>);

impl CommitBuffer {
    pub fn push(&mut self, event: &Event) {
        codec::append(&mut self.0, event);
    }

    pub fn bytes(&self) -> usize {
        self.0.len()
    }

    pub fn finish(self, now: Timestamp) -> Option<Bytes> {
        (!self.0.is_empty()).then(|| [&codec::encode(&now)[..], &self.0].concat().into())
    }
}
