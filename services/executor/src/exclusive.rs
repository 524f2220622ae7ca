//! Shared and exclusive execution. A run that is suspected of stopping its executors executes with no other run in the
//! process, so that the next stop can be blamed on it and harms no other.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use tokio::sync::{OwnedRwLockReadGuard, OwnedRwLockWriteGuard, RwLock};

#[derive(Default)]
pub(crate) struct ExecutionLock {
    lock: Arc<RwLock<()>>,
    /// How many runs wait for exclusive execution.
    waiting: AtomicUsize,
}

/// A run holds this for as long as it executes.
pub(crate) enum ExecutionPermit {
    Shared(#[expect(dead_code, reason = "it is held, not read")] OwnedRwLockReadGuard<()>),
    Exclusive(OwnedRwLockWriteGuard<()>),
}

impl ExecutionLock {
    pub async fn acquire(&self, exclusive: bool) -> ExecutionPermit {
        if !exclusive {
            return ExecutionPermit::Shared(self.lock.clone().read_owned().await);
        }
        self.waiting.fetch_add(1, Relaxed);
        let guard = self.lock.clone().write_owned().await;
        self.waiting.fetch_sub(1, Relaxed);
        ExecutionPermit::Exclusive(guard)
    }

    /// Returns when no run has or waits for exclusive execution.
    pub async fn until_shared(&self) {
        drop(self.lock.read().await);
    }

    pub fn has_exclusive_waiters(&self) -> bool {
        self.waiting.load(Relaxed) > 0
    }
}
