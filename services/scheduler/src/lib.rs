//! The scheduler: it makes every decision, and says nothing before the journal has it.
//!
//! For each shard it is either the leader or a standby that follows the journal.

mod activity;
mod backlog;
mod change;
mod dispatcher;
mod leader;
mod lease;
mod liveness;
mod metrics;
mod notices;
mod pace;
mod queue_metrics;
mod secrets;
mod stamps;
mod standby;
mod watchers;

use futures_util::future;
use stepwell_bus::Bus;
use stepwell_bus::journal::Broken;
use stepwell_model::{Limits, Shard};
use stepwell_telemetry::{Flag, Readiness};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use metrics::METRICS;

#[derive(Clone)]
pub struct Settings {
    pub limits: Limits,
    pub vault: stepwell_vault::Vault,
    /// The caller knows that there is no other scheduler, so there is no lease to keep or to wait for.
    pub sole: bool,
}

/// Runs until `stop`, or until it meets a journal that it cannot use.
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
        // A deposed leader's state has events that never reached the journal, so it starts again from the store.
        match ended.map_err(anyhow::Error::downcast::<Broken>) {
            Ok(()) => return Ok(()),
            Err(Ok(unreadable @ Broken::Unreadable(..))) => return Err(unreadable.into()),
            Err(Ok(broken)) => tracing::warn!(shard, "loading the shard again: {broken}"),
            Err(Err(error)) => return Err(error),
        }
        tokio::time::sleep(liveness::TICK).await;
    }
}
