//! Writes a backup into an empty store.

use std::sync::Arc;

use anyhow::{Context as _, ensure};
use stepwell_model::{Checkpoint, HistoryEvent, MIB, Run, codec};
use stepwell_store::{Batch, RunChange, Store};

use super::archive::{Entry, Reader};
use super::credentials::mark_credentials_unconfirmed;

const BATCH_BYTES: usize = 4 * MIB;

/// Imports the entries, and returns the number of runs. An interrupted import can be run again, because shard 0's
/// checkpoint is written last.
pub async fn import(store: &dyn Store, entries: Reader, original_stopped: bool) -> anyhow::Result<usize> {
    let empty = store.checkpoint(0).await? == Checkpoint::default();
    ensure!(empty, "the store is in use; restore into one that no service has been started on");
    let mut batch = Batch::default();
    let mut bytes = 0;
    let mut runs = 0;
    let mut shards = Vec::new();
    for entry in entries {
        match entry? {
            Entry::Run { id, events } => {
                let run = Run::of_history(id, &events).context("a run has no beginning")?;
                bytes += events.iter().map(HistoryEvent::weight).sum::<usize>();
                batch.runs.push(RunChange { run, events });
                runs += 1;
            }
            Entry::DeadLetter(letter) => {
                bytes += 512 + letter.body.inline_bytes();
                batch.dead_letters.push(letter);
            }
            Entry::Cell(kv_entry) => {
                bytes += codec::length(&kv_entry);
                batch.kv_entries.push(kv_entry);
            }
            Entry::Chunk { id: chunk, bytes } => store.write_chunks(vec![(chunk, bytes)]).await?,
            Entry::Shard { shard, checkpoint, snapshot } => shards.push((shard, checkpoint, snapshot)),
            Entry::End => {}
        }
        if bytes >= BATCH_BYTES {
            store.write(Arc::new(std::mem::take(&mut batch))).await?;
            bytes = 0;
        }
    }
    store.write(Arc::new(batch)).await?;

    for (shard, checkpoint, mut snapshot) in shards.into_iter().rev() {
        if !original_stopped {
            mark_credentials_unconfirmed(&mut snapshot);
        }
        stepwell_recorder::restore_shard(store, shard, checkpoint, snapshot, original_stopped).await?;
    }
    Ok(runs)
}
