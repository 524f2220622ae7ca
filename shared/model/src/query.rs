//! What the recorder is asked.

use std::fmt;
use std::str::FromStr;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{
    ChunkId, Code, DeadLetter, Digest, Fact, Name, Origin, Position, Run, RunId, Status, StatusGroup, Timestamp,
};

/// A query with the type of its answer.
pub trait Question: Into<Query> {
    type Answer: Serialize + DeserializeOwned;
}

macro_rules! queries {
    ($($name:ident -> $answer:ty,)*) => {
        #[derive(Clone, Debug, Serialize, Deserialize)]
        pub enum Query { $($name($name),)* }

        $(
            impl From<$name> for Query {
                fn from(question: $name) -> Self { Self::$name(question) }
            }
            impl Question for $name { type Answer = $answer; }
        )*
    };
}

queries! {
    ReadCheckpoint -> Position,
    ReadRun -> Option<Run>,
    ReadHistory -> Vec<Fact>,
    ReadChunk -> Option<Bytes>,
    FindStarts -> FoundStarts,
    ListRuns -> Page<Run>,
    ListDeadLetters -> Page<DeadLetter>,
}

impl Query {
    pub fn is_open_to_executors(&self) -> bool {
        matches!(self, Self::ReadHistory(_) | Self::ReadChunk(_))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadCheckpoint;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadRun(pub RunId);

/// One page of facts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadHistory {
    pub run: RunId,
    pub from: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadChunk(pub ChunkId);

/// Which of these start keys began a run in the last 24 hours?
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FindStarts(pub Vec<Digest>);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FoundStarts {
    /// The answer covers the journal at least up to here.
    pub checked: Position,
    pub runs: Vec<Option<RunId>>,
}

/// The runs come without their outputs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ListRuns {
    pub listing: Listing,
    pub filter: RunFilter,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ListDeadLetters(pub Listing);

/// A page of an organization's records, newest first.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Listing {
    pub organization: Name,
    pub limit: usize,
    pub cursor: Option<Cursor>,
    /// The answer waits until the store has the journal up to here.
    pub fresh_to: Position,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RunFilter {
    pub status: Option<Status>,
    pub state: Option<StatusGroup>,
    pub workflow: Option<Name>,
    pub origin: Option<Origin>,
    pub workflow_id: Option<String>,
    pub version: Option<Name>,
    pub error_code: Option<Code>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Page<T> {
    pub items: Vec<T>,
    pub next: Option<Cursor>,
}

/// The last record of a page.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cursor {
    pub at: Timestamp,
    pub id: RunId,
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}_{}", self.at.0, self.id)
    }
}

impl FromStr for Cursor {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = |(at, id): (&str, &str)| Some(Self { at: Timestamp(at.parse().ok()?), id: id.parse().ok()? });
        text.split_once('_').and_then(parse).ok_or("the cursor is not one that a list gave as nextCursor")
    }
}
