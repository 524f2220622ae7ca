//! The recorder: it copies the journals and large values into the store, and answers questions about them.
//!
//! One recorder works on a shard at a time, and all of them answer questions.

mod adopt;
mod cells;
mod chunks;
mod duty;
mod expiry;
mod fold;
mod follow;
mod licence;
mod queries;
mod restore;
mod snapshots;
mod traces;
mod trim;

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures_util::future;
use prometheus::IntCounter;
use stepwell_bus::{Bus, persist};
use stepwell_model::Shard;
use stepwell_store::Store;
use stepwell_telemetry::{Flag, counter};
use tokio_util::sync::CancellationToken;

pub use restore::restore_shard;

pub struct Settings {
    pub shards: Shard,
    /// The caller knows that there is no other recorder.
    pub sole: bool,
    /// How long the journal keeps what is in the store.
    pub journal_keep: Duration,
    /// An OTLP/HTTP collector.
    pub otlp_endpoint: Option<reqwest::Url>,
}

struct Recorder {
    bus: Bus,
    store: Arc<dyn Store>,
    settings: Settings,
    duties: Vec<duty::Duty>,
    expiry: expiry::Expiry,
    traces: Option<traces::Exporter>,
}

static STORE_ERRORS: LazyLock<IntCounter> =
    LazyLock::new(|| counter("store_errors_total", "Calls to the store that failed"));

/// Runs until `stop`, or until it meets a journal that it cannot use.
pub async fn run(
    bus: Bus,
    store: Arc<dyn Store>,
    settings: Settings,
    ready: Flag,
    stop: CancellationToken,
) -> anyhow::Result<()> {
    STORE_ERRORS.reset();
    let traces = settings.otlp_endpoint.clone().map(traces::Exporter::start).transpose()?;
    let duties = (0..settings.shards).map(duty::Duty::new).collect();
    let recorder = Arc::new(Recorder { bus, store, settings, duties, expiry: expiry::Expiry::default(), traces });
    let shards = future::try_join_all(recorder.duties.iter().map(|duty| duty.fulfil(&recorder)));
    let (queries, limits) = (queries::serve(&recorder, &ready), recorder.expiry.learn(&recorder));
    let record = async { tokio::try_join!(shards, queries, limits, chunks::run(&recorder)).map(drop) };
    // Stopping at any moment is safe: every write can be repeated.
    stop.run_until_cancelled(record).await.unwrap_or(Ok(()))
}

/// Calls the store until it succeeds.
async fn stored<T, F: Future<Output = anyhow::Result<T>>>(mut call: impl FnMut() -> F) -> T {
    persist("use the store", || futures_util::TryFutureExt::inspect_err(call(), |_| STORE_ERRORS.inc())).await
}
