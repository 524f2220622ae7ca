//! Following a journal.

use std::time::Duration;

use async_nats::jetstream::consumer::{AckPolicy, DeliverPolicy, pull};
use futures_util::StreamExt;
use stepwell_model::{Commit, Position};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::{Broken, Journal, Lineage, PART_HEADER};
use crate::persist;
use crate::subjects::journal_stream;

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
            while let Some(Ok(message)) = messages.next().await {
                let Ok(info) = message.info() else { break };
                let (position, found) = (last.next(), info.stream_sequence);
                if message.subject != self.subject || Lineage::of(message.headers.as_ref()) != Some(lineage) {
                    return Err(Broken::Lost);
                } else if found > position.sequence && info.consumer_sequence == 1 {
                    return Err(Broken::Gap { wanted: position.sequence, found });
                } else if found != position.sequence {
                    // Deliveries were lost in a reconnect.
                    break;
                }
                let part =
                    message.headers.as_ref().and_then(|headers| headers.get(PART_HEADER)?.as_str().split_once(' '));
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

    async fn subscribe(&self, after: u64) -> anyhow::Result<Result<pull::Stream, Broken>> {
        if let Err(lost) = self.reaches(after).await? {
            return Ok(Err(lost));
        }
        let config = pull::Config {
            deliver_policy: DeliverPolicy::ByStartSequence { start_sequence: after + 1 },
            ack_policy: AckPolicy::None,
            // It is made anew after any trouble, so its own state is worth no sync and no replica.
            memory_storage: true,
            num_replicas: 1,
            inactive_threshold: Duration::from_secs(30),
            ..Default::default()
        };
        let consumer = self.bus.jetstream.create_consumer_on_stream(config, journal_stream(self.shard)).await?;
        let messages = consumer.stream().max_bytes_per_batch(8 << 20).max_messages_per_batch(1000);
        Ok(Ok(messages.heartbeat(Duration::from_millis(750)).expires(Duration::from_secs(2)).messages().await?))
    }
}
