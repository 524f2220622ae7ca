//! Keeping a shard's snapshots few, so that the time to load it follows its open runs and not its history.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use stepwell_bus::records;
use stepwell_model::{
    BlobRef, Checkpoint, Digest, LOOK_BACK, MIB, Position, RunId, SNAPSHOTS_OWNER, Shard, Snapshot, SnapshotRef, codec,
    snapshots_for,
};
use stepwell_store::{Batch, RunChange, Store, Upkeep};
use tokio::time::Instant;

use crate::{Recorder, stored};

const LOOK_EVERY: Duration = Duration::from_secs(5);

static MERGED: LazyLock<prometheus::IntCounter> =
    LazyLock::new(|| stepwell_telemetry::counter("snapshots_total", "Whole snapshots of a shard that were written"));

/// `bytes` is an encoded [`Snapshot`].
pub async fn save_snapshot(
    store: &dyn Store,
    shard: Shard,
    position: Position,
    whole: bool,
    bytes: &bytes::Bytes,
) -> anyhow::Result<()> {
    // The same for each try, so that those which fail leave nothing behind, and shared with no other snapshot.
    let id = Digest::of(&[&codec::encode(&(shard, position, whole)), bytes]);
    let (blob, chunks) = BlobRef::split(id, &SNAPSHOTS_OWNER, bytes);
    for chunks in chunks.chunks(16) {
        store.write_chunks(chunks.to_vec()).await?;
    }
    store.add_snapshot(shard, SnapshotRef { position, whole, blob }).await
}

/// The checkpoint, and the snapshots that make up the state there.
pub(crate) async fn current(recorder: &Recorder, shard: Shard) -> anyhow::Result<(Checkpoint, Vec<SnapshotRef>)> {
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
    let bytes = |whole: bool| parts.iter().filter(|part| part.whole == whole).map(|part| part.blob.bytes).sum::<u64>();
    bytes(false) > bytes(true).max(4 * MIB as u64) || parts.len() as u64 > (100 + bytes(true) / 20_000).min(4000)
}

/// Gives whether it was.
async fn compact_if_due(recorder: &Recorder, shard: Shard, is_old: bool) -> anyhow::Result<bool> {
    let (store, (checkpoint, parts)) = (&*recorder.store, current(recorder, shard).await?);
    if parts.is_empty() || !(is_old || is_due(&parts)) {
        return Ok(false);
    }
    let (previous, position) = (parts[0].position, parts[parts.len() - 1].position);
    if parts.len() > 1 {
        let mut whole = records::snapshot(&recorder.bus, parts).await?;
        whole.broadcasts.retain(|at, _| *at + LOOK_BACK >= checkpoint.at);
        let bytes = stepwell_ambient::blocking(move || codec::encode(&whole)).await?;
        save_snapshot(store, shard, position, true, &bytes).await?;
        MERGED.inc();
    }

    // A scheduler may still be reading the previous one.
    let old = store.snapshots(shard).await?.into_iter().filter(|snapshot| snapshot.position < previous);
    store.delete_chunks(old.flat_map(|snapshot| snapshot.blob.chunks(&SNAPSHOTS_OWNER)).collect()).await?;
    store.delete_snapshots_before(shard, previous).await.map(|()| true)
}

/// A write that was cut short is normally made again from the journal. With the journal lost, whatever of it reached the
/// store is taken as it is, and the checkpoint moves past it. Gives whether there was one.
pub(crate) async fn adopt_unfinished_write(
    recorder: &Recorder,
    shard: Shard,
    checkpoint: Checkpoint,
) -> anyhow::Result<bool> {
    let store = &*recorder.store;
    let mut parts = store.snapshots(shard).await?;
    parts.retain(|part| part.position > checkpoint.position);
    let Some(position) = parts.last().map(|part| part.position.next()) else { return Ok(false) };
    let (mut named, mut upkeep) = (Vec::<RunId>::new(), Upkeep::default());
    for part in parts {
        let changes: Snapshot = codec::decode(&records::snapshot_part(&recorder.bus, part).await?)?;
        upkeep.adopt(&changes, part.position, checkpoint.at);
        named.extend(changes.open_runs.keys().chain(&changes.closed_runs));
    }
    named.sort();
    named.dedup();
    let (mut truth, mut runs) = (Snapshot::default(), Vec::new());
    for (id, run) in named.iter().zip(store.runs(named.clone()).await?) {
        let Some(mut run) = run else {
            truth.closed_runs.push(*id);
            continue;
        };
        // Facts are written before their run's record. Left there, they would mix with those of the next generation.
        let mut facts = Vec::new();
        while let page @ [_, ..] = &store.history(*id, run.length).await?[..] {
            page.iter().for_each(|fact| run.apply(fact));
            facts.extend_from_slice(page);
        }
        truth.note_run(&run);
        runs.extend((!facts.is_empty()).then_some(RunChange { run, facts }));
    }
    save_snapshot(store, shard, position, false, &codec::encode(&truth)).await?;
    store
        .write(Arc::new(Batch {
            shard,
            checkpoint: Checkpoint { position, ..checkpoint },
            upkeep,
            runs,
            ..Batch::default()
        }))
        .await?;
    Ok(true)
}
