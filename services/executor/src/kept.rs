//! Suspended runs whose sandboxes are kept for a while, so that a long history is not replayed at each resume.

use std::time::Duration;

use lru::LruCache;
use parking_lot::Mutex;
use stepwell_model::{MIB, RunId};
use tokio::time::Instant;

use crate::guest::Guest;

pub(crate) const KEPT_FOR: Duration = Duration::from_secs(300);
const BYTES_MAX: usize = 128 * MIB;

pub(crate) struct KeptRun {
    pub guest: Guest,
    /// The number of the claim under which it suspended.
    pub claim: u32,
    /// How much of its history it has read.
    pub read: u32,
}

struct Entry {
    run: KeptRun,
    bytes: usize,
    since: Instant,
}

/// With their bytes together.
pub(crate) struct Kept(Mutex<(LruCache<RunId, Entry>, usize)>);

impl Default for Kept {
    fn default() -> Self {
        Self(Mutex::new((LruCache::unbounded(), 0)))
    }
}

impl Kept {
    pub fn put(&self, id: RunId, mut run: KeptRun) {
        drop(self.take(id));
        let entry = Entry { bytes: run.guest.bytes(), run, since: Instant::now() };
        {
            let (runs, bytes) = &mut *self.0.lock();
            *bytes += entry.bytes;
            runs.put(id, entry);
        }
        self.shed();
    }

    pub fn take(&self, id: RunId) -> Option<KeptRun> {
        let (runs, bytes) = &mut *self.0.lock();
        runs.pop(&id).inspect(|entry| *bytes -= entry.bytes).map(|entry| entry.run)
    }

    /// The oldest go first. One that is too large for the cache may stay alone, since it has the most to replay.
    pub fn shed(&self) {
        let oldest = || {
            let (runs, bytes) = &*self.0.lock();
            let (id, entry) = runs.peek_lru()?;
            ((*bytes > BYTES_MAX && runs.len() > 1) || entry.since.elapsed() > KEPT_FOR).then_some(*id)
        };
        while let Some(id) = oldest() {
            self.take(id).into_iter().for_each(|run| run.guest.dismiss());
        }
    }
}
