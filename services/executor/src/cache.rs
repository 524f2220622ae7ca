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
    /// The number of the claim under which the run suspended.
    pub claim: u32,
    /// The number of history events that the run has read.
    pub events_read: u32,
}

struct Entry {
    run: CachedRun,
    bytes: usize,
    cached_at: Instant,
}

/// The cached runs, and their total size in bytes.
pub(crate) struct RunCache(Mutex<(LruCache<RunId, Entry>, usize)>);

impl Default for RunCache {
    fn default() -> Self {
        Self(Mutex::new((LruCache::unbounded(), 0)))
    }
}

impl RunCache {
    pub fn put(&self, id: RunId, mut run: CachedRun) {
        drop(self.take(id));
        let entry = Entry { bytes: run.hosted.bytes(), run, cached_at: Instant::now() };
        {
            let (runs, bytes) = &mut *self.0.lock();
            *bytes += entry.bytes;
            runs.put(id, entry);
        }
        self.evict();
    }

    pub fn take(&self, id: RunId) -> Option<CachedRun> {
        let (runs, bytes) = &mut *self.0.lock();
        let entry = runs.pop(&id)?;
        *bytes -= entry.bytes;
        Some(entry.run)
    }

    /// Evicts runs, oldest first, while the cache is too large or a run has expired. A single run that is too large for
    /// the cache may stay, since it has the most to replay.
    pub fn evict(&self) {
        let next_to_evict = || {
            let (runs, bytes) = &*self.0.lock();
            let (id, entry) = runs.peek_lru()?;
            let is_too_large = *bytes > BYTES_MAX && runs.len() > 1;
            if is_too_large || entry.cached_at.elapsed() > CACHED_FOR { Some(*id) } else { None }
        };
        while let Some(id) = next_to_evict() {
            if let Some(run) = self.take(id) {
                run.hosted.release_guest();
            }
        }
    }
}
