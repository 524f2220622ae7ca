//! The recorder copies the journals and large values into the store, and answers queries about them.
//!
//! Only one recorder works on a shard at a time, but every recorder answers queries.

mod adopt;
mod assignment;
mod chunks;
mod expiry;
mod fold;
mod follow;
mod key_value;
mod lease;
mod queries;
mod restore;
mod snapshots;
mod traces;
mod trim;

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures_util::future;
use futures_util::future::BoxFuture;
use prometheus::IntCounter;
use stepwell_bus::{Bus, retry_forever};
use stepwell_model::Shard;
use stepwell_store::Store;
use stepwell_telemetry::{Flag, counter};
use tokio_util::sync::CancellationToken;

pub use restore::restore_shard;

pub struct Settings {
    pub shards: Shard,
    /// Whether the caller guarantees that there is no other recorder.
    pub sole: bool,
    /// How long the journal retains commits that are already in the store.
    pub journal_keep: Duration,
    /// The OTLP/HTTP collector that receives traces.
    pub otlp_endpoint: Option<reqwest::Url>,
}

struct Recorder {
    bus: Bus,
    store: Arc<dyn Store>,
    settings: Settings,
    assignments: Vec<assignment::ShardAssignment>,
    expiry: expiry::Expiry,
    traces: Option<traces::Exporter>,
}

static STORE_ERRORS: LazyLock<IntCounter> =
    LazyLock::new(|| counter("store_errors_total", "Calls to the store that failed"));

/// Runs the recorder until `stop` is cancelled, or until it finds a journal that it cannot use.
///
/// The future is boxed so that its code is compiled with this crate. Otherwise it would be compiled with the caller,
/// which the release profile optimizes less.
pub fn run(
    bus: Bus,
    store: Arc<dyn Store>,
    settings: Settings,
    ready: Flag,
    stop: CancellationToken,
) -> BoxFuture<'static, anyhow::Result<()>> {
    Box::pin(serve(bus, store, settings, ready, stop))
}

async fn serve(
    bus: Bus,
    store: Arc<dyn Store>,
    settings: Settings,
    ready: Flag,
    stop: CancellationToken,
) -> anyhow::Result<()> {
    STORE_ERRORS.reset();
    let traces = settings.otlp_endpoint.clone().map(traces::Exporter::start).transpose()?;
    let assignments = (0..settings.shards).map(assignment::ShardAssignment::new).collect();
    let recorder = Arc::new(Recorder { bus, store, settings, assignments, expiry: expiry::Expiry::default(), traces });
    let shards = future::try_join_all(recorder.assignments.iter().map(|assignment| assignment.run(&recorder)));
    let queries = queries::serve(&recorder, &ready);
    let limits = recorder.expiry.poll_limits(&recorder);
    let record = async { tokio::try_join!(shards, queries, limits, chunks::run(&recorder)).map(drop) };
    // Stopping at any moment is safe: every write can be repeated.
    stop.run_until_cancelled(record).await.unwrap_or(Ok(()))
}

/// Calls the store until it succeeds.
async fn retry_store<T, F: Future<Output = anyhow::Result<T>>>(mut call: impl FnMut() -> F) -> T {
    retry_forever("use the store", || futures_util::TryFutureExt::inspect_err(call(), |_| STORE_ERRORS.inc())).await
}
