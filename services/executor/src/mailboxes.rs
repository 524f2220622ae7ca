//! Waking the driver of a run when there is something for it to do.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use parking_lot::Mutex;
use stepwell_ambient::HashMap;
use stepwell_model::RunId;
use tokio::sync::Notify;
use tokio::sync::futures::Notified;

#[derive(Default)]
pub(crate) struct Mailboxes(Mutex<HashMap<RunId, (Arc<RunWaker>, usize)>>);

#[derive(Default)]
pub(crate) struct RunWaker {
    notify: Notify,
    history_grew: AtomicBool,
}

/// This must be opened before the claim, or a notice could come first and be lost.
pub(crate) struct Mailbox<'a> {
    pub waker: Arc<RunWaker>,
    run: RunId,
    all: &'a Mailboxes,
}

impl Mailboxes {
    pub fn open(&self, run: RunId) -> Mailbox<'_> {
        let mut all = self.0.lock();
        let (waker, users) = all.entry(run).or_default();
        *users += 1;
        Mailbox { waker: waker.clone(), run, all: self }
    }

    pub fn history_grew(&self, run: RunId) {
        if let Some((waker, _)) = self.0.lock().get(&run) {
            waker.history_grew();
        }
    }
}

impl RunWaker {
    pub fn wake(&self) {
        self.notify.notify_one();
    }

    pub fn woken(&self) -> Notified<'_> {
        self.notify.notified()
    }

    /// Wakes the driver, and has it read the history again.
    pub fn history_grew(&self) {
        self.history_grew.store(true, SeqCst);
        self.wake();
    }

    /// Returns whether the history has grown since the last call.
    pub fn take_history_grew(&self) -> bool {
        self.history_grew.swap(false, SeqCst)
    }
}

impl Drop for Mailbox<'_> {
    fn drop(&mut self) {
        if let std::collections::hash_map::Entry::Occupied(mut entry) = self.all.0.lock().entry(self.run) {
            entry.get_mut().1 -= 1;
            if entry.get().1 == 0 {
                entry.remove();
            }
        }
    }
}
