//! Deletes the part of a journal that has been in the store for long enough.

use std::time::Duration;

use stepwell_model::{MIB, Position};
use tokio::task::JoinSet;
use tokio::time::Instant;

/// How far a trim stays behind the recorded position. NATS rewrites the block in which a purge ends without syncing it,
/// so that block must hold nothing unrecorded. A block has 8 MiB.
const BOUNDARY_BYTES: usize = 9 * MIB;

pub(crate) struct Trimmer {
    /// How long recorded commits are retained. They are needed by a scheduler that is still loading an older
    /// checkpoint, and after a database loses its last seconds of writes.
    retention: Duration,
    /// The sequence at which the next trim ends, and when it was recorded. Boundaries are at least [`BOUNDARY_BYTES`]
    /// apart.
    boundary: (u64, Instant),
    bytes_since_boundary: usize,
    /// The scheduled trims. They run on timers and not on the next commit, because there are no commits while NATS is
    /// full.
    trims: JoinSet<()>,
}

impl Trimmer {
    pub fn new(recorded: Position, retention: Duration) -> Self {
        Self {
            retention,
            boundary: (recorded.sequence, Instant::now()),
            bytes_since_boundary: 0,
            trims: JoinSet::new(),
        }
    }

    /// Notes that the store has the journal up to `position`, and schedules a trim once enough bytes have been
    /// recorded. `trim` must delete the records before the sequence that it receives.
    pub fn recorded<F>(&mut self, position: Position, bytes: usize, trim: impl FnOnce(u64) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        self.bytes_since_boundary += bytes;
        if self.bytes_since_boundary < BOUNDARY_BYTES {
            return;
        }
        self.bytes_since_boundary = 0;
        let (sequence, at) = std::mem::replace(&mut self.boundary, (position.sequence, Instant::now()));
        let trim = trim(sequence);
        let due = at + self.retention;
        while self.trims.try_join_next().is_some() {}
        self.trims.spawn(async move {
            tokio::time::sleep_until(due).await;
            trim.await;
        });
    }
}

#[tokio::test(start_paused = true)]
async fn a_trim_stays_a_block_behind_and_comes_in_time_with_no_further_commit() {
    let retention = Duration::from_secs(60);
    let started_at = Instant::now();
    let (sender, mut trims) = tokio::sync::mpsc::unbounded_channel();
    let mut trimmer = Trimmer::new(Position::default(), retention);
    for sequence in 1..=5 {
        let sender = sender.clone();
        let trim = |before| async move { sender.send((before, started_at.elapsed())).unwrap() };
        trimmer.recorded(Position::default().plus(sequence), BOUNDARY_BYTES / 2, trim);
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    drop(sender);
    let all = [trims.recv().await, trims.recv().await, trims.recv().await];
    assert_eq!(all, [Some((0, retention)), Some((2, retention + Duration::from_secs(1))), None]);
}
