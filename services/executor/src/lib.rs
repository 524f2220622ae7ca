//! The executor: it claims runs, executes their code, and reports what happened. It keeps nothing but caches.

mod cache;
mod claim;
mod drive;
mod egress;
mod exclusive;
mod executor;
mod host;
mod hosted;
mod inspect;
mod intake;
mod lease;
mod load;
mod machine;
mod mailboxes;
mod metrics;
mod notifications;
mod programs;
mod report;
mod stored;
mod threads;
mod unacked;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use futures_util::future::BoxFuture;
use ipnet::IpNet;
use stepwell_bus::link::Links;
use stepwell_bus::{Bus, Service, retry_forever, subjects};
use stepwell_model::Name;
use stepwell_model::messages::{GetLimits, Offer};
use stepwell_telemetry::Flag;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

pub use host::{Host, Job, Unanswered};
pub use threads::JAVASCRIPT_THREAD;

use executor::Executor;

pub struct Settings {
    pub pool: Name,
    /// The number of runs that the executor holds at once.
    pub slots: usize,
    /// How long running steps get to finish after the executor is told to stop.
    pub drain_timeout: Duration,
    /// If set, this replaces the scheduler's list of allowed address ranges.
    pub egress_allow: Option<Vec<IpNet>>,
    /// If set, this replaces the scheduler's limit on a sandbox's memory.
    pub sandbox_bytes: Option<usize>,
    /// If set, the executor uses this host instead of the real machine.
    pub host: Option<Arc<dyn Host>>,
}

/// Runs an executor until `stop` is cancelled, and then until its claims are released or the drain timeout passes.
///
/// The future is boxed so that its code is compiled with this crate. Otherwise it would be compiled with the caller,
/// which the release profile optimizes less.
pub fn run(
    bus: Bus,
    settings: Settings,
    ready: Flag,
    stop: CancellationToken,
) -> BoxFuture<'static, anyhow::Result<()>> {
    Box::pin(serve(bus, settings, ready, stop))
}

async fn serve(bus: Bus, settings: Settings, ready: Flag, stop: CancellationToken) -> anyhow::Result<()> {
    let slots = Arc::new(Semaphore::new(settings.slots));
    let free = slots.clone();
    let pool = settings.pool.clone();
    let total = settings.slots;
    let links = Links::offering(
        &bus,
        Arc::new(move || Offer { pool: pool.clone(), slots: total, free: free.available_permits() }),
    );
    let get_limits = retry_forever("learn the limits from the scheduler", || links.to(0).send(GetLimits));
    let Some(mut limits) = stop.run_until_cancelled(get_limits).await else { return Ok(()) };
    limits.egress_allow = settings.egress_allow.unwrap_or(limits.egress_allow);
    limits.sandbox_bytes = settings.sandbox_bytes.unwrap_or(limits.sandbox_bytes);
    let subscription = bus.nats.subscribe(subjects::notices(Service::Executor, bus.node).into(), None).await?;
    let queries = bus.nats.subscribe(subjects::inspect(&settings.pool).into(), Some("executors")).await?;
    let guard = egress::Guard(limits.egress_allow.as_slice().into());
    let host = match settings.host {
        Some(host) => host,
        None => Arc::new(machine::Machine { threads: threads::Threads::start(), client: egress::client(&guard)? }),
    };
    let executor = Arc::new(Executor {
        bus,
        links,
        egress: egress::Egress { host: host.clone(), guard },
        limits: Arc::new(limits),
        host,
        programs: programs::Programs::default(),
        unacked: unacked::UnackedDispatches::default(),
        cache: cache::RunCache::default(),
        values: stored::ValueCache::default(),
        mailboxes: mailboxes::Mailboxes::default(),
        slots,
        pool: settings.pool,
        runs: TaskTracker::new(),
        tickets: AtomicU64::new(0),
        execution: exclusive::ExecutionLock::default(),
        draining: stop,
    });
    let _tasks = [
        tokio::spawn(maintain(executor.clone())),
        tokio::spawn(notifications::listen(executor.clone(), subscription)),
        tokio::spawn(inspect::serve(executor.clone(), queries)),
    ]
    .map(AbortOnDropHandle::new);
    // The links are opened now, so that each shard knows of the executor's slots before the executor has claimed a run.
    for shard in 0..executor.limits.shards {
        drop(executor.links.to(shard));
    }
    metrics::SLOTS.set(settings.slots as f64);
    ready.set(true);

    intake::run(&executor).await;
    let runs = &executor.runs;
    runs.close();
    tracing::info!(
        runs = runs.len(),
        "the executor takes no new work, and stops when its steps have finished or at another signal"
    );
    if tokio::time::timeout(settings.drain_timeout, runs.wait()).await.is_err() {
        tracing::warn!(runs = runs.len(), "steps are still running at the drain timeout; their runs will be restarted");
    }
    tokio::time::timeout(Duration::from_secs(1), executor.bus.nats.flush()).await.ok();
    Ok(())
}

async fn maintain(executor: Arc<Executor>) {
    loop {
        tokio::time::sleep(stepwell_bus::work::ACK_WAIT / 4).await;
        executor.unacked.keep_in_progress(&executor.bus).await;
        executor.cache.evict();
        executor.programs.evict_unused();
    }
}
