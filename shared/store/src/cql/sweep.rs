//! References, cleanup tasks and deletions in CQL. Write timestamps decide whether a deletion or a write wins, so the
//! order in which they arrive does not matter.

use std::collections::BTreeSet;

use anyhow::Result;
use futures_util::{FutureExt as _, TryStreamExt as _};
use stepwell_model::{ChunkId, Cursor, Digest, Name, Position, Run, Timestamp, codec};

use super::client::{REQUESTS_PER_CALL, concurrently};
use super::{CHUNK_REQUESTS, Cql, chunk_key, packed};
use crate::retention::{
    CleanupBatch, CleanupTask, Queue, Reference, RetentionChanges, Stripe, Sweepable, without_payload,
};

/// A partition holds one minute of cleanup batches, which is few enough that a reader can skip all their tombstones.
const MINUTE_MICROS: i64 = 60_000_000;

fn minute(at: Timestamp) -> i64 {
    at.0.div_euclid(MINUTE_MICROS)
}

async fn run_all(work: impl IntoIterator<Item = impl Future<Output = Result<()>> + Send>) -> Result<()> {
    concurrently(REQUESTS_PER_CALL, work).await.map(drop)
}

impl Cql {
    pub(super) async fn put_references(&self, references: Vec<(Reference, Position)>) -> Result<()> {
        let put = async |(Reference { organization, held, holder }, position)| {
            let values = (Name::as_str(&organization), *held.as_bytes(), *holder.as_bytes(), packed(position)?);
            self.client.write(&self.statements.put_reference, values).await
        };
        concurrently(REQUESTS_PER_CALL, references.into_iter().map(|reference| put(reference).boxed())).await.map(drop)
    }

    pub(super) async fn release(&self, releases: Vec<(Reference, Option<Position>)>) -> Result<()> {
        let mut deletes = Vec::new();
        for (Reference { organization, held, holder }, position) in &releases {
            // The wall-clock time is greater than any packed position. A deletion wins a tie, so 1 is subtracted.
            let time = position.map(packed).transpose()?.map_or(Timestamp::now().0, |position| position - 1);
            let values = (time, organization.as_str(), *held.as_bytes(), *holder.as_bytes());
            deletes.push(self.client.write(&self.statements.delete_reference, values));
        }
        run_all(deletes).await
    }

    /// Writes the tasks and then the rows for their minutes. In this order, a reader never treats a minute as finished
    /// before its tasks are stored.
    pub(super) async fn put_cleanup_tasks(&self, tasks: Vec<(Queue, Timestamp, CleanupTask)>) -> Result<()> {
        let mut puts = Vec::new();
        let mut minutes = BTreeSet::new();
        for batch in CleanupBatch::group_tasks(tasks) {
            let queue = batch.queue as i64;
            let minute = minute(batch.at);
            let values = (queue, minute, batch.at.0, *batch.id.as_bytes(), codec::encode(&batch));
            puts.push(self.client.write(&self.statements.put_cleanup_batch, values));
            minutes.insert((queue, minute));
        }
        run_all(puts).await?;
        run_all(Vec::from_iter(minutes.into_iter().map(|key| self.client.write(&self.statements.put_minute, key))))
            .await
    }

    async fn delete_payload(&self, run: &Run) -> Result<()> {
        let id = *run.id.0.as_bytes();
        let mut pieces = self.client.rows::<(i64, i64, Vec<u8>)>(&self.statements.all_pieces, (id,));
        while let Some((reach, first, events)) = pieces.try_next().await? {
            if (first == 0 || reach == i64::from(run.length))
                && let Some(events) = without_payload(&events)?
            {
                self.client.write(&self.statements.put_piece, (id, reach, first, events, reach + 1)).await?;
            }
        }
        Ok(())
    }

    async fn delete_run(&self, run: &Run) -> Result<()> {
        let id = *run.id.0.as_bytes();
        if let Some(workflow_id) = &run.workflow_id {
            let key = (run.organization.as_str(), workflow_id, run.started_at.0, id);
            self.client.write(&self.statements.delete_workflow_id, key).await?;
        }
        self.client.write(&self.statements.delete_run, (id,)).await
    }

    async fn is_referenced(&self, (organization, held): &(Name, Digest)) -> Result<bool> {
        let key = (organization.as_str(), *held.as_bytes());
        Ok(self.client.row::<(Vec<u8>,)>(&self.statements.holder, key).await?.is_some())
    }
}

#[async_trait::async_trait]
impl Sweepable for Cql {
    async fn cleanup_batches(&self, queue: Queue, until: Timestamp, limit: usize) -> Result<Vec<CleanupBatch>> {
        let queue = queue as i64;
        let started_at = Timestamp::now();
        let mut cleanup_batches = Vec::new();
        let mut minutes = self.client.rows::<(i64,)>(&self.statements.minutes, (queue, minute(until)));
        while cleanup_batches.len() < limit
            && let Some((current_minute,)) = minutes.try_next().await?
        {
            let values = (queue, current_minute, until.0, (limit - cleanup_batches.len()) as i32);
            let mut rows = self.client.rows::<(Vec<u8>,)>(&self.statements.cleanup_batches, values);
            while let Some((record,)) = rows.try_next().await? {
                cleanup_batches.push(codec::decode(&record)?);
            }
            // The minutes are deleted as a range, so that their tombstones merge into one.
            if cleanup_batches.is_empty() && current_minute < minute(until) {
                self.client.write(&self.statements.delete_minutes, (started_at.0, queue, current_minute)).await?;
            }
        }
        Ok(cleanup_batches)
    }

    async fn finish_cleanup_batches(&self, cleanup_batches: Vec<CleanupBatch>) -> Result<()> {
        let keys = cleanup_batches
            .iter()
            .map(|batch| (batch.queue as i64, minute(batch.at), batch.at.0, *batch.id.as_bytes()));
        run_all(Vec::from_iter(keys.map(|key| self.client.write(&self.statements.delete_cleanup_batch, key)))).await
    }

    async fn apply_retention_changes(
        &self,
        RetentionChanges { references, releases, tasks }: RetentionChanges,
    ) -> Result<()> {
        tokio::try_join!(self.put_references(references), self.put_cleanup_tasks(tasks))?;
        self.release(releases).await
    }

    async fn are_referenced(&self, targets: Vec<(Name, Digest)>) -> Result<Vec<bool>> {
        concurrently(REQUESTS_PER_CALL, targets.iter().map(|target| self.is_referenced(target))).await
    }

    async fn delete_payloads(&self, runs: Vec<Run>) -> Result<()> {
        run_all(Vec::from_iter(runs.iter().map(|run| self.delete_payload(run)))).await
    }

    async fn delete_runs(&self, runs: Vec<Run>) -> Result<()> {
        run_all(Vec::from_iter(runs.iter().map(|run| self.delete_run(run)))).await
    }

    async fn delete_dead_letters(&self, letters: Vec<(Name, Cursor)>) -> Result<()> {
        let keys = letters.iter().map(|(owner, letter)| (owner.as_str(), letter.at.0, *letter.id.0.as_bytes()));
        run_all(Vec::from_iter(keys.map(|key| self.client.write(&self.statements.delete_letter, key)))).await
    }

    async fn delete_kv_entries(&self, kv_entries: Vec<(Digest, Position)>) -> Result<()> {
        let mut deletes = Vec::new();
        for (id, position) in kv_entries {
            deletes.push(self.client.write(&self.statements.delete_kv_entry, (packed(position)?, *id.as_bytes())));
        }
        run_all(deletes).await
    }

    async fn delete_chunks_as_of(&self, chunks: Vec<(ChunkId, Timestamp)>) -> Result<()> {
        let deletes = chunks.iter().map(|(chunk, time)| {
            let (organization, digest, index) = chunk_key(chunk);
            self.client.write(&self.statements.delete_chunk_as_of, (time.0, organization, digest, index))
        });
        concurrently(CHUNK_REQUESTS, deletes).await.map(drop)
    }

    async fn prune(&self, stripe: &Stripe) -> Result<bool> {
        self.prune_stripe(stripe).await
    }
}
