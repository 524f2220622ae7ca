//! The database that stores runs, histories and other records. Of the services, only the recorder uses it.

mod cql;
mod history;
mod retention;
mod sqlite;

#[cfg(test)]
mod conformance;
#[cfg(test)]
mod samples;

use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use stepwell_model::messages::{Finding, Listing};
use stepwell_model::{
    Checkpoint, ChunkId, DeadLetter, Digest, HistoryEvent, KvEntry, Page, Position, Run, RunFilter, RunId, Shard,
    SnapshotRef,
};

pub use crate::retention::{RetentionChanges, Swept, sweep};

/// A database of records: SQLite on a single machine, or ScyllaDB in a cluster.
///
/// Every write is durable before it returns. A write may be repeated, or arrive late from a recorder that was frozen,
/// without harm: a run's record never gets shorter, and a checkpoint never moves back.
#[async_trait::async_trait]
pub trait Store: retention::Sweepable {
    /// Returns how far the shard's journal has been recorded.
    async fn checkpoint(&self, shard: Shard) -> Result<Checkpoint>;

    /// Writes a batch. A run's record must not change until everything else about that run is durable, and the
    /// checkpoint must not change until the rest of the batch is durable.
    async fn write(&self, batch: Arc<Batch>) -> Result<()>;

    async fn runs(&self, ids: Vec<RunId>) -> Result<Vec<Option<Run>>>;

    /// Returns about one [`stepwell_model::page`] of history events from the index `from`, or no events at the end.
    async fn history(&self, run: RunId, from: u32) -> Result<Vec<HistoryEvent>>;

    /// Returns the key-value entries with these ids. An entry that has expired may be left out.
    async fn kv_entries(&self, ids: Vec<Digest>) -> Result<Vec<Option<KvEntry>>>;

    /// Returns up to `limit` key-value entries, in an order that the store chooses.
    async fn list_kv_entries(&self, after: Option<Digest>, limit: usize) -> Result<Vec<KvEntry>>;

    /// Returns up to `listing.limit` runs, newest first. Open runs need no index, because the scheduler lists them.
    async fn list_runs(&self, listing: Listing, filter: RunFilter) -> Result<Page<Run>>;

    async fn list_dead_letters(&self, listing: Listing) -> Result<Page<DeadLetter>>;

    async fn write_chunks(&self, chunks: Vec<(ChunkId, Bytes)>) -> Result<()>;

    async fn chunk(&self, chunk: ChunkId) -> Result<Option<Bytes>>;

    /// Deletes chunks that will never be written again.
    async fn delete_chunks(&self, chunks: Vec<ChunkId>) -> Result<()>;

    /// Adds a snapshot, replacing any snapshot with the same `position` and `whole`.
    async fn add_snapshot(&self, shard: Shard, snapshot: SnapshotRef) -> Result<()>;

    /// Returns the shard's snapshots in order of position. At the same position, the whole snapshot comes last. A shard
    /// has a few thousand snapshots at most.
    async fn snapshots(&self, shard: Shard) -> Result<Vec<SnapshotRef>>;

    async fn delete_snapshots_before(&self, shard: Shard, position: Position) -> Result<()>;

    /// Checks whether the database is configured not to lose the writes that it has acknowledged.
    async fn diagnose(&self) -> Result<Vec<Finding>>;
}

/// The changes to the store that result from a range of journal records.
#[derive(Default)]
pub struct Batch {
    pub shard: Shard,
    pub checkpoint: Checkpoint,
    pub runs: Vec<RunChange>,
    pub dead_letters: Vec<DeadLetter>,
    pub kv_entries: Vec<KvEntry>,
    /// The references and cleanup tasks that cannot be derived from the other fields.
    pub retention_changes: RetentionChanges,
}

pub struct RunChange {
    /// The run's record, with the new history events applied.
    pub run: Run,
    /// The new events, which are the end of the run's history.
    pub events: Vec<HistoryEvent>,
}

impl RunChange {
    /// Returns whether the change includes the first event of the run's history.
    fn is_first(&self) -> bool {
        self.events.len() == self.run.length as usize
    }
}

/// Opens the store, and waits if the database is not up yet. If the URL, credentials or schema are wrong, it fails with
/// a message that says what to fix.
pub async fn open(url: &str) -> Result<Arc<dyn Store>> {
    Ok(match url.parse()? {
        Location::Sqlite(path) => Arc::new(sqlite::Sqlite::open(path).await?),
        Location::Cql(address) => Arc::new(cql::Cql::open(&address).await?),
    })
}

/// Updates the schema and returns its version before and after. It waits and fails as [`open`] does.
pub async fn migrate(url: &str) -> Result<(u32, u32)> {
    match url.parse()? {
        Location::Sqlite(path) => sqlite::migrate(path).await,
        Location::Cql(address) => cql::migrate(&address).await,
    }
}

enum Location {
    Sqlite(PathBuf),
    Cql(cql::Address),
}

impl FromStr for Location {
    type Err = anyhow::Error;

    fn from_str(url: &str) -> Result<Self> {
        match url.split_once("://") {
            Some(("sqlite", path)) if !path.is_empty() => Ok(Self::Sqlite(path.into())),
            Some(("scylla", _)) => Ok(Self::Cql(url.parse()?)),
            _ => anyhow::bail!("the store URL must be like sqlite://PATH or scylla://host:port/keyspace"),
        }
    }
}
