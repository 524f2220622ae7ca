//! Dropping the part of a journal that is long since in the store.

use std::time::Duration;

use stepwell_bus::journal::Journal;
use stepwell_bus::persist;
use stepwell_model::{MIB, Position};
use tokio::task::JoinSet;
use tokio::time::Instant;

/// NATS rewrites the block in which a purge ends without syncing it, so that block must hold nothing unrecorded. A
/// block has 8 MiB.
const MARK_BYTES: usize = 9 * MIB;

pub(crate) struct Trimmer {
    journal: Journal,
    /// For a scheduler that is still loading an older checkpoint, and a database that loses its last seconds.
    keep: Duration,
    /// A sequence, and when it was recorded. They are [`MARK_BYTES`] apart.
    mark: (u64, Instant),
    bytes_since_mark: usize,
    /// They need no further commit, of which there are none while NATS is full.
    trims: JoinSet<()>,
}

impl Trimmer {
    pub fn new(journal: Journal, recorded: Position, keep: Duration) -> Self {
        Self { journal, keep, mark: (recorded.sequence, Instant::now()), bytes_since_mark: 0, trims: JoinSet::new() }
    }

    pub fn recorded(&mut self, position: Position, bytes: usize) {
        self.bytes_since_mark += bytes;
        if self.bytes_since_mark < MARK_BYTES {
            return;
        }
        self.bytes_since_mark = 0;
        let (sequence, at) = std::mem::replace(&mut self.mark, (position.sequence, Instant::now()));
        let (journal, due) = (self.journal.clone(), at + self.keep);
        while self.trims.try_join_next().is_some() {}
        self.trims.spawn(async move {
            tokio::time::sleep_until(due).await;
            persist("trim the journal", || journal.trim(sequence)).await;
        });
    }
}
