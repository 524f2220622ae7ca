//! What all the runs of one executor share.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use stepwell_bus::Bus;
use stepwell_bus::link::Links;
use stepwell_model::{Limits, Name};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::cache::RunCache;
use crate::egress::Egress;
use crate::exclusive::ExecutionLock;
use crate::held::Held;
use crate::host::Host;
use crate::mailboxes::Mailboxes;
use crate::metrics;
use crate::programs::Programs;
use crate::stored::Values;

pub(crate) struct Executor {
    pub bus: Bus,
    pub links: Links,
    pub pool: Name,
    pub limits: Arc<Limits>,
    pub host: Arc<dyn Host>,
    pub programs: Programs,
    pub egress: Egress,
    pub held: Held,
    pub cache: RunCache,
    pub values: Values,
    pub mailboxes: Mailboxes,
    pub slots: Arc<Semaphore>,
    pub runs: TaskTracker,
    pub tickets: AtomicU64,
    pub execution: ExecutionLock,
    pub draining: CancellationToken,
}

impl Executor {
    pub fn occupy(&self, slot: OwnedSemaphorePermit, run: impl Future<Output = ()> + Send + 'static) {
        self.runs.spawn(async move {
            metrics::BUSY_SLOTS.inc();
            run.await;
            metrics::BUSY_SLOTS.dec();
            drop(slot);
        });
    }
}
