//! Following a journal.

use std::time::Duration;

use futures_util::StreamExt;
use stepwell_model::{Commit, Position};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::{GenerationOrigin, Journal, JournalError, PART_HEADER};
use crate::nats::{Deliveries, Delivery};
use crate::retry_forever;
use crate::subjects::journal_stream;

/// After this long without a delivery, a reader checks whether the journal has advanced without it.
const IDLE_CHECK_INTERVAL: Duration = Duration::from_secs(2);

pub struct Record {
    pub position: Position,
    /// The commit that ends with this record, or `None` if more of its parts follow.
    pub commit: Option<Commit>,
    pub bytes: usize,
}

pub struct Reader {
    records: mpsc::Receiver<Result<Record, JournalError>>,
    _task: AbortOnDropHandle<()>,
}

impl Reader {
    /// Returns the next record. The future can be cancelled without losing a record.
    pub async fn next(&mut self) -> Result<Record, JournalError> {
        self.records.recv().await.unwrap_or(Err(JournalError::Lost))
    }
}

impl Journal {
    /// Returns a reader of every commit after `position`, in order. It stops at the first commit that it cannot read.
    pub fn read_after(&self, position: Position, origin: GenerationOrigin) -> Reader {
        let (sender, records) = mpsc::channel(32);
        let journal = self.clone();
        let follow = async move {
            let Err(broken) = journal.follow(position, origin, &sender).await;
            sender.send(Err(broken)).await.ok();
        };
        Reader { records, _task: AbortOnDropHandle::new(tokio::spawn(follow)) }
    }

    async fn follow(
        &self,
        mut last: Position,
        origin: GenerationOrigin,
        records: &mpsc::Sender<Result<Record, JournalError>>,
    ) -> Result<std::convert::Infallible, JournalError> {
        let mut parts = Vec::new();
        loop {
            let mut messages = retry_forever("read the journal", || self.subscribe(last.sequence)).await?;
            while let Some(Delivery { message, is_first, .. }) = self.next(&mut messages, last.sequence).await {
                let position = last.next();
                let found = message.sequence;
                if message.subject != self.subject || GenerationOrigin::of(&message.headers) != Some(origin) {
                    return Err(JournalError::Lost);
                } else if found > position.sequence && is_first {
                    return Err(JournalError::Gap { expected: position.sequence, found });
                } else if found != position.sequence {
                    // Deliveries were lost in a reconnect.
                    break;
                }
                let part = message.headers.get(PART_HEADER).and_then(|part| part.as_str().split_once(' '));
                let (number, count) = part.unwrap_or(("1", "1"));
                if number == "1" {
                    // Any parts collected so far come from a leader that was stopped in the middle of a commit.
                    parts = Vec::new();
                }
                if part.is_some() {
                    parts.extend_from_slice(&message.payload);
                }
                let commit = if number == count {
                    let decoded = Commit::decode(if part.is_some() { &parts } else { &message.payload });
                    Some(decoded.map_err(|error| JournalError::Unreadable { sequence: found, error })?)
                } else {
                    None
                };
                records.send(Ok(Record { position, commit, bytes: message.payload.len() })).await.ok();
                last = position;
            }
        }
    }

    /// Returns the next delivery, or `None` if the subscription must be replaced. A subscription can lose its last
    /// deliveries, or its replica can stall, without any error.
    async fn next(&self, messages: &mut Deliveries, after: u64) -> Option<Delivery> {
        let is_behind = async {
            tokio::time::sleep(IDLE_CHECK_INTERVAL).await;
            while self.end_if_reaches(after).await.ok().is_none_or(|end| end.is_ok_and(|end| end == after)) {
                tokio::time::sleep(IDLE_CHECK_INTERVAL).await;
            }
        };
        tokio::select! {
            biased;
            delivery = messages.next() => delivery?.ok(),
            () = is_behind => None,
        }
    }

    async fn subscribe(&self, after: u64) -> anyhow::Result<Result<Deliveries, JournalError>> {
        if let Err(lost) = self.end_if_reaches(after).await? {
            return Ok(Err(lost));
        }
        self.bus.nats.follow(&journal_stream(self.shard), after).await.map(Ok)
    }
}
