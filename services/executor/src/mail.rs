//! What the scheduler tells this executor unasked.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use bytes::Bytes;
use futures_util::StreamExt;
use parking_lot::Mutex;
use stepwell_ambient::HashMap;
use stepwell_model::command::Notice;
use stepwell_model::{RunId, codec};
use tokio::sync::Notify;

use crate::{Executor, claim};

#[derive(Default)]
pub(crate) struct Mailboxes(Mutex<HashMap<RunId, (Arc<Bell>, usize)>>);

#[derive(Default)]
pub(crate) struct Bell {
    /// For anything that gives the run something to do.
    pub rung: Notify,
    history_grew: AtomicBool,
}

/// Open it before the claim, or news could come first.
pub(crate) struct Mailbox<'a> {
    pub bell: Arc<Bell>,
    run: RunId,
    all: &'a Mailboxes,
}

impl Mailboxes {
    pub fn open(&self, run: RunId) -> Mailbox<'_> {
        let mut all = self.0.lock();
        let (bell, users) = all.entry(run).or_default();
        *users += 1;
        Mailbox { bell: bell.clone(), run, all: self }
    }
}

impl Bell {
    pub fn tell_of_news(&self) {
        self.history_grew.store(true, SeqCst);
        self.rung.notify_one();
    }

    pub fn take_news(&self) -> bool {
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

pub(crate) async fn listen(executor: Arc<Executor>, mut messages: stepwell_bus::nats::Messages) {
    while let Some(message) = messages.next().await {
        let notices = codec::decode::<Vec<Bytes>>(&message.payload).unwrap_or_default();
        for notice in notices.iter().filter_map(|notice| codec::decode(notice).ok()) {
            match notice {
                Notice::News(run) => {
                    if let Some((bell, _)) = executor.mailboxes.0.lock().get(&run) {
                        bell.tell_of_news();
                    }
                }
                // With no room, the scheduler soon offers it to all.
                Notice::Resume(dispatch) => {
                    if let Ok(slot) = executor.slots.clone().try_acquire_owned() {
                        let this = executor.clone();
                        executor.occupy(slot, async move { _ = claim::claim_and_execute(&this, dispatch).await });
                    }
                }
            }
        }
    }
}
