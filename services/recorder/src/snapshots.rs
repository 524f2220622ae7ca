//! Stores a shard's snapshots and compacts them, so that the time to load a shard depends on its open runs and not on
//! the length of its history.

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

use crate::{Recorder, retry_store};

const CHECK_INTERVAL: Duration = Duration::from_secs(5);
/// The number of runs in one page of a snapshot, which comes to about two megabytes.
const PAGE_RUNS: usize = 8192;

static MERGED: LazyLock<prometheus::IntCounter> =
    LazyLock::new(|| stepwell_telemetry::counter("snapshots_total", "Whole snapshots of a shard that were written"));

/// Writes one snapshot to the store. Readers see the snapshot only once it is finished.
pub(crate) struct Writer<'a> {
    store: &'a dyn Store,
    /// The shard, the position, and whether the snapshot is whole.
    key: (Shard, Position, bool),
    pages: Vec<BlobRef>,
    /// The runs collected for the next page.
    runs: OpenRuns,
}

impl<'a> Writer<'a> {
    pub fn new(store: &'a dyn Store, shard: Shard, position: Position, whole: bool) -> Self {
        Self { store, key: (shard, position, whole), pages: Vec::new(), runs: OpenRuns::new() }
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

    /// Writes `bytes`, an encoded [`Snapshot`], and makes the snapshot visible.
    pub async fn finish(self, bytes: &bytes::Bytes) -> Result<()> {
        let blob = self.write(bytes).await?;
        let (shard, position, whole) = self.key;
        self.store.add_snapshot(shard, SnapshotRef { position, whole, blob, pages: self.pages }).await
    }

    async fn write(&self, bytes: &bytes::Bytes) -> Result<BlobRef> {
        // The id is the same for each attempt, so that failed attempts leave nothing behind. No other snapshot shares
        // it.
        let id = Digest::of(&[&codec::encode(&self.key), bytes]);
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

/// Returns the checkpoint, and the snapshots that make up the state at that checkpoint.
pub(crate) async fn current(recorder: &Recorder, shard: Shard) -> Result<(Checkpoint, Vec<SnapshotRef>)> {
    // The checkpoint is read first, because it is written after its snapshot.
    let checkpoint = recorder.store.checkpoint(shard).await?;
    Ok((checkpoint, snapshots_for(&recorder.store.snapshots(shard).await?, checkpoint.position).to_vec()))
}

pub(crate) async fn compact(recorder: &Recorder, shard: Shard) -> ! {
    LazyLock::force(&MERGED);
    let mut last_compacted = Instant::now();
    loop {
        tokio::time::sleep(CHECK_INTERVAL).await;
        // Snapshots hold copies of payloads, which must be deleted on time even if the shard is idle.
        let is_old = recorder.expiry.retention().is_some_and(|retention| last_compacted.elapsed() >= retention.grace());
        if retry_store(|| compact_if_due(recorder, shard, is_old)).await {
            last_compacted = Instant::now();
        }
    }
}

/// Returns whether compaction is due. A large snapshot is rewritten less often, so that the work stays in proportion to
/// the changes.
fn is_due(parts: &[SnapshotRef]) -> bool {
    let bytes = |whole: bool| parts.iter().filter(|part| part.whole == whole).map(SnapshotRef::bytes).sum::<u64>();
    bytes(false) > bytes(true).max(4 * MIB as u64) || parts.len() as u64 > (100 + bytes(true) / 20_000).min(4000)
}

/// Merges the shard's snapshots and deletes outdated snapshots if that is due. Returns whether it was due.
async fn compact_if_due(recorder: &Recorder, shard: Shard, is_old: bool) -> Result<bool> {
    let store = &*recorder.store;
    let (checkpoint, parts) = current(recorder, shard).await?;
    if parts.is_empty() || !(is_old || is_due(&parts)) {
        return Ok(false);
    }
    let previous = parts[0].position;
    let position = parts[parts.len() - 1].position;
    if parts.len() > 1 {
        let mut reader = Reader::new(&recorder.bus, &parts);
        let mut writer = Writer::new(store, shard, position, true);
        while let Some(runs) = reader.next_runs().await? {
            writer.add(runs).await?;
        }
        let mut rest = reader.finish().await?;
        rest.broadcasts.retain(|at, _| *at + LOOK_BACK >= checkpoint.at);
        writer.finish_with(rest).await?;
        MERGED.inc();
    }

    // The previous whole snapshot stays, because a scheduler may still be reading it.
    let mut old = store.snapshots(shard).await?;
    old.retain(|snapshot| snapshot.position < previous);
    let chunks = old.iter().flat_map(SnapshotRef::blobs).flat_map(|blob| blob.chunks(&SNAPSHOTS_OWNER));
    store.delete_chunks(chunks.collect()).await?;
    store.delete_snapshots_before(shard, previous).await?;
    Ok(true)
}
