//! Makes sure that a claim is still valid at the moment when a request is sent.
//!
//! A request can wait a long time after its commit: for a free connection, for a slow server to accept the connection,
//! or because the whole process was frozen. By then the run may belong to another executor, or may have ended.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use stepwell_bus::link::Link;
use stepwell_bus::retry_forever;
use stepwell_model::messages::{Report, Reported};
use stepwell_model::{Holder, RunId};
use tokio::time::Instant;

use crate::mailboxes::RunWaker;
use crate::report::Reporter;

/// The scheduler takes a run away after 5 s of silence, counted from a moment after the executor sent its last message.
const LEASE_DURATION: Duration = Duration::from_secs(4);
/// A request starts well within [`LEASE_DURATION`], so that it has been sent before the lease expires.
const ASKED_WITHIN: Duration = Duration::from_secs(3);
/// A run can also be terminated at any moment. The scheduler sends a notification at once, and this limit bounds the
/// delay if that notification is lost.
const ANSWERED_WITHIN: Duration = Duration::from_millis(500);

/// An answer from the scheduler that has shown the claim to be valid.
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
    /// All the requests that wait share one renewal of the lease.
    renewing: tokio::sync::Mutex<()>,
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
            renewing: Default::default(),
        }
    }

    pub fn confirm(&self, confirmation: Confirmation) {
        *self.latest.lock() = Some(confirmation);
    }

    /// Returns whether the claim was confirmed recently enough for a request to start.
    pub fn is_fresh(&self) -> bool {
        let latest = *self.latest.lock();
        latest.is_some_and(|confirmation| {
            confirmation.asked_at.elapsed() < ASKED_WITHIN && confirmation.answered_at.elapsed() < ANSWERED_WITHIN
        })
    }

    /// Returns whether it is too early for the scheduler to have declared this executor dead.
    pub fn is_unexpired(&self) -> bool {
        self.latest.lock().is_some_and(|confirmation| confirmation.asked_at.elapsed() < LEASE_DURATION)
    }

    /// Waits until the lease is fresh, and asks the scheduler if necessary. This never returns if the claim is lost,
    /// and the run's driver then drops the request.
    pub async fn until_fresh(&self) {
        if self.is_fresh() {
            return;
        }
        let _renewing = self.renewing.lock().await;
        while !self.is_fresh() {
            let asked_at = Instant::now();
            // The scheduler answers a repeat of the claim's first report only if the sender is still the holder.
            let repeat =
                || self.link.send(Report { run: self.run, holder: self.holder, offset: 0, events: Vec::new() });
            if Box::pin(retry_forever("confirm a claim", repeat)).await == Reported::NotHolder {
                self.waker.history_grew();
                return std::future::pending().await;
            }
            self.confirm(Confirmation { asked_at, answered_at: Instant::now() });
        }
    }
}
