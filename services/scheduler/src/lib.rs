//! The scheduler makes every decision, and reveals no decision before it is synced to the journal.
//!
//! For each shard, a scheduler is either the leader or a standby that follows the journal.

mod activity;
mod backlog;
mod change;
mod dispatcher;
mod leader;
mod lease;
mod liveness;
mod metrics;
mod notifications;
mod queue_metrics;
mod secrets;
mod stamps;
mod standby;
mod throttle;
mod watchers;

use futures_util::future;
use stepwell_bus::Bus;
use stepwell_bus::journal::JournalError;
use stepwell_model::{Limits, Shard};
use stepwell_telemetry::{Flag, Readiness};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use metrics::METRICS;

#[derive(Clone)]
pub struct Settings {
    pub limits: Limits,
    pub vault: stepwell_vault::Vault,
    /// Whether the caller guarantees that there is no other scheduler, so that there is no lease to renew or wait for.
    pub sole: bool,
}

/// Runs the scheduler until `stop` is cancelled, or until it finds a journal that it cannot use.
pub fn run(
    bus: Bus,
    settings: Settings,
    readiness: &Readiness,
    stop: CancellationToken,
) -> impl Future<Output = anyhow::Result<()>> + use<> {
    let spawn = |shard| {
        let serving = serve(bus.clone(), shard, settings.clone(), readiness.flag(), stop.clone());
        let task = AbortOnDropHandle::new(tokio::spawn(serving));
        async { task.await? }
    };
    let shards = future::try_join_all((0..settings.limits.shards).map(spawn));
    async { shards.await.map(drop) }
}

async fn serve(bus: Bus, shard: Shard, settings: Settings, ready: Flag, stop: CancellationToken) -> anyhow::Result<()> {
    METRICS.step_down(shard);
    loop {
        let Some(won) = stop.run_until_cancelled(standby::wait_for_lead(&bus, shard, settings.sole, &ready)).await
        else {
            return Ok(());
        };
        let ended = match won {
            Ok(lead) => leader::lead(&bus, lead, &settings, &stop).await,
            Err(error) => Err(error),
        };
        METRICS.step_down(shard);
        ready.set(false);
        // A deposed leader's state includes events that never reached the journal, so the shard is reloaded from the
        // store.
        match ended.map_err(anyhow::Error::downcast::<JournalError>) {
            Ok(()) => return Ok(()),
            Err(Ok(unreadable @ JournalError::Unreadable { .. })) => return Err(unreadable.into()),
            Err(Ok(broken)) => tracing::warn!(shard, "loading the shard again: {broken}"),
            Err(Err(error)) => return Err(error),
        }
        tokio::time::sleep(liveness::TICK).await;
    }
}
