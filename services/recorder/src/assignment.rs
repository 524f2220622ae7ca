//! Decides which recorder works on a shard.
//!
//! The active recorder announces its progress, and another recorder takes over when the announcements stop. No lock is
//! needed: writes can be repeated in any order, so two active recorders would only do the same work twice.

use std::sync::LazyLock;
use std::time::Duration;

use futures_util::StreamExt;
use prometheus::GaugeVec;
use stepwell_bus::nats::Messages;
use stepwell_bus::subjects;
use stepwell_model::messages::Progress;
use stepwell_model::{Shard, codec};
use stepwell_telemetry::gauge_by;
use tokio::sync::{Notify, watch};

use crate::{Recorder, expiry, follow, snapshots};

const ANNOUNCE_EVERY: Duration = Duration::from_millis(500);
const TAKE_OVER_AFTER: Duration = Duration::from_secs(2);

static ACTIVE: LazyLock<GaugeVec> =
    LazyLock::new(|| gauge_by("recorder_active", &["shard"], "Whether this recorder works on the shard"));

/// A recorder's view of one shard, on which it is either active or a standby.
pub(crate) struct ShardAssignment {
    pub shard: Shard,
    /// This recorder's own progress, or the latest progress that another recorder announced.
    pub progress: watch::Sender<Option<Progress>>,
    /// Notified when a reader is waiting for the checkpoint to advance.
    pub reader_waiting: Notify,
}

impl ShardAssignment {
    pub fn new(shard: Shard) -> Self {
        Self { shard, progress: watch::Sender::new(None), reader_waiting: Notify::new() }
    }

    /// Stands by while another recorder is active, and records the shard otherwise. If two recorders are active, the
    /// recorder with the lower node id continues.
    pub async fn run(&self, recorder: &Recorder) -> anyhow::Result<()> {
        let own_node = recorder.bus.node;
        let active = ACTIVE.with_label_values(&[self.shard.to_string()]);
        let mut announcements = recorder.bus.nats.subscribe(subjects::progress(self.shard).into(), None).await?;
        loop {
            while !recorder.settings.sole
                && let Ok(announced) = tokio::time::timeout(TAKE_OVER_AFTER, next_progress(&mut announcements)).await
            {
                self.progress.send_replace(Some(announced));
            }
            active.set(1.0);
            let outranked = async { while next_progress(&mut announcements).await.recorder >= own_node {} };
            tokio::select! {
                failed = follow::run(recorder, self) => return failed,
                failed = self.announce(recorder) => return failed,
                never = snapshots::compact(recorder, self.shard) => never,
                never = expiry::sweep(recorder), if self.shard == 0 => never,
                () = outranked => active.set(0.0),
            }
        }
    }

    async fn announce(&self, recorder: &Recorder) -> anyhow::Result<()> {
        let mut changes = self.progress.subscribe();
        loop {
            let own = changes.borrow_and_update().filter(|progress| progress.recorder == recorder.bus.node);
            if let Some(progress) = own
                && recorder.bus.is_connected()
            {
                recorder.bus.nats.publish(subjects::progress(self.shard).into(), codec::encode(&progress)).await?;
            }
            tokio::time::timeout(ANNOUNCE_EVERY, changes.changed()).await.ok();
        }
    }
}

/// Waits for the next announcement of progress.
async fn next_progress(announcements: &mut Messages) -> Progress {
    while let Some(message) = announcements.next().await {
        if let Ok(progress) = codec::decode(&message.payload) {
            return progress;
        }
    }
    std::future::pending().await
}
