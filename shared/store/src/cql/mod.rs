//! The store of a cluster: ScyllaDB, through the subset of CQL that Cassandra also supports.

mod address;
mod client;
mod diagnose;
mod lists;
mod prune;
mod retry;
mod schema;
mod search;
mod statements;
mod sweep;
mod write;

#[cfg(test)]
mod tests;

use std::sync::Arc;

use anyhow::{Result, ensure};
use bytes::Bytes;
use futures_util::{StreamExt as _, TryStreamExt as _};
use stepwell_model::messages::{Finding, Listing};
use stepwell_model::{
    Checkpoint, ChunkId, Cursor, DeadLetter, Digest, HistoryEvent, KvEntry, Page, Position, Run, RunFilter, RunId,
    Shard, SnapshotRef, Timestamp, codec,
};

pub use self::address::Address;
use self::client::{Client, REQUESTS_PER_CALL, concurrently};
use self::lists::OpenStripes;
pub use self::schema::migrate;
use self::statements::Statements;
use crate::history::HistoryPage;
use crate::{Batch, RetentionChanges, Store};

/// The number of concurrent requests for chunks. It is low because each chunk is half a megabyte.
const CHUNK_REQUESTS: usize = 8;

pub struct Cql {
    client: Client,
    statements: Statements,
    open_stripes: OpenStripes,
}

impl Cql {
    pub async fn open(address: &Address) -> Result<Self> {
        retry::retry_transient_failures(|| async {
            let client = Client::connect(address).await?;
            schema::check(&client).await?;
            Ok(Self { statements: Statements::prepare(&client).await?, client, open_stripes: OpenStripes::default() })
        })
        .await
    }

    async fn run(&self, id: RunId) -> Result<Option<Run>> {
        self.client.record(&self.statements.run, (*id.0.as_bytes(),)).await
    }
}

/// Packs a position into one number that sorts in the same order as positions do.
fn packed(Position { generation, sequence }: Position) -> Result<i64> {
    ensure!(generation < 1 << 23 && sequence < 1 << 40, "the position {generation}.{sequence} is too large to store");
    Ok(i64::from(generation) << 40 | sequence as i64)
}

fn cursor((at, id): (i64, Vec<u8>)) -> Result<Cursor> {
    Ok(Cursor { at: Timestamp(at), id: RunId::from_bytes(id.as_slice().try_into()?) })
}

fn chunk_key(chunk: &ChunkId) -> (&str, [u8; 16], i64) {
    (&chunk.organization, *chunk.blob.as_bytes(), chunk.index.into())
}

#[async_trait::async_trait]
impl Store for Cql {
    async fn checkpoint(&self, shard: Shard) -> Result<Checkpoint> {
        Ok(self.client.record(&self.statements.checkpoint, (i64::from(shard),)).await?.unwrap_or_default())
    }

    async fn write(&self, batch: Arc<Batch>) -> Result<()> {
        self.write_batch(&batch).await
    }

    async fn runs(&self, ids: Vec<RunId>) -> Result<Vec<Option<Run>>> {
        concurrently(REQUESTS_PER_CALL, ids.into_iter().map(|id| self.run(id))).await
    }

    async fn history(&self, run: RunId, from: u32) -> Result<Vec<HistoryEvent>> {
        let mut pieces =
            self.client.rows::<(i64, Vec<u8>)>(&self.statements.pieces, (*run.0.as_bytes(), i64::from(from)));
        let mut page = HistoryPage::new(run, from);
        while !page.is_full()
            && let Some((first, events)) = pieces.try_next().await?
        {
            page.add(first.try_into()?, &events)?;
        }
        page.finish()
    }

    async fn kv_entries(&self, ids: Vec<Digest>) -> Result<Vec<Option<KvEntry>>> {
        let kv_entry = |id: Digest| self.client.record(&self.statements.kv_entry, (*id.as_bytes(),));
        concurrently(REQUESTS_PER_CALL, ids.into_iter().map(kv_entry)).await
    }

    async fn list_kv_entries(&self, after: Option<Digest>, limit: usize) -> Result<Vec<KvEntry>> {
        let rows = match after {
            None => self.client.rows::<(Vec<u8>,)>(&self.statements.first_kv_entries, (limit as i32,)),
            Some(id) => self.client.rows(&self.statements.next_kv_entries, (*id.as_bytes(), limit as i32)),
        };
        rows.map(|row| Ok(codec::decode::<KvEntry>(&row?.0)?)).try_collect().await
    }

    async fn list_runs(&self, listing: Listing, filter: RunFilter) -> Result<Page<Run>> {
        self.search_runs(&listing, &filter).await
    }

    async fn list_dead_letters(&self, listing: Listing) -> Result<Page<DeadLetter>> {
        self.search_dead_letters(&listing).await
    }

    async fn write_chunks(&self, chunks: Vec<(ChunkId, Bytes)>) -> Result<()> {
        let now = Timestamp::now();
        self.put_cleanup_tasks(RetentionChanges::of_chunks(&chunks, now).tasks).await?;
        let writes = chunks.iter().map(|(chunk, bytes)| {
            let (organization, digest, index) = chunk_key(chunk);
            self.client.write(&self.statements.put_chunk, (organization, digest, index, bytes, now.0))
        });
        concurrently(CHUNK_REQUESTS, writes).await.map(drop)
    }

    async fn chunk(&self, chunk: ChunkId) -> Result<Option<Bytes>> {
        Ok(self.client.row(&self.statements.chunk, chunk_key(&chunk)).await?.map(|(bytes,)| bytes))
    }

    async fn delete_chunks(&self, chunks: Vec<ChunkId>) -> Result<()> {
        let deletes = chunks.iter().map(|chunk| self.client.write(&self.statements.delete_chunk, chunk_key(chunk)));
        concurrently(REQUESTS_PER_CALL, deletes).await.map(drop)
    }

    async fn add_snapshot(&self, shard: Shard, snapshot: SnapshotRef) -> Result<()> {
        let values = (i64::from(shard), packed(snapshot.position)?, snapshot.whole, codec::encode(&snapshot));
        self.client.write(&self.statements.put_snapshot, values).await
    }

    async fn snapshots(&self, shard: Shard) -> Result<Vec<SnapshotRef>> {
        let rows = self.client.rows::<(Vec<u8>,)>(&self.statements.snapshots, (i64::from(shard),));
        rows.map(|row| Ok(codec::decode::<SnapshotRef>(&row?.0)?)).try_collect().await
    }

    async fn delete_snapshots_before(&self, shard: Shard, position: Position) -> Result<()> {
        self.client.write(&self.statements.delete_snapshots, (i64::from(shard), packed(position)?)).await
    }

    async fn diagnose(&self) -> Result<Vec<Finding>> {
        diagnose::findings(&self.client).await
    }
}
