//! The queues of cleanup tasks. The tasks of a whole write share a row, so each run costs only a few bytes.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use stepwell_model::{BlobRef, ChunkId, Cursor, Digest, Name, Position, Retention, RunId, Timestamp, codec};

use super::Reference;

const TASKS_PER_BATCH: usize = 500;
/// The span of time that a batch may cover. It is limited because every task waits for the latest task in its batch,
/// and a restore writes runs of all ages at once.
const SPAN_MICROS: i64 = 600_000_000;

/// A queue of cleanup tasks. A task stores the time of its cause and the queue adds the delay, so a change to the
/// retention settings also applies to records that are already stored.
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

    pub fn delay(self, retention: &Retention) -> Duration {
        retention.grace()
            + match self {
                Self::Payloads => retention.payloads,
                Self::Runs => retention.runs,
                Self::Soon => Duration::ZERO,
            }
    }
}

/// Something that the sweep must delete or check when the task is due.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum CleanupTask {
    #[serde(rename = "Payload")]
    DeletePayload(RunId),
    #[serde(rename = "Run")]
    DeleteRun(RunId),
    #[serde(rename = "Letter", serialize_with = "stepwell_model::codec::pair")]
    DeleteDeadLetter { organization: Name, cursor: Cursor },
    #[serde(rename = "Cell", serialize_with = "stepwell_model::codec::pair")]
    DeleteKvEntry { id: Digest, position: Position },
    /// Releases a reference to a blob.
    #[serde(rename = "Release", serialize_with = "stepwell_model::codec::pair")]
    ReleaseReference { reference: Reference, blob: BlobRef },
    /// Checks whether a chunk has a reference, because the chunk is new or has lost a reference.
    #[serde(rename = "Suspect")]
    CheckChunk(ChunkId),
    /// Deletes a chunk that had no reference at the given time, if it still has none.
    #[serde(rename = "Orphan", serialize_with = "stepwell_model::codec::pair")]
    DeleteOrphanChunk { chunk: ChunkId, at: Timestamp },
    #[serde(rename = "Prune")]
    PruneStripe(Stripe),
}

/// A partition of a list, in a store that cannot delete a record's entries along with it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stripe {
    pub organization: Name,
    pub list: Name,
    pub bucket: i64,
    pub number: i64,
    /// The time after which no entry is added to the stripe.
    pub closed: Timestamp,
}

/// Cleanup tasks that are stored in one row and become due together.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CleanupBatch {
    pub queue: Queue,
    pub at: Timestamp,
    /// The digest of the tasks. A repeated write has the same digest, so it adds no row.
    pub id: Digest,
    pub tasks: Vec<CleanupTask>,
}

impl CleanupBatch {
    /// Groups tasks into batches by queue and time.
    pub fn group_tasks(mut tasks: Vec<(Queue, Timestamp, CleanupTask)>) -> Vec<Self> {
        tasks.sort_by_key(|(queue, at, _)| (*queue, *at));
        let span = |(queue, at, _): &(Queue, Timestamp, CleanupTask)| (*queue, at.0 / SPAN_MICROS);
        let groups = tasks.chunk_by(|left, right| span(left) == span(right));
        let batch = |timed_tasks: &[(Queue, Timestamp, CleanupTask)]| {
            let (queue, at, _) = timed_tasks[timed_tasks.len() - 1];
            let tasks: Vec<CleanupTask> = timed_tasks.iter().map(|(.., task)| task.clone()).collect();
            Self { queue, at, id: Digest::of(&[&codec::encode(&tasks)]), tasks }
        };
        groups.flat_map(|group| group.chunks(TASKS_PER_BATCH)).map(batch).collect()
    }
}
