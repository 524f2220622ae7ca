//! Knowing that a claim still stands at the moment when a request leaves.
//!
//! A request can wait a long time after its commit: for a free connection, for a slow server to accept one, or because
//! the whole process was frozen. By then the run may be another executor's, or have ended.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use stepwell_bus::link::Link;
use stepwell_bus::persist;
use stepwell_model::command::{Report, Reported};
use stepwell_model::{Holder, RunId};
use tokio::time::Instant;

use crate::mailboxes::RunWaker;
use crate::report::Reporter;

/// The scheduler takes a run away after 5 s of silence, counted from a time after the executor's last question.
const SURELY_HELD_FOR: Duration = Duration::from_secs(4);
/// A request sets out well within that, so that it has left before the time is over.
const ASKED_WITHIN: Duration = Duration::from_secs(3);
/// A run can also be terminated at any moment. The scheduler says so at once, and this bounds what a lost notice costs.
const ANSWERED_WITHIN: Duration = Duration::from_millis(500);

/// An answer of the scheduler that has shown the claim to stand.
#[derive(Clone, Copy)]
pub(crate) struct Confirmation {
    pub asked_at: Instant,
    pub answered_at: Instant,
}

pub(crate) struct Lease {
    link: Link,
    run: RunId,
    holder: Holder,
    waker: Arc<RunWaker>,
    latest: Mutex<Option<Confirmation>>,
    /// All the requests that wait share one question.
    asking: tokio::sync::Mutex<()>,
}

impl Lease {
    pub fn new(reporter: &Reporter, waker: Arc<RunWaker>) -> Self {
        let Reporter { link, run, holder, .. } = reporter;
        Self {
            link: link.clone(),
            run: *run,
            holder: *holder,
            waker,
            latest: Mutex::default(),
            asking: Default::default(),
        }
    }

    pub fn confirm(&self, confirmation: Confirmation) {
        *self.latest.lock() = Some(confirmation);
    }

    pub fn is_fresh(&self) -> bool {
        let latest = *self.latest.lock();
        latest.is_some_and(|it| it.asked_at.elapsed() < ASKED_WITHIN && it.answered_at.elapsed() < ANSWERED_WITHIN)
    }

    /// Whether the scheduler cannot yet have taken this executor for dead.
    pub fn is_unexpired(&self) -> bool {
        self.latest.lock().is_some_and(|it| it.asked_at.elapsed() < SURELY_HELD_FOR)
    }

    /// Asks the scheduler if need be. It never returns if the claim is lost: the run's driver then drops the request.
    pub async fn until_fresh(&self) {
        if self.is_fresh() {
            return;
        }
        let _asking = self.asking.lock().await;
        while !self.is_fresh() {
            let asked_at = Instant::now();
            // The scheduler answers a repeat of the claim's first report only if the sender is still the holder.
            let repeat = || self.link.send(Report { run: self.run, holder: self.holder, offset: 0, facts: Vec::new() });
            if Box::pin(persist("confirm a claim", repeat)).await == Reported::NotHolder {
                self.waker.history_grew();
                return std::future::pending().await;
            }
            self.confirm(Confirmation { asked_at, answered_at: Instant::now() });
        }
    }
}
