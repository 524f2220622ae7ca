//! Reading a shard's snapshots from the recorder.

use anyhow::{Context as _, Result};
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use stepwell_model::messages::ReadChunk;
use stepwell_model::{BlobRef, Merger, OpenRuns, SNAPSHOTS_OWNER, Snapshot, SnapshotRef, codec};

use crate::{Bus, blobs, records};

const BLOBS_AT_ONCE: usize = 4;

pub async fn read(bus: &Bus, blob: BlobRef) -> Result<Snapshot> {
    let read_chunk = |chunk| async {
        records::query_recorder(bus, ReadChunk(chunk)).await?.context("the store lacks part of a snapshot")
    };
    let bytes = blobs::assemble(blob, blob.chunks(&SNAPSHOTS_OWNER), read_chunk).await?;
    Ok(stepwell_ambient::blocking(move || codec::decode(&bytes)).await??)
}

/// Reads the state that several snapshots make up together: first the open runs, a few at a time, and then the rest.
pub struct Reader<'a> {
    parts: BoxStream<'a, Result<(Snapshot, bool)>>,
    merger: Merger,
}

impl<'a> Reader<'a> {
    /// Creates a reader. `parts` must be ordered oldest first.
    pub fn new(bus: &'a Bus, parts: &[SnapshotRef]) -> Self {
        let blobs = Vec::from_iter(parts.iter().rev().flat_map(|part| part.blobs().map(|blob| (blob, part.whole))));
        let parts = stream::iter(blobs).map(move |(blob, whole)| async move { Ok((read(bus, blob).await?, whole)) });
        Self { parts: parts.buffered(BLOBS_AT_ONCE).boxed(), merger: Merger::default() }
    }

    pub async fn next_runs(&mut self) -> Result<Option<OpenRuns>> {
        Ok(self.parts.try_next().await?.map(|(part, whole)| self.merger.take(part, whole)))
    }

    /// Returns the merged snapshot, which includes the open runs that `next_runs` has not returned yet.
    pub async fn finish(mut self) -> Result<Snapshot> {
        let mut open_runs = OpenRuns::new();
        while let Some(runs) = self.next_runs().await? {
            open_runs.extend(runs);
        }
        let mut whole = self.merger.finish();
        whole.open_runs = open_runs;
        Ok(whole)
    }
}
