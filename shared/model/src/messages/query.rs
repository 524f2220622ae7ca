//! The queries that the recorder answers.

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{
    Checkpoint, ChunkId, Cursor, DeadLetter, Digest, HistoryEvent, KvEntry, LookupRequest, LookupResult, Name, NodeId,
    Page, Position, Run, RunFilter, RunId, Shard, SnapshotRef, Timestamp,
};

/// A query with the type of its answer.
pub trait QueryWithAnswer: Into<Query> {
    type Answer: Serialize + DeserializeOwned;
}

/// Each row has the tag under which the message is sent, the message's type, and the type of its reply.
macro_rules! queries {
    ($($tag:literal: $name:ident -> $answer:ty,)*) => {
        #[derive(Clone, Debug, Serialize, Deserialize)]
        pub enum Query { $(#[serde(rename = $tag)] $name($name),)* }

        $(
            impl From<$name> for Query {
                fn from(question: $name) -> Self { Self::$name(question) }
            }
            impl QueryWithAnswer for $name { type Answer = $answer; }
        )*
    };
}

queries! {
    "ReadProgress": ReadProgress -> Progress,
    "ListSnapshots": ListSnapshots -> (Checkpoint, Vec<SnapshotRef>),
    "Diagnose": Diagnose -> Vec<Finding>,
    "ReadRun": ReadRun -> Option<Run>,
    "ReadHistory": ReadHistory -> Vec<HistoryEvent>,
    "ReadChunk": ReadChunk -> Option<Bytes>,
    "LookUp": LookUp -> Vec<LookupResult>,
    "ReadCell": ReadKvEntry -> Option<KvEntry>,
    "ListCells": ListKvEntries -> Vec<KvEntry>,
    "ListRuns": ListRuns -> Page<Run>,
    "ListDeadLetters": ListDeadLetters -> Page<DeadLetter>,
}

impl Query {
    pub fn is_open_to_executors(&self) -> bool {
        matches!(self, Self::ReadHistory(_) | Self::ReadChunk(_) | Self::ReadKvEntry(_) | Self::LookUp(_))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadProgress(pub Shard);

/// The progress that a shard's recorder announces, twice a second and after each write.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    pub shard: Shard,
    pub recorder: NodeId,
    pub checkpoint: Checkpoint,
    /// Whether the journal fails to continue from the checkpoint. If so, nothing more of that journal will be stored.
    pub journal_lost: bool,
}

/// Asks for the snapshots that make up the shard's state at its checkpoint.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ListSnapshots(pub Shard);

/// Asks whether the store is configured to store data durably.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Diagnose;

/// One line of `stepwell doctor`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub ok: bool,
    /// What was found and, if there is a problem, what to do about it.
    pub message: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadRun(pub RunId);

/// Asks for one page of a run's history.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadHistory {
    pub run: RunId,
    pub from: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadChunk(pub ChunkId);

/// Makes the lookups for several commands of one organization at once.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LookUp {
    pub shard: Shard,
    pub organization: Name,
    pub requests: Vec<LookupRequest>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadKvEntry(pub Digest);

/// Asks for the next key-value entries after this id, in the store's own order. The answer is empty at the end.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ListKvEntries(pub Option<Digest>);

/// Asks for a page of runs. The runs in the answer have no outputs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ListRuns {
    pub listing: Listing,
    pub filter: RunFilter,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ListDeadLetters(pub Listing);

/// Selects a page of an organization's records, newest first.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Listing {
    pub organization: Name,
    pub limit: usize,
    pub cursor: Option<Cursor>,
    /// The recorder answers only once the store has this shard's journal up to this position.
    pub fresh_to: (Shard, Position),
}

impl Listing {
    /// Returns the exclusive upper bound of the page. No record on the page is from `until` or later.
    pub fn upper_bound(&self, until: Option<Timestamp>) -> Cursor {
        let until = Cursor { at: until.unwrap_or(Timestamp(i64::MAX)), id: RunId::from_bytes([0; 16]) };
        self.cursor.map_or(until, |cursor| cursor.min(until))
    }
}

impl Run {
    pub fn cursor(&self) -> Cursor {
        Cursor { at: self.started_at, id: self.id }
    }
}

impl DeadLetter {
    pub fn cursor(&self) -> Cursor {
        Cursor { at: self.at, id: self.id }
    }
}
