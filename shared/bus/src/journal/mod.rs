//! A shard's journal: the synced stream of commits that is the truth until the recorder has stored it.

mod lineage;
mod read;

use anyhow::Context as _;
use async_nats::HeaderMap;
use async_nats::header::NATS_EXPECTED_LAST_SEQUENCE;
use async_nats::jetstream::stream::{Config, DiscardPolicy};
use bytes::Bytes;
use stepwell_model::{Digest, Position, Shard};

pub use lineage::{Lineage, Standing};
pub use read::{Reader, Record};

use crate::nats::{Stored, StreamState, Which};
use crate::subjects::{JOURNAL, journal_stream};
use crate::{Bus, Patience, persist};

const WRITER_HEADER: &str = "Stepwell-Writer";
/// On each record of a commit that takes several: its number from 1, a space, and their count.
const PART_HEADER: &str = "Stepwell-Part";
/// Within NATS's default message size.
const RECORD_BYTES: usize = 768 * 1024;

/// How many records a commit takes. Readers see none of it unless all of them land.
pub fn records_of(commit: &Bytes) -> usize {
    commit.len().div_ceil(RECORD_BYTES)
}

#[derive(Clone)]
pub struct Journal {
    bus: Bus,
    shard: Shard,
    /// Random, so it also tells this stream from one that is made in its place.
    subject: async_nats::Subject,
}

/// Why a writer or a reader cannot go on from where it is.
#[derive(Debug, thiserror::Error)]
pub enum Broken {
    #[error("another scheduler has written to the journal")]
    Taken,
    #[error("NATS has lost the journal, or the end of it")]
    Lost,
    #[error("the journal has a gap: record {found} comes where {wanted} should")]
    Gap { wanted: u64, found: u64 },
    #[error("record {0} of the journal cannot be read: {1}")]
    Unreadable(u64, stepwell_model::codec::DecodeError),
}

impl Journal {
    /// Makes the stream if it is not there.
    pub async fn open(bus: &Bus, shard: Shard) -> Self {
        let StreamState { subject, .. } = persist("open the journal", || stream(bus, shard)).await;
        Self { bus: bus.clone(), shard, subject }
    }

    /// How the journal stands to a store that has recorded it up to `recorded`.
    pub async fn standing(&self, recorded: Position) -> anyhow::Result<Standing> {
        let last = persist("find the journal's end", || self.last_record()).await;
        let last = last.map(|record| Lineage::of(&record.headers).map(|lineage| (lineage, record.sequence)));
        Standing::of(
            recorded,
            last.map(|last| last.context("the journal ends with a record that is not Stepwell's")).transpose()?,
        )
    }

    /// From the stream's leader, which cannot be behind.
    async fn last_record(&self) -> anyhow::Result<Option<Stored>> {
        let StreamState { subject, .. } = stream(&self.bus, self.shard).await?;
        self.bus.nats.stored(&journal_stream(self.shard), Which::Last(&subject)).await
    }

    /// The last sequence, unless the stream is another one or ends before `sequence`.
    pub async fn reaches(&self, sequence: u64) -> anyhow::Result<Result<u64, Broken>> {
        let same = stream(&self.bus, self.shard).await?.subject == self.subject;
        let end = self.last_record().await?.map_or(0, |record| record.sequence);
        Ok(if same && end >= sequence { Ok(end) } else { Err(Broken::Lost) })
    }

    /// Returns once `commit` is synced, in the records from `sequence` on.
    ///
    /// Only one append may be in flight: the second of two could land after another writer's record.
    pub async fn append(&self, sequence: u64, lineage: Lineage, commit: Bytes) -> Result<(), Broken> {
        let count = records_of(&commit);
        for (index, part) in commit.chunks(RECORD_BYTES).enumerate() {
            let mut headers = HeaderMap::new();
            lineage.mark(&mut headers);
            if count > 1 {
                headers.insert(PART_HEADER, format!("{} {count}", index + 1));
            }
            self.append_record(sequence + index as u64, headers, commit.slice_ref(part)).await?;
        }
        Ok(())
    }

    async fn append_record(&self, sequence: u64, mut headers: HeaderMap, payload: Bytes) -> Result<(), Broken> {
        let writer = self.bus.node.to_string();
        headers.insert(WRITER_HEADER, writer.as_str());
        headers.insert(NATS_EXPECTED_LAST_SEQUENCE, (sequence - 1).to_string());
        let mut patience = None;
        loop {
            let publish = async {
                anyhow::ensure!(self.bus.is_connected(), "NATS is unreachable");
                self.bus.nats.store(self.subject.clone(), headers.clone(), payload.clone()).await
            };
            let Err(error) = publish.await else { return Ok(()) };
            if self.bus.is_connected()
                && let Ok(Some(outcome)) = self.fate(sequence, &writer).await
            {
                return outcome;
            }
            patience.get_or_insert_with(|| Patience::new("append to the journal")).pause(error).await;
        }
    }

    /// Of an append that was not acknowledged: it may have landed all the same. Nothing if its place is still free.
    async fn fate(&self, sequence: u64, writer: &str) -> anyhow::Result<Option<Result<(), Broken>>> {
        match self.reaches(sequence - 1).await? {
            Err(lost) => Ok(Some(Err(lost))),
            Ok(end) if end < sequence => Ok(None),
            Ok(_) => {
                // If it is trimmed, others have long gone on.
                let found = self.bus.nats.stored(&journal_stream(self.shard), Which::Sequence(sequence)).await?;
                let ours =
                    found.is_some_and(|it| it.headers.get(WRITER_HEADER).is_some_and(|it| it.as_str() == writer));
                Ok(Some(if ours { Ok(()) } else { Err(Broken::Taken) }))
            }
        }
    }

    /// Drops the records before `sequence`.
    pub async fn trim(&self, sequence: u64) -> anyhow::Result<()> {
        // To NATS, sequence 0 means everything.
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
