//! The recorder: it copies the journal and large values into the store, and answers questions about them.

mod chunks;
mod follow;
mod queries;

use std::sync::Arc;

use stepwell_bus::{Bus, persist};
use stepwell_model::Position;
use stepwell_store::Store;
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;

struct Recorder {
    bus: Bus,
    store: Arc<dyn Store>,
    checkpoint: watch::Sender<Position>,
    /// A reader is waiting for the checkpoint to move.
    hurry: Notify,
}

/// Runs until `stop`, or until it meets a journal that it cannot read.
pub async fn run(bus: Bus, store: Arc<dyn Store>, stop: CancellationToken) -> anyhow::Result<()> {
    let record = async {
        let checkpoint = watch::Sender::new(persist("read the store's checkpoint", || store.checkpoint()).await);
        let recorder = Arc::new(Recorder { bus, store, checkpoint, hurry: Notify::new() });
        tokio::try_join!(follow::run(&recorder), queries::serve(&recorder), chunks::run(&recorder)).map(drop)
    };
    // Stopping at any moment is safe: every write can be repeated.
    stop.run_until_cancelled(record).await.unwrap_or(Ok(()))
}
