//! Dropping the part of a journal that is long since in the store.

use std::collections::VecDeque;
use std::time::Duration;

use stepwell_bus::journal::Journal;
use stepwell_model::{MIB, Position};
use tokio::time::Instant;

/// NATS rewrites the block in which a purge ends without syncing it, so that block must hold nothing unrecorded. A
/// block has 8 MiB.
const MARK_BYTES: usize = 9 * MIB;

pub(crate) struct Trimmer {
    journal: Journal,
    /// For a scheduler that is still loading an older checkpoint, and a database that loses its last seconds.
    keep: Duration,
    /// Sequences that are [`MARK_BYTES`] apart, and when they were recorded.
    marks: VecDeque<(u64, Instant)>,
    bytes_since_mark: usize,
}

impl Trimmer {
    pub fn new(journal: Journal, recorded: Position, keep: Duration) -> Self {
        Self { journal, keep, marks: [(recorded.sequence, Instant::now())].into(), bytes_since_mark: 0 }
    }

    pub fn recorded(&mut self, position: Position, bytes: usize) {
        self.bytes_since_mark += bytes;
        if self.bytes_since_mark >= MARK_BYTES {
            self.bytes_since_mark = 0;
            self.marks.push_back((position.sequence, Instant::now()));
        }
        let old = self.marks.iter().take(self.marks.len() - 1).take_while(|(_, at)| at.elapsed() >= self.keep).count();
        if let Some((sequence, _)) = self.marks.drain(..old).next_back() {
            let journal = self.journal.clone();
            // If it fails, the next one takes its part too.
            tokio::spawn(async move {
                journal.trim(sequence).await.inspect_err(|error| tracing::warn!("cannot trim the journal: {error:#}"))
            });
        }
    }
}
