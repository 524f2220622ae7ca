//! Following a journal.

use std::time::Duration;

use futures_util::StreamExt;
use stepwell_model::{Commit, Position};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::{Broken, Journal, Lineage, PART_HEADER};
use crate::nats::{Deliveries, Delivery};
use crate::persist;
use crate::subjects::journal_stream;

/// Then a reader asks whether the journal has gone on without it.
const QUIET_FOR: Duration = Duration::from_secs(2);

pub struct Record {
    pub position: Position,
    /// The commit that ends here, if one does.
    pub commit: Option<Commit>,
    pub bytes: usize,
}

pub struct Reader {
    records: mpsc::Receiver<Result<Record, Broken>>,
    _task: AbortOnDropHandle<()>,
}

impl Reader {
    /// It can be cancelled without losing a record.
    pub async fn next(&mut self) -> Result<Record, Broken> {
        self.records.recv().await.unwrap_or(Err(Broken::Lost))
    }
}

impl Journal {
    /// Every commit after `position`, in order, until one cannot be had.
    pub fn read_after(&self, position: Position, lineage: Lineage) -> Reader {
        let ((sender, records), journal) = (mpsc::channel(32), self.clone());
        let follow = async move {
            let Err(broken) = journal.follow(position, lineage, &sender).await;
            sender.send(Err(broken)).await.ok();
        };
        Reader { records, _task: AbortOnDropHandle::new(tokio::spawn(follow)) }
    }

    async fn follow(
        &self,
        mut last: Position,
        lineage: Lineage,
        records: &mpsc::Sender<Result<Record, Broken>>,
    ) -> Result<std::convert::Infallible, Broken> {
        let mut parts = Vec::new();
        loop {
            let mut messages = persist("read the journal", || self.subscribe(last.sequence)).await?;
            while let Some(Delivery { message, is_first, .. }) = self.next(&mut messages, last.sequence).await {
                let (position, found) = (last.next(), message.sequence);
                if message.subject != self.subject || Lineage::of(&message.headers) != Some(lineage) {
                    return Err(Broken::Lost);
                } else if found > position.sequence && is_first {
                    return Err(Broken::Gap { wanted: position.sequence, found });
                } else if found != position.sequence {
                    // Deliveries were lost in a reconnect.
                    break;
                }
                let part = message.headers.get(PART_HEADER).and_then(|part| part.as_str().split_once(' '));
                let (number, count) = part.unwrap_or(("1", "1"));
                if number == "1" {
                    // Whatever is here is of a leader that was stopped in the middle of a commit.
                    parts = Vec::new();
                }
                parts.extend_from_slice(if part.is_some() { &message.payload } else { &[] });
                let whole =
                    (number == count).then(|| Commit::decode(if part.is_some() { &parts } else { &message.payload }));
                let commit = whole.transpose().map_err(|error| Broken::Unreadable(found, error))?;
                records.send(Ok(Record { position, commit, bytes: message.payload.len() })).await.ok();
                last = position;
            }
        }
    }

    /// Nothing if the subscription is no good. Its last deliveries can be lost, or its replica stall, with no error.
    async fn next(&self, messages: &mut Deliveries, after: u64) -> Option<Delivery> {
        let is_behind = async {
            tokio::time::sleep(QUIET_FOR).await;
            while self.reaches(after).await.ok().is_none_or(|end| end.is_ok_and(|end| end == after)) {
                tokio::time::sleep(QUIET_FOR).await;
            }
        };
        tokio::select! {
            biased;
            delivery = messages.next() => delivery?.ok(),
            () = is_behind => None,
        }
    }

    async fn subscribe(&self, after: u64) -> anyhow::Result<Result<Deliveries, Broken>> {
        if let Err(lost) = self.reaches(after).await? {
            return Ok(Err(lost));
        }
        self.bus.nats.follow(&journal_stream(self.shard), after).await.map(Ok)
    }
}
