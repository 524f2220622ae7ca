//! A batch is written in rounds, as there are no transactions: all else, the runs' records, releases, the checkpoint.

use std::collections::HashMap;
use std::ops::Range;

use anyhow::Result;
use futures_util::FutureExt as _;
use stepwell_model::query::Cursor;
use stepwell_model::{Fact, Run, Timestamp, codec};

use super::client::{REQUESTS_PER_CALL, concurrently};
use super::lists::{List, bucket};
use super::{Cql, packed};
use crate::{Batch, Upkeep};

type Piece<'a> = (Range<u32>, &'a [Fact]);

impl Cql {
    pub(super) async fn write_batch(&self, batch: &Batch) -> Result<()> {
        let (client, statements) = (&self.client, &self.statements);
        let (mut before, mut records) = (Vec::new(), Vec::new());
        let Upkeep { holds, releases, tasks } = Upkeep::of_batch(batch);
        before.extend([self.put_holds(holds).boxed(), self.put_chores(tasks).boxed()]);
        for ((list, bucket), entries) in list_entries(batch) {
            before.push(self.append(list, bucket, entries).boxed());
        }
        for change in &batch.runs {
            let run = &change.run;
            let (id, at) = (*run.id.0.as_bytes(), run.started_at);
            if let Some(workflow_id) = run.workflow_id.as_deref().filter(|_| change.is_first()) {
                before.push(
                    client
                        .write(&statements.put_workflow_id, (run.organization.as_str(), workflow_id, at.0, id))
                        .boxed(),
                );
            }
            records.push(self.write_run(run, change.pieces().collect()));
        }
        for cell in &batch.cells {
            // To the database, 0 is for ever.
            let life = cell.expires.map_or(0, |at| at.since(Timestamp::now()).as_secs() as i32 + 60);
            let values = (*cell.id.as_bytes(), codec::encode(cell), packed(cell.position)?, life);
            before.push(client.write(&statements.put_cell, values).boxed());
        }
        for letter in &batch.dead_letters {
            let values = (letter.organization.as_str(), letter.at.0, *letter.id.0.as_bytes(), codec::encode(letter));
            before.push(client.write(&statements.put_letter, values).boxed());
        }
        concurrently(REQUESTS_PER_CALL, before).await?;
        concurrently(REQUESTS_PER_CALL, records).await?;
        self.release(releases).await?;
        let checkpoint = (i64::from(batch.shard), codec::encode(&batch.checkpoint), packed(batch.checkpoint.position)?);
        client.write(&statements.put_checkpoint, checkpoint).await
    }

    /// Piece by piece, so that a write that is cut short leaves no gap. The record goes with the last.
    async fn write_run(&self, run: &Run, mut pieces: Vec<Piece<'_>>) -> Result<()> {
        let id = *run.id.0.as_bytes();
        let columns = |(places, facts): Piece| (i64::from(places.end), i64::from(places.start), codec::encode(facts));
        let last = pieces.pop().unwrap_or((run.length..run.length, &[]));
        for piece in pieces {
            let (reach, first, facts) = columns(piece);
            self.client.write(&self.statements.put_piece, (id, reach, first, facts, reach)).await?;
        }
        let (reach, first, facts) = columns(last);
        self.client.write(&self.statements.put_run, (id, reach, first, facts, codec::encode(run), reach)).await
    }
}

/// By list and bucket.
fn list_entries(batch: &Batch) -> HashMap<(List, i64), Vec<Cursor>> {
    let mut entries = HashMap::<_, Vec<_>>::new();
    let mut add = |list, entry: Cursor| entries.entry((list, bucket(entry.at))).or_default().push(entry);
    for change in &batch.runs {
        let run = &change.run;
        if change.is_first() {
            add(List::all_runs(&run.organization), run.cursor());
            add(List::of_workflow(&run.organization, &run.workflow), run.cursor());
            run.terms().parent.inspect(|parent| add(List::of_parent(&run.organization, *parent), run.cursor()));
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
