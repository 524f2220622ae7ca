//! Identifiers.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};
use uuid::Uuid;

use crate::{Name, Timestamp};

/// The id of a run. Ids sort by the time at which they were created.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub struct RunId(pub Uuid);

impl RunId {
    pub fn generate() -> Self {
        Self::at(Timestamp::now(), Digest::random())
    }

    pub fn at(time: Timestamp, random: Digest) -> Self {
        let random = random.as_bytes().first_chunk().expect("a digest has 16 bytes");
        Self(uuid::Builder::from_unix_timestamp_millis(time.millis() as u64, random).into_uuid())
    }

    /// Returns the millisecond in which the id was created.
    pub fn time(self) -> Timestamp {
        Timestamp((self.0.as_u128() >> 80) as i64 * 1000)
    }

    pub const fn from_bytes(bytes: [u8; 16]) -> Self {
        Self(Uuid::from_bytes(bytes))
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for RunId {
    type Err = uuid::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse().map(Self)
    }
}

/// Identifies one process of a service. The process gets a new id each time it starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NodeId(pub u64);

impl NodeId {
    pub fn generate() -> Self {
        Self(u64::from_le_bytes(stepwell_ambient::random()))
    }
}

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// 128 bits that are either the start of a SHA-256 hash or random.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Digest(Uuid);

impl Digest {
    /// Hashes a list of parts. Each part is hashed with its length, so that different lists give different digests.
    pub fn of(parts: &[&[u8]]) -> Self {
        Self::hash_parts(Sha256::new(), parts)
    }

    /// Returns a new digest, from which this digest cannot be recovered.
    pub fn derive(&self, parts: &[&[u8]]) -> Self {
        Self::hash_parts(Sha256::new_with_prefix(self.as_bytes()), parts)
    }

    fn hash_parts(mut hasher: Sha256, parts: &[&[u8]]) -> Self {
        for part in parts {
            hasher.update((part.len() as u64).to_le_bytes());
            hasher.update(part);
        }
        Self(Uuid::from_slice(&hasher.finalize()[..16]).expect("a SHA-256 hash has 32 bytes"))
    }

    pub fn random() -> Self {
        Self(Uuid::from_bytes(stepwell_ambient::random()))
    }

    pub fn as_bytes(&self) -> &[u8; 16] {
        self.0.as_bytes()
    }

    /// Returns the digest in the form of a random UUID, which some APIs require of an idempotency key.
    pub fn to_uuid(self) -> Uuid {
        uuid::Builder::from_random_bytes(*self.as_bytes()).into_uuid()
    }
}

impl From<RunId> for Digest {
    fn from(run: RunId) -> Self {
        Self(run.0)
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.simple().fmt(f)
    }
}

/// A step's identity in its run.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct StepId {
    pub name: Name,
    /// How many times the run has called a step with this name, counted from 1.
    pub occurrence: u32,
    /// Whether this id names the step's undo, and not the step itself.
    pub undo: bool,
}

impl StepId {
    pub fn of_undo(&self) -> Self {
        Self { undo: true, ..self.clone() }
    }

    /// Returns the id of the step itself, even if this is the id of its undo.
    pub fn of_step(&self) -> Self {
        Self { undo: false, ..self.clone() }
    }

    /// Returns the words that name the step in a message.
    pub fn describe(&self) -> String {
        let undo = if self.undo { "the undo of " } else { "" };
        match self.occurrence {
            0 | 1 => format!("{undo}step {:?}", self.name),
            occurrence => format!("{undo}occurrence {occurrence} of step {:?}", self.name),
        }
    }
}

/// The number of a shard, which is a journal with one leading scheduler. Each organization lives on one shard. Shard 0
/// also holds all API keys, and knows which shard each organization is on.
pub type Shard = u32;

/// How much of a shard's journal is in the store.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub position: Position,
    /// When the commit at `position` was made.
    pub at: Timestamp,
}

/// A position in a shard's journal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position {
    /// The generation goes up when the journal is lost and the shard is rebuilt from the store.
    pub generation: u32,
    pub sequence: u64,
}

impl Position {
    /// Returns the checkpoint of a store that was restored from a backup taken at this position. No journal contains
    /// the returned position.
    pub fn restored(self) -> Self {
        Self { generation: self.generation + 1, sequence: 0 }
    }

    pub fn is_restored(self) -> bool {
        self.generation > 0 && self.sequence == 0
    }

    pub fn next(self) -> Self {
        self.plus(1)
    }

    pub fn plus(self, records: usize) -> Self {
        Self { sequence: self.sequence + records as u64, ..self }
    }
}

impl FromStr for Digest {
    type Err = uuid::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse().map(Self)
    }
}
