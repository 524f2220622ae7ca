//! Dropping the part of a journal that is long since in the store.

use std::time::Duration;

use stepwell_model::{MIB, Position};
use tokio::task::JoinSet;
use tokio::time::Instant;

/// NATS rewrites the block in which a purge ends without syncing it, so that block must hold nothing unrecorded. A
/// block has 8 MiB.
const MARK_BYTES: usize = 9 * MIB;

pub(crate) struct Trimmer {
    /// For a scheduler that is still loading an older checkpoint, and a database that loses its last seconds.
    keep: Duration,
    /// A sequence, and when it was recorded. They are [`MARK_BYTES`] apart.
    mark: (u64, Instant),
    bytes_since_mark: usize,
    /// They need no further commit, of which there are none while NATS is full.
    trims: JoinSet<()>,
}

impl Trimmer {
    pub fn new(recorded: Position, keep: Duration) -> Self {
        Self { keep, mark: (recorded.sequence, Instant::now()), bytes_since_mark: 0, trims: JoinSet::new() }
    }

    /// `trim` drops the records before a sequence.
    pub fn recorded<F>(&mut self, position: Position, bytes: usize, trim: impl FnOnce(u64) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        self.bytes_since_mark += bytes;
        if self.bytes_since_mark < MARK_BYTES {
            return;
        }
        self.bytes_since_mark = 0;
        let (sequence, at) = std::mem::replace(&mut self.mark, (position.sequence, Instant::now()));
        let (trim, due) = (trim(sequence), at + self.keep);
        while self.trims.try_join_next().is_some() {}
        self.trims.spawn(async move {
            tokio::time::sleep_until(due).await;
            trim.await;
        });
    }
}

#[tokio::test(start_paused = true)]
async fn a_trim_stays_a_block_behind_and_comes_in_time_with_no_further_commit() {
    let (keep, began, (sender, mut trims)) =
        (Duration::from_secs(60), Instant::now(), tokio::sync::mpsc::unbounded_channel());
    let mut trimmer = Trimmer::new(Position::default(), keep);
    for sequence in 1..=5 {
        let sender = sender.clone();
        let trim = |before| async move { sender.send((before, began.elapsed())).unwrap() };
        trimmer.recorded(Position::default().plus(sequence), MARK_BYTES / 2, trim);
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    drop(sender);
    let all = [trims.recv().await, trims.recv().await, trims.recv().await];
    assert_eq!(all, [Some((0, keep)), Some((2, keep + Duration::from_secs(1))), None]);
}
