//! Writes a batch. CQL has no transactions, so the order matters: first everything that the runs' records depend on,
//! then those records, then the releases of references, and last the checkpoint.

use std::collections::HashMap;
use std::ops::Range;

use anyhow::Result;
use futures_util::FutureExt as _;
use stepwell_model::{Cursor, HistoryEvent, Run, Timestamp, codec};

use super::client::{REQUESTS_PER_CALL, concurrently};
use super::lists::{List, bucket};
use super::{Cql, packed};
use crate::{Batch, RetentionChanges};

type Piece<'a> = (Range<u32>, &'a [HistoryEvent]);

impl Cql {
    pub(super) async fn write_batch(&self, batch: &Batch) -> Result<()> {
        let Self { client, statements, .. } = self;
        let mut prerequisites = Vec::new();
        let mut records = Vec::new();
        let RetentionChanges { references, releases, tasks } = RetentionChanges::of_batch(batch);
        prerequisites.extend([self.put_references(references).boxed(), self.put_cleanup_tasks(tasks).boxed()]);
        for ((list, bucket), entries) in list_entries(batch) {
            prerequisites.push(self.append(list, bucket, entries).boxed());
        }
        for change in &batch.runs {
            let run = &change.run;
            if change.is_first()
                && let Some(workflow_id) = run.workflow_id.as_deref()
            {
                let values = (run.organization.as_str(), workflow_id, run.started_at.0, *run.id.0.as_bytes());
                prerequisites.push(client.write(&statements.put_workflow_id, values).boxed());
            }
            records.push(self.write_run(run, change.pieces().collect()));
        }
        for kv_entry in &batch.kv_entries {
            // A time to live of 0 means that the row never expires.
            let ttl_seconds = kv_entry.expires.map_or(0, |at| at.since(Timestamp::now()).as_secs() as i32 + 60);
            let values = (*kv_entry.id.as_bytes(), codec::encode(kv_entry), packed(kv_entry.position)?, ttl_seconds);
            prerequisites.push(client.write(&statements.put_kv_entry, values).boxed());
        }
        for letter in &batch.dead_letters {
            let values = (letter.organization.as_str(), letter.at.0, *letter.id.0.as_bytes(), codec::encode(letter));
            prerequisites.push(client.write(&statements.put_letter, values).boxed());
        }
        concurrently(REQUESTS_PER_CALL, prerequisites).await?;
        concurrently(REQUESTS_PER_CALL, records).await?;
        self.release(releases).await?;
        let checkpoint = (i64::from(batch.shard), codec::encode(&batch.checkpoint), packed(batch.checkpoint.position)?);
        client.write(&statements.put_checkpoint, checkpoint).await
    }

    /// Writes a run's history one piece at a time, so that an interrupted write leaves no gap. The run's record is
    /// written with the last piece.
    async fn write_run(&self, run: &Run, mut pieces: Vec<Piece<'_>>) -> Result<()> {
        let id = *run.id.0.as_bytes();
        let columns =
            |(indexes, events): Piece| (i64::from(indexes.end), i64::from(indexes.start), codec::encode(events));
        let last = pieces.pop().unwrap_or((run.length..run.length, &[]));
        for piece in pieces {
            let (reach, first, events) = columns(piece);
            self.client.write(&self.statements.put_piece, (id, reach, first, events, reach)).await?;
        }
        let (reach, first, events) = columns(last);
        self.client.write(&self.statements.put_run, (id, reach, first, events, codec::encode(run), reach)).await
    }
}

/// Returns the list entries that the batch adds, grouped by list and bucket.
fn list_entries(batch: &Batch) -> HashMap<(List, i64), Vec<Cursor>> {
    let mut entries = HashMap::<_, Vec<_>>::new();
    let mut add = |list, entry: Cursor| entries.entry((list, bucket(entry.at))).or_default().push(entry);
    for change in &batch.runs {
        let run = &change.run;
        if change.is_first() {
            add(List::all_runs(&run.organization), run.cursor());
            add(List::of_workflow(&run.organization, &run.workflow), run.cursor());
            if let Some(parent) = run.parameters().parent {
                add(List::of_parent(&run.organization, parent), run.cursor());
            }
        }
        if run.has_unknown_effects() {
            add(List::with_unknown_effects(&run.organization), run.cursor());
        }
        if let Some(list) = List::of_group(&run.organization, run.status().group()) {
            add(list, run.cursor());
        }
    }
    for letter in &batch.dead_letters {
        add(List::dead_letters(&letter.organization), letter.cursor());
    }
    entries
}
