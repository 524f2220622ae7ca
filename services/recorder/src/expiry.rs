//! Hides expired data immediately, and has the store delete it a little later.

use std::sync::LazyLock;
use std::time::Duration;

use prometheus::{Gauge, IntCounterVec};
use stepwell_bus::link::Links;
use stepwell_model::messages::GetLimits;
use stepwell_model::{DeadLetter, Limits, Retention, Run, Timestamp};
use stepwell_store::Swept;
use stepwell_telemetry::{counter_by, gauge};
use tokio::sync::watch;

use crate::{Recorder, retry_store};

const POLL_INTERVAL: Duration = Duration::from_secs(1);

static DELETED: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counter_by("expired_total", "kind", &["run", "payload", "chunk"], "What was deleted from the store as expired")
});
static SWEPT_AT: LazyLock<Gauge> = LazyLock::new(|| {
    gauge("swept_timestamp_seconds", "The time up to which all that was due has been deleted from the store")
});

/// The retention limits. They come from the scheduler, so that a recorder with different settings never deletes data
/// that the scheduler relies on. Nothing expires until a scheduler has answered.
#[derive(Default)]
pub(crate) struct Expiry(watch::Sender<Option<Limits>>);

impl Expiry {
    pub async fn poll_limits(&self, recorder: &Recorder) -> anyhow::Result<()> {
        let link = Links::new(&recorder.bus).to(0);
        loop {
            if let Ok(limits) = link.send(GetLimits).await {
                self.0.send_replace(Some(limits));
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    pub fn retention(&self) -> Option<Retention> {
        self.0.borrow().as_ref().map(|limits| limits.retention)
    }

    pub fn retains_run(&self, run: &Run) -> bool {
        self.retention().is_none_or(|retention| retention.retains_run(run.ended_at(), Timestamp::now()))
    }

    pub fn retains_letter(&self, letter: &DeadLetter) -> bool {
        self.retention().is_none_or(|retention| retention.retains_payload(Some(letter.at), Timestamp::now()))
    }
}

/// Deletes the expired data of all shards, because a large value does not record which shard it belongs to.
pub(crate) async fn sweep(recorder: &Recorder) -> ! {
    LazyLock::force(&DELETED);
    LazyLock::force(&SWEPT_AT);
    loop {
        if !retry_store(|| sweep_once(recorder)).await {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
}

/// Deletes one batch of expired data, and returns whether more is due.
async fn sweep_once(recorder: &Recorder) -> anyhow::Result<bool> {
    let Some(Limits { retention, shards, .. }) = recorder.expiry.0.borrow().clone() else { return Ok(false) };
    // A commit that is not recorded yet may refer to anything that was still retained when it was made.
    let mut recorded = Timestamp::now();
    for shard in 0..shards {
        recorded = recorded.min(recorder.store.checkpoint(shard).await?.at);
    }
    let Swept { payloads, runs, chunks, more } = stepwell_store::sweep(&*recorder.store, retention, recorded).await?;
    for (kind, count) in [("run", runs), ("payload", payloads), ("chunk", chunks)] {
        DELETED.with_label_values(&[kind]).inc_by(count as u64);
    }
    if !more {
        SWEPT_AT.set(recorded.0 as f64 / 1e6);
    }
    Ok(more)
}
