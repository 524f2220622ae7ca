//! Storing a shard's snapshots, and keeping them few, so that the time to load it follows its open runs and not its
//! history.

use std::sync::LazyLock;
use std::time::Duration;

use anyhow::Result;
use stepwell_bus::snapshots::Reader;
use stepwell_model::{
    BlobRef, Checkpoint, Digest, LOOK_BACK, MIB, OpenRuns, Position, SNAPSHOTS_OWNER, Shard, Snapshot, SnapshotRef,
    codec, snapshots_for,
};
use stepwell_store::Store;
use tokio::time::Instant;

use crate::{Recorder, stored};

const LOOK_EVERY: Duration = Duration::from_secs(5);
/// About two megabytes.
const PAGE_RUNS: usize = 8192;

static MERGED: LazyLock<prometheus::IntCounter> =
    LazyLock::new(|| stepwell_telemetry::counter("snapshots_total", "Whole snapshots of a shard that were written"));

/// One snapshot on its way into the store. It counts only once it is finished.
pub(crate) struct Writer<'a> {
    store: &'a dyn Store,
    place: (Shard, Position, bool),
    pages: Vec<BlobRef>,
    /// For the next page.
    runs: OpenRuns,
}

impl<'a> Writer<'a> {
    pub fn new(store: &'a dyn Store, shard: Shard, position: Position, whole: bool) -> Self {
        Self { store, place: (shard, position, whole), pages: Vec::new(), runs: OpenRuns::new() }
    }

    async fn add(&mut self, runs: OpenRuns) -> Result<()> {
        for (id, run) in runs {
            self.runs.insert(id, run);
            if self.runs.len() == PAGE_RUNS {
                let mut page = Snapshot::default();
                page.open_runs = std::mem::take(&mut self.runs);
                let bytes = stepwell_ambient::blocking(move || codec::encode(&page)).await?;
                self.pages.push(self.write(&bytes).await?);
            }
        }
        Ok(())
    }

    async fn finish_with(mut self, mut rest: Snapshot) -> Result<()> {
        self.add(std::mem::take(&mut rest.open_runs)).await?;
        rest.open_runs = std::mem::take(&mut self.runs);
        self.finish(&stepwell_ambient::blocking(move || codec::encode(&rest)).await?).await
    }

    /// `bytes` is an encoded [`Snapshot`].
    pub async fn finish(self, bytes: &bytes::Bytes) -> Result<()> {
        let (blob, (shard, position, whole)) = (self.write(bytes).await?, self.place);
        self.store.add_snapshot(shard, SnapshotRef { position, whole, blob, pages: self.pages }).await
    }

    async fn write(&self, bytes: &bytes::Bytes) -> Result<BlobRef> {
        // The same for each try, so that those which fail leave nothing behind, and shared with no other snapshot.
        let id = Digest::of(&[&codec::encode(&self.place), bytes]);
        let (blob, chunks) = BlobRef::split(id, &SNAPSHOTS_OWNER, bytes);
        for chunks in chunks.chunks(16) {
            self.store.write_chunks(chunks.to_vec()).await?;
        }
        Ok(blob)
    }
}

pub(crate) async fn save_whole_snapshot(
    store: &dyn Store,
    shard: Shard,
    position: Position,
    whole: Snapshot,
) -> Result<()> {
    Writer::new(store, shard, position, true).finish_with(whole).await
}

/// The checkpoint, and the snapshots that make up the state there.
pub(crate) async fn current(recorder: &Recorder, shard: Shard) -> Result<(Checkpoint, Vec<SnapshotRef>)> {
    // In this order, since a checkpoint is written after its snapshot.
    let checkpoint = recorder.store.checkpoint(shard).await?;
    Ok((checkpoint, snapshots_for(&recorder.store.snapshots(shard).await?, checkpoint.position).to_vec()))
}

pub(crate) async fn compact(recorder: &Recorder, shard: Shard) -> ! {
    LazyLock::force(&MERGED);
    let mut last = Instant::now();
    loop {
        tokio::time::sleep(LOOK_EVERY).await;
        // Snapshots have copies of payloads, which must leave the store of a quiet shard too.
        let is_old = recorder.expiry.retention().is_some_and(|retention| last.elapsed() >= retention.grace());
        if stored(|| compact_if_due(recorder, shard, is_old)).await {
            last = Instant::now();
        }
    }
}

/// A large snapshot is rewritten less often, so that the work stays in proportion to the changes.
fn is_due(parts: &[SnapshotRef]) -> bool {
    let bytes = |whole: bool| parts.iter().filter(|part| part.whole == whole).map(SnapshotRef::bytes).sum::<u64>();
    bytes(false) > bytes(true).max(4 * MIB as u64) || parts.len() as u64 > (100 + bytes(true) / 20_000).min(4000)
}

/// Gives whether it was.
async fn compact_if_due(recorder: &Recorder, shard: Shard, is_old: bool) -> Result<bool> {
    let (store, (checkpoint, parts)) = (&*recorder.store, current(recorder, shard).await?);
    if parts.is_empty() || !(is_old || is_due(&parts)) {
        return Ok(false);
    }
    let (previous, position) = (parts[0].position, parts[parts.len() - 1].position);
    if parts.len() > 1 {
        let (mut reader, mut writer) = (Reader::new(&recorder.bus, &parts), Writer::new(store, shard, position, true));
        while let Some(runs) = reader.next_runs().await? {
            writer.add(runs).await?;
        }
        let mut rest = reader.finish().await?;
        rest.broadcasts.retain(|at, _| *at + LOOK_BACK >= checkpoint.at);
        writer.finish_with(rest).await?;
        MERGED.inc();
    }

    // A scheduler may still be reading the previous one.
    let mut old = store.snapshots(shard).await?;
    old.retain(|snapshot| snapshot.position < previous);
    let chunks = old.iter().flat_map(SnapshotRef::blobs).flat_map(|blob| blob.chunks(&SNAPSHOTS_OWNER));
    store.delete_chunks(chunks.collect()).await?;
    store.delete_snapshots_before(shard, previous).await.map(|()| true)
}
