//! A shard's journal: the stream of commits, synced to disk, that is the source of truth until the recorder stores it.

mod generation;
mod read;

use anyhow::Context as _;
use async_nats::HeaderMap;
use async_nats::header::NATS_EXPECTED_LAST_SEQUENCE;
use async_nats::jetstream::stream::{Config, DiscardPolicy};
use bytes::Bytes;
use stepwell_model::{Digest, Position, Shard};

pub use generation::{GenerationOrigin, JournalContinuity};
pub use read::{Reader, Record};

use crate::nats::{MessageSelector, StoredMessage, StreamState};
use crate::subjects::{JOURNAL, journal_stream};
use crate::{Backoff, Bus, retry_forever};

const WRITER_HEADER: &str = "Stepwell-Writer";
/// Each record of a multi-record commit has this header: the part's number from 1, a space, and the number of parts.
const PART_HEADER: &str = "Stepwell-Part";
/// The largest payload of a record. It fits within the default message size of NATS.
const RECORD_BYTES: usize = 768 * 1024;

/// Returns how many records a commit needs. Readers see none of the commit unless all of its records are stored.
pub fn records_of(commit: &Bytes) -> usize {
    commit.len().div_ceil(RECORD_BYTES)
}

#[derive(Clone)]
pub struct Journal {
    bus: Bus,
    shard: Shard,
    /// The stream's subject. It is random, so it also distinguishes this stream from a stream that replaces it.
    subject: async_nats::Subject,
}

/// The reason why a writer or a reader cannot continue from its position.
#[derive(Debug, thiserror::Error)]
pub enum JournalError {
    #[error("another scheduler has written to the journal")]
    Taken,
    #[error("NATS has lost the journal, or the end of it")]
    Lost,
    #[error("the journal has a gap: record {found} comes where {expected} should")]
    Gap { expected: u64, found: u64 },
    #[error("record {sequence} of the journal cannot be read: {error}")]
    Unreadable { sequence: u64, error: stepwell_model::codec::DecodeError },
}

impl Journal {
    /// Opens the shard's journal, and creates its stream if the stream does not exist.
    pub async fn open(bus: &Bus, shard: Shard) -> Self {
        let StreamState { subject, .. } = retry_forever("open the journal", || stream(bus, shard)).await;
        Self { bus: bus.clone(), shard, subject }
    }

    /// Returns whether the journal continues from a store that has recorded it up to `recorded`.
    pub async fn continuity(&self, recorded: Position) -> anyhow::Result<JournalContinuity> {
        let last = retry_forever("find the journal's end", || self.last_record()).await;
        let last = match last {
            Some(record) => {
                let origin = GenerationOrigin::of(&record.headers)
                    .context("the journal ends with a record that is not Stepwell's")?;
                Some((origin, record.sequence))
            }
            None => None,
        };
        JournalContinuity::of(recorded, last)
    }

    /// Reads the last record from the stream's leader, which cannot be behind.
    async fn last_record(&self) -> anyhow::Result<Option<StoredMessage>> {
        let StreamState { subject, .. } = stream(&self.bus, self.shard).await?;
        self.bus.nats.stored(&journal_stream(self.shard), MessageSelector::Last(&subject)).await
    }

    /// Returns the last sequence, or [`Broken::Lost`] if the stream was replaced or ends before `sequence`.
    pub async fn end_if_reaches(&self, sequence: u64) -> anyhow::Result<Result<u64, JournalError>> {
        let same = stream(&self.bus, self.shard).await?.subject == self.subject;
        let end = self.last_record().await?.map_or(0, |record| record.sequence);
        Ok(if same && end >= sequence { Ok(end) } else { Err(JournalError::Lost) })
    }

    /// Appends `commit` in the records that start at `sequence`, and returns once they are synced to disk.
    ///
    /// Only one append may be in flight, because a second append could be stored after another writer's record.
    pub async fn append(&self, sequence: u64, origin: GenerationOrigin, commit: Bytes) -> Result<(), JournalError> {
        let count = records_of(&commit);
        for (index, part) in commit.chunks(RECORD_BYTES).enumerate() {
            let mut headers = HeaderMap::new();
            origin.write_header(&mut headers);
            if count > 1 {
                headers.insert(PART_HEADER, format!("{} {count}", index + 1));
            }
            self.append_record(sequence + index as u64, headers, commit.slice_ref(part)).await?;
        }
        Ok(())
    }

    async fn append_record(&self, sequence: u64, mut headers: HeaderMap, payload: Bytes) -> Result<(), JournalError> {
        let writer = self.bus.node.to_string();
        headers.insert(WRITER_HEADER, writer.as_str());
        headers.insert(NATS_EXPECTED_LAST_SEQUENCE, (sequence - 1).to_string());
        let mut backoff = None;
        loop {
            let publish = async {
                anyhow::ensure!(self.bus.is_connected(), "NATS is unreachable");
                self.bus.nats.store(self.subject.clone(), headers.clone(), payload.clone()).await
            };
            let Err(error) = publish.await else { return Ok(()) };
            if self.bus.is_connected()
                && let Ok(Some(outcome)) = self.append_outcome(sequence, &writer).await
            {
                return outcome;
            }
            backoff.get_or_insert_with(|| Backoff::new("append to the journal")).pause(error).await;
        }
    }

    /// Finds the outcome of an append that was not acknowledged, because the record may have been stored anyway.
    /// Returns `None` if its sequence is still free.
    async fn append_outcome(&self, sequence: u64, writer: &str) -> anyhow::Result<Option<Result<(), JournalError>>> {
        match self.end_if_reaches(sequence - 1).await? {
            Err(lost) => Ok(Some(Err(lost))),
            Ok(end) if end < sequence => Ok(None),
            Ok(_) => {
                // If the record has been trimmed, other writers have long since continued the journal.
                let found =
                    self.bus.nats.stored(&journal_stream(self.shard), MessageSelector::Sequence(sequence)).await?;
                let ours = found.is_some_and(|record| {
                    record.headers.get(WRITER_HEADER).is_some_and(|header| header.as_str() == writer)
                });
                Ok(Some(if ours { Ok(()) } else { Err(JournalError::Taken) }))
            }
        }
    }

    /// Drops the records before `sequence`.
    pub async fn trim(&self, sequence: u64) -> anyhow::Result<()> {
        // NATS treats sequence 0 as a request to purge everything.
        if sequence > 1 && stream(&self.bus, self.shard).await?.subject == self.subject {
            self.bus.nats.purge(&journal_stream(self.shard), sequence).await?;
        }
        Ok(())
    }
}

async fn stream(bus: &Bus, shard: Shard) -> anyhow::Result<StreamState> {
    let config = Config {
        name: journal_stream(shard),
        // NATS does not check reply subjects against permissions, so a publisher that could guess this subject could
        // have its acknowledgements written into the journal.
        subjects: vec![format!("{JOURNAL}.{shard}.{}", Digest::random())],
        discard: DiscardPolicy::New,
        num_replicas: bus.replicas,
        ..Default::default()
    };
    bus.nats.stream(config).await
}
