//! Suspended runs whose guests are cached for a while, so that a long history is not replayed at each resume.

use std::time::Duration;

use lru::LruCache;
use parking_lot::Mutex;
use stepwell_model::{MIB, RunId};
use tokio::time::Instant;

use crate::hosted::HostedRun;

pub(crate) const CACHED_FOR: Duration = Duration::from_secs(300);
const BYTES_MAX: usize = 128 * MIB;

pub(crate) struct CachedRun {
    pub hosted: HostedRun,
    /// The number of the claim under which it suspended.
    pub claim: u32,
    /// How much of its history it has read.
    pub read: u32,
}

struct Entry {
    run: CachedRun,
    bytes: usize,
    since: Instant,
}

/// With their bytes together.
pub(crate) struct RunCache(Mutex<(LruCache<RunId, Entry>, usize)>);

impl Default for RunCache {
    fn default() -> Self {
        Self(Mutex::new((LruCache::unbounded(), 0)))
    }
}

impl RunCache {
    pub fn put(&self, id: RunId, mut run: CachedRun) {
        drop(self.take(id));
        let entry = Entry { bytes: run.hosted.bytes(), run, since: Instant::now() };
        {
            let (runs, bytes) = &mut *self.0.lock();
            *bytes += entry.bytes;
            runs.put(id, entry);
        }
        self.shed();
    }

    pub fn take(&self, id: RunId) -> Option<CachedRun> {
        let (runs, bytes) = &mut *self.0.lock();
        runs.pop(&id).inspect(|entry| *bytes -= entry.bytes).map(|entry| entry.run)
    }

    /// The oldest go first. One that is too large for the cache may stay alone, since it has the most to replay.
    pub fn shed(&self) {
        let oldest = || {
            let (runs, bytes) = &*self.0.lock();
            let (id, entry) = runs.peek_lru()?;
            ((*bytes > BYTES_MAX && runs.len() > 1) || entry.since.elapsed() > CACHED_FOR).then_some(*id)
        };
        while let Some(id) = oldest() {
            self.take(id).into_iter().for_each(|run| run.hosted.dismiss());
        }
    }
}
