//! Where records are kept. Only the recorder uses it.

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
use stepwell_model::query::{Finding, Listing, Page, RunFilter};
use stepwell_model::{Cell, Checkpoint, ChunkId, DeadLetter, Digest, Fact, Position, Run, RunId, Shard, SnapshotRef};

pub use crate::retention::{Swept, Upkeep, sweep};

/// Every write is durable before it returns. It may be repeated, or come late from a recorder that was frozen, without
/// harm: a run's record never gets shorter, and a checkpoint never goes back.
#[async_trait::async_trait]
pub trait Store: retention::Sweepable {
    async fn checkpoint(&self, shard: Shard) -> Result<Checkpoint>;

    /// A run's record must not change before all else about that run is durable, nor the checkpoint before the rest.
    async fn write(&self, batch: Arc<Batch>) -> Result<()>;

    async fn runs(&self, ids: Vec<RunId>) -> Result<Vec<Option<Run>>>;

    /// About a [`stepwell_model::page`] of facts from the place `from`; none at the end.
    async fn history(&self, run: RunId, from: u32) -> Result<Vec<Fact>>;

    /// One that has expired may be left out.
    async fn cells(&self, ids: Vec<Digest>) -> Result<Vec<Option<Cell>>>;

    /// Up to `limit` of all cells, in an order of the store's own.
    async fn list_cells(&self, after: Option<Digest>, limit: usize) -> Result<Vec<Cell>>;

    /// Up to `listing.limit`, newest first. Open runs need no index of their own: the scheduler lists those.
    async fn list_runs(&self, listing: Listing, filter: RunFilter) -> Result<Page<Run>>;

    async fn list_dead_letters(&self, listing: Listing) -> Result<Page<DeadLetter>>;

    async fn write_chunks(&self, chunks: Vec<(ChunkId, Bytes)>) -> Result<()>;

    async fn chunk(&self, chunk: ChunkId) -> Result<Option<Bytes>>;

    /// They are never written again.
    async fn delete_chunks(&self, chunks: Vec<ChunkId>) -> Result<()>;

    /// Takes the place of one with the same position and `whole`.
    async fn add_snapshot(&self, shard: Shard, snapshot: SnapshotRef) -> Result<()>;

    /// By position, and at one position the whole one last. There are a few thousand at most.
    async fn snapshots(&self, shard: Shard) -> Result<Vec<SnapshotRef>>;

    async fn delete_snapshots_before(&self, shard: Shard, position: Position) -> Result<()>;

    /// Whether the database is set up to keep what it has acknowledged.
    async fn diagnose(&self) -> Result<Vec<Finding>>;
}

/// What a stretch of the journal changes.
#[derive(Default)]
pub struct Batch {
    pub shard: Shard,
    pub checkpoint: Checkpoint,
    pub runs: Vec<RunChange>,
    pub dead_letters: Vec<DeadLetter>,
    pub cells: Vec<Cell>,
    /// What does not follow from the rest.
    pub upkeep: Upkeep,
}

pub struct RunChange {
    /// With the facts applied.
    pub run: Run,
    /// The end of its history.
    pub facts: Vec<Fact>,
}

impl RunChange {
    fn is_first(&self) -> bool {
        self.facts.len() == self.run.length as usize
    }
}

/// Waits for a database that is not up yet. Fails, saying what to fix, if the URL, credentials or schema are wrong.
pub async fn open(url: &str) -> Result<Arc<dyn Store>> {
    Ok(match url.parse()? {
        Location::Sqlite(path) => Arc::new(sqlite::Sqlite::open(path).await?),
        Location::Cql(address) => Arc::new(cql::Cql::open(&address).await?),
    })
}

/// Brings the schema up to date, and gives its version before and after. Waits and fails as [`open`] does.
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
