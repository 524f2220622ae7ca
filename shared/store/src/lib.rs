//! Where records are kept. Only the recorder uses it.

mod sqlite;

#[cfg(test)]
mod conformance;

use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use stepwell_model::query::{Cursor, Listing, RunFilter};
use stepwell_model::{ChunkId, DeadLetter, Digest, Fact, Position, Run, RunId, Timestamp};

/// Every write is synced before it returns, and may be repeated without harm.
#[async_trait::async_trait]
pub trait Store: Send + Sync {
    /// How much of the journal is stored.
    async fn checkpoint(&self) -> Result<Position>;

    /// The checkpoint must not move before the rest is durable.
    async fn write(&self, batch: Arc<Batch>) -> Result<()>;

    async fn write_chunks(&self, chunks: Vec<(ChunkId, Bytes)>) -> Result<()>;

    async fn runs(&self, ids: Vec<RunId>) -> Result<Vec<Option<Run>>>;

    /// About a [`stepwell_model::page`] of facts from the place `from`; none at the end.
    async fn history(&self, run: RunId, from: u32) -> Result<Vec<Fact>>;

    async fn chunk(&self, chunk: ChunkId) -> Result<Option<Bytes>>;

    /// The latest start with each key.
    async fn starts(&self, keys: Vec<Digest>) -> Result<Vec<Option<(RunId, Timestamp)>>>;

    /// Up to `listing.limit`, newest first.
    async fn list_runs(&self, listing: Listing, filter: RunFilter) -> Result<Vec<Run>>;

    async fn list_dead_letters(&self, listing: Listing) -> Result<Vec<DeadLetter>>;
}

/// What a stretch of the journal changes.
#[derive(Default)]
pub struct Batch {
    pub checkpoint: Position,
    pub runs: Vec<RunChange>,
    pub dead_letters: Vec<DeadLetter>,
}

pub struct RunChange {
    /// With the facts applied.
    pub run: Run,
    /// The end of its history.
    pub facts: Vec<Fact>,
}

impl RunChange {
    fn start_key(&self) -> Option<Digest> {
        match &self.facts.first()?.kind {
            stepwell_model::FactKind::Accepted(acceptance) => acceptance.start_key,
            _ => None,
        }
    }

    /// The facts in pieces of about a page, each with the place of its first.
    fn pieces(&self) -> impl Iterator<Item = (u32, &[Fact])> {
        let mut next = self.run.length - self.facts.len() as u32;
        stepwell_model::pieces(&self.facts, stepwell_model::PAGE_BYTES, Fact::weight).map(move |piece| {
            let first = next;
            next += piece.len() as u32;
            (first, piece)
        })
    }
}

/// Where a listing begins: just below this.
fn upper_bound(listing: &Listing) -> Cursor {
    listing.cursor.unwrap_or(Cursor { at: Timestamp(i64::MAX), id: RunId(Default::default()) })
}

/// `url` is `sqlite://PATH`.
pub async fn open(url: &str) -> Result<Arc<dyn Store>> {
    match url.strip_prefix("sqlite://") {
        Some(path) => Ok(Arc::new(sqlite::Sqlite::open(path.into()).await?)),
        None => anyhow::bail!("the store URL must be like sqlite://PATH"),
    }
}
