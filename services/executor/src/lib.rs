//! The executor: it claims runs, executes their code, and reports what happened. It keeps nothing but caches.

mod cache;
mod claim;
mod drive;
mod egress;
mod exclusive;
mod executor;
mod held;
mod host;
mod hosted;
mod inspect;
mod intake;
mod lease;
mod load;
mod machine;
mod mailboxes;
mod metrics;
mod notices;
mod programs;
mod report;
mod stored;
mod threads;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use ipnet::IpNet;
use stepwell_bus::link::Links;
use stepwell_bus::{Bus, Service, persist, subjects};
use stepwell_model::Name;
use stepwell_model::command::{GetLimits, Offer};
use stepwell_telemetry::Flag;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

pub use host::{Host, Job, Unanswered};
pub use threads::JAVASCRIPT_THREAD;

use executor::Executor;

pub struct Settings {
    pub pool: Name,
    /// How many runs it holds at once.
    pub slots: usize,
    /// How long running steps get to finish after it is told to stop.
    pub drain_timeout: Duration,
    /// These replace what the scheduler says.
    pub egress_allow: Option<Vec<IpNet>>,
    pub sandbox_bytes: Option<usize>,
    /// In place of this machine.
    pub host: Option<Arc<dyn Host>>,
}

/// Runs until `stop`, and then until its runs are handed back.
pub async fn run(bus: Bus, settings: Settings, ready: Flag, stop: CancellationToken) -> anyhow::Result<()> {
    let slots = Arc::new(Semaphore::new(settings.slots));
    let (free, pool, total) = (slots.clone(), settings.pool.clone(), settings.slots);
    let links = Links::offering(
        &bus,
        Arc::new(move || Offer { pool: pool.clone(), slots: total, free: free.available_permits() }),
    );
    let ask = persist("learn the limits from the scheduler", || links.to(0).send(GetLimits));
    let Some(mut limits) = stop.run_until_cancelled(ask).await else { return Ok(()) };
    limits.egress_allow = settings.egress_allow.unwrap_or(limits.egress_allow);
    limits.sandbox_bytes = settings.sandbox_bytes.unwrap_or(limits.sandbox_bytes);
    let notices = bus.nats.subscribe(subjects::notices(Service::Executor, bus.node).into(), None).await?;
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
        held: held::Held::default(),
        cache: cache::RunCache::default(),
        values: stored::Values::default(),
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
        tokio::spawn(notices::listen(executor.clone(), notices)),
        tokio::spawn(inspect::serve(executor.clone(), queries)),
    ]
    .map(AbortOnDropHandle::new);
    // So that each shard knows of its slots before it has sent it anything.
    (0..executor.limits.shards).for_each(|shard| drop(executor.links.to(shard)));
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
        executor.held.keep_in_progress(&executor.bus).await;
        executor.cache.shed();
        executor.programs.shed_unused();
    }
}
