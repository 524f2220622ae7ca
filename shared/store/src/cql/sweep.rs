//! Holds, chores and deletions. Write timestamps decide between a deletion and a write, in whichever order they come.

use std::collections::BTreeSet;

use anyhow::Result;
use futures_util::{FutureExt as _, TryStreamExt as _};
use stepwell_model::query::Cursor;
use stepwell_model::{ChunkId, Digest, Name, Position, Run, Timestamp, codec};

use super::client::{REQUESTS_PER_CALL, concurrently};
use super::{CHUNK_REQUESTS, Cql, chunk_key, packed};
use crate::retention::{Chore, Hold, Queue, Stripe, Sweepable, Task, Upkeep, without_payload};

/// Few enough chores that a reader can pass over the tombstones of them all.
const MINUTE_MICROS: i64 = 60_000_000;

fn minute(at: Timestamp) -> i64 {
    at.0.div_euclid(MINUTE_MICROS)
}

async fn all(work: impl IntoIterator<Item = impl Future<Output = Result<()>> + Send>) -> Result<()> {
    concurrently(REQUESTS_PER_CALL, work).await.map(drop)
}

impl Cql {
    pub(super) async fn put_holds(&self, holds: Vec<(Hold, Position)>) -> Result<()> {
        let put = async |(Hold { organization, held, holder }, position)| {
            let values = (Name::as_str(&organization), *held.as_bytes(), *holder.as_bytes(), packed(position)?);
            self.client.write(&self.statements.put_hold, values).await
        };
        concurrently(REQUESTS_PER_CALL, holds.into_iter().map(|hold| put(hold).boxed())).await.map(drop)
    }

    pub(super) async fn release(&self, releases: Vec<(Hold, Option<Position>)>) -> Result<()> {
        let mut deletes = Vec::new();
        for (Hold { organization, held, holder }, position) in &releases {
            // The time of day is greater than any position, and a deletion wins a tie.
            let time = position.map(packed).transpose()?.map_or(Timestamp::now().0, |position| position - 1);
            let values = (time, organization.as_str(), *held.as_bytes(), *holder.as_bytes());
            deletes.push(self.client.write(&self.statements.delete_hold, values));
        }
        all(deletes).await
    }

    /// Their minutes come second, so that a reader never takes one for finished before its chores are there.
    pub(super) async fn put_chores(&self, tasks: Vec<(Queue, Timestamp, Task)>) -> Result<()> {
        let (mut puts, mut minutes) = (Vec::new(), BTreeSet::new());
        for chore in Chore::gather(tasks) {
            let (queue, minute) = (chore.queue as i64, minute(chore.at));
            let values = (queue, minute, chore.at.0, *chore.id.as_bytes(), codec::encode(&chore));
            puts.push(self.client.write(&self.statements.put_chore, values));
            minutes.insert((queue, minute));
        }
        all(puts).await?;
        all(Vec::from_iter(minutes.into_iter().map(|key| self.client.write(&self.statements.put_minute, key)))).await
    }

    async fn delete_payload(&self, run: &Run) -> Result<()> {
        let id = *run.id.0.as_bytes();
        let mut pieces = self.client.rows::<(i64, i64, Vec<u8>)>(&self.statements.all_pieces, (id,));
        while let Some((reach, first, facts)) = pieces.try_next().await? {
            if (first == 0 || reach == i64::from(run.length))
                && let Some(facts) = without_payload(&facts)?
            {
                self.client.write(&self.statements.put_piece, (id, reach, first, facts, reach + 1)).await?;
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

    async fn is_held(&self, (organization, held): &(Name, Digest)) -> Result<bool> {
        let key = (organization.as_str(), *held.as_bytes());
        Ok(self.client.row::<(Vec<u8>,)>(&self.statements.holder, key).await?.is_some())
    }
}

#[async_trait::async_trait]
impl Sweepable for Cql {
    async fn chores(&self, queue: Queue, until: Timestamp, limit: usize) -> Result<Vec<Chore>> {
        let (queue, began, mut chores) = (queue as i64, Timestamp::now(), Vec::new());
        let mut minutes = self.client.rows::<(i64,)>(&self.statements.minutes, (queue, minute(until)));
        while chores.len() < limit
            && let Some((this,)) = minutes.try_next().await?
        {
            let values = (queue, this, until.0, (limit - chores.len()) as i32);
            let mut rows = self.client.rows::<(Vec<u8>,)>(&self.statements.chores, values);
            while let Some((record,)) = rows.try_next().await? {
                chores.push(codec::decode(&record)?);
            }
            // By range, so that the tombstones merge into one.
            if chores.is_empty() && this < minute(until) {
                self.client.write(&self.statements.delete_minutes, (began.0, queue, this)).await?;
            }
        }
        Ok(chores)
    }

    async fn finish_chores(&self, chores: Vec<Chore>) -> Result<()> {
        let keys = chores.iter().map(|chore| (chore.queue as i64, minute(chore.at), chore.at.0, *chore.id.as_bytes()));
        all(Vec::from_iter(keys.map(|key| self.client.write(&self.statements.delete_chore, key)))).await
    }

    async fn keep_up(&self, Upkeep { holds, releases, tasks }: Upkeep) -> Result<()> {
        tokio::try_join!(self.put_holds(holds), self.put_chores(tasks))?;
        self.release(releases).await
    }

    async fn are_held(&self, things: Vec<(Name, Digest)>) -> Result<Vec<bool>> {
        concurrently(REQUESTS_PER_CALL, things.iter().map(|thing| self.is_held(thing))).await
    }

    async fn delete_payloads(&self, runs: Vec<Run>) -> Result<()> {
        all(Vec::from_iter(runs.iter().map(|run| self.delete_payload(run)))).await
    }

    async fn delete_runs(&self, runs: Vec<Run>) -> Result<()> {
        all(Vec::from_iter(runs.iter().map(|run| self.delete_run(run)))).await
    }

    async fn delete_dead_letters(&self, letters: Vec<(Name, Cursor)>) -> Result<()> {
        let keys = letters.iter().map(|(owner, letter)| (owner.as_str(), letter.at.0, *letter.id.0.as_bytes()));
        all(Vec::from_iter(keys.map(|key| self.client.write(&self.statements.delete_letter, key)))).await
    }

    async fn delete_cells(&self, cells: Vec<(Digest, Position)>) -> Result<()> {
        let mut deletes = Vec::new();
        for (id, position) in cells {
            deletes.push(self.client.write(&self.statements.delete_cell, (packed(position)?, *id.as_bytes())));
        }
        all(deletes).await
    }

    async fn delete_chunks_as_of(&self, chunks: Vec<(ChunkId, Timestamp)>) -> Result<()> {
        let deletes = chunks.iter().map(|(chunk, time)| {
            let (organization, digest, place) = chunk_key(chunk);
            self.client.write(&self.statements.delete_chunk_as_of, (time.0, organization, digest, place))
        });
        concurrently(CHUNK_REQUESTS, deletes).await.map(drop)
    }

    async fn prune(&self, stripe: &Stripe) -> Result<bool> {
        self.prune_stripe(stripe).await
    }
}
