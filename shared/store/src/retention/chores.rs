//! The queues of what is to be deleted later. One row has the tasks of a whole write, so a run costs a few bytes.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use stepwell_model::query::Cursor;
use stepwell_model::{BlobRef, ChunkId, Digest, Name, Position, Retention, RunId, Timestamp, codec};

use super::Hold;

const TASKS_PER_CHORE: usize = 500;
/// A task waits for the latest in its chore, and a restore writes runs of all ages at once.
const SPAN_MICROS: i64 = 600_000_000;

/// A chore has the time of its cause and its queue adds the wait, so a new retention also holds for what is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Queue {
    #[serde(rename = "Payloads")]
    Payloads = 0,
    #[serde(rename = "Runs")]
    Runs = 1,
    #[serde(rename = "Soon")]
    Soon = 2,
}

impl Queue {
    pub const ALL: [Self; 3] = [Self::Payloads, Self::Runs, Self::Soon];

    pub fn wait(self, retention: &Retention) -> Duration {
        retention.grace()
            + match self {
                Self::Payloads => retention.payloads,
                Self::Runs => retention.runs,
                Self::Soon => Duration::ZERO,
            }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Task {
    #[serde(rename = "Payload")]
    Payload(RunId),
    #[serde(rename = "Run")]
    Run(RunId),
    #[serde(rename = "Letter")]
    Letter(Name, Cursor),
    #[serde(rename = "Cell")]
    Cell(Digest, Position),
    /// The end of a hold on a blob.
    #[serde(rename = "Release")]
    Release(Hold, BlobRef),
    /// A chunk that is new, or has lost a holder.
    #[serde(rename = "Suspect")]
    Suspect(ChunkId),
    /// One that had no holder at that time.
    #[serde(rename = "Orphan")]
    Orphan(ChunkId, Timestamp),
    #[serde(rename = "Prune")]
    Prune(Stripe),
}

/// A partition of a list, in a store that cannot delete a record's entries along with it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stripe {
    pub organization: Name,
    pub list: Name,
    pub bucket: i64,
    pub number: i64,
    /// Nothing is added from then on.
    pub closed: Timestamp,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Chore {
    pub queue: Queue,
    pub at: Timestamp,
    /// Of the tasks, so that a write which is repeated adds nothing.
    pub id: Digest,
    pub tasks: Vec<Task>,
}

impl Chore {
    pub fn gather(mut tasks: Vec<(Queue, Timestamp, Task)>) -> Vec<Self> {
        tasks.sort_by_key(|(queue, at, _)| (*queue, *at));
        let span = |(queue, at, _): &(Queue, Timestamp, Task)| (*queue, at.0 / SPAN_MICROS);
        let groups = tasks.chunk_by(|one, other| span(one) == span(other));
        let chore = |some: &[(Queue, Timestamp, Task)]| {
            let (queue, at, _) = some[some.len() - 1];
            let tasks: Vec<Task> = some.iter().map(|(.., task)| task.clone()).collect();
            Self { queue, at, id: Digest::of(&[&codec::encode(&tasks)]), tasks }
        };
        groups.flat_map(|group| group.chunks(TASKS_PER_CHORE)).map(chore).collect()
    }
}
