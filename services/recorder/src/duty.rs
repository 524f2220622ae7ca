//! Which recorder works on a shard.
//!
//! The one that does announces its progress, and another takes over when that stops. Two at once would only do the same
//! work twice, since writes can be repeated in any order, so nothing more than this is needed to keep them apart.

use std::sync::LazyLock;
use std::time::Duration;

use futures_util::StreamExt;
use prometheus::GaugeVec;
use stepwell_bus::nats::Messages;
use stepwell_bus::subjects;
use stepwell_model::query::Progress;
use stepwell_model::{Shard, codec};
use stepwell_telemetry::gauge_by;
use tokio::sync::{Notify, watch};

use crate::{Recorder, expiry, follow, snapshots};

const ANNOUNCE_EVERY: Duration = Duration::from_millis(500);
const TAKE_OVER_AFTER: Duration = Duration::from_secs(2);

static ACTIVE: LazyLock<GaugeVec> =
    LazyLock::new(|| gauge_by("recorder_active", &["shard"], "Whether this recorder works on the shard"));

pub(crate) struct Duty {
    pub shard: Shard,
    /// Our own, or the latest that was heard.
    pub progress: watch::Sender<Option<Progress>>,
    /// A reader is waiting for the checkpoint to move.
    pub hurry: Notify,
}

impl Duty {
    pub fn new(shard: Shard) -> Self {
        Self { shard, progress: watch::Sender::new(None), hurry: Notify::new() }
    }

    pub async fn fulfil(&self, recorder: &Recorder) -> anyhow::Result<()> {
        let (me, active) = (recorder.bus.node, ACTIVE.with_label_values(&[self.shard.to_string()]));
        let mut announcements = recorder.bus.nats.subscribe(subjects::progress(self.shard).into(), None).await?;
        loop {
            while !recorder.settings.sole
                && let Ok(heard) = tokio::time::timeout(TAKE_OVER_AFTER, hear(&mut announcements)).await
            {
                self.progress.send_replace(Some(heard));
            }
            active.set(1.0);
            let rival = async { while hear(&mut announcements).await.recorder >= me {} };
            tokio::select! {
                failed = follow::run(recorder, self) => return failed,
                failed = self.announce(recorder) => return failed,
                never = snapshots::compact(recorder, self.shard) => never,
                never = expiry::sweep(recorder), if self.shard == 0 => never,
                () = rival => active.set(0.0),
            }
        }
    }

    async fn announce(&self, recorder: &Recorder) -> anyhow::Result<()> {
        let mut changes = self.progress.subscribe();
        loop {
            let own = changes.borrow_and_update().filter(|progress| progress.recorder == recorder.bus.node);
            if let Some(progress) = own.filter(|_| recorder.bus.is_connected()) {
                recorder.bus.nats.publish(subjects::progress(self.shard).into(), codec::encode(&progress)).await?;
            }
            tokio::time::timeout(ANNOUNCE_EVERY, changes.changed()).await.ok();
        }
    }
}

async fn hear(announcements: &mut Messages) -> Progress {
    while let Some(message) = announcements.next().await {
        if let Ok(progress) = codec::decode(&message.payload) {
            return progress;
        }
    }
    std::future::pending().await
}
