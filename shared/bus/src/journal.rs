//! The journal: the synced stream of commits that is the truth until the recorder has stored it.

use std::time::Duration;

use anyhow::{Context as _, bail, ensure};
use async_nats::jetstream::consumer::{AckPolicy, DeliverPolicy, pull};
use async_nats::jetstream::context::PublishErrorKind;
use async_nats::jetstream::message::PublishMessage;
use async_nats::jetstream::stream::{Config, DiscardPolicy};
use bytes::Bytes;
use futures_util::StreamExt;
use stepwell_model::{Commit, Digest, Position};
use tokio::sync::mpsc;

use crate::subjects::{JOURNAL, JOURNAL_STREAM};
use crate::{Bus, Patience, persist};

const WRITER_HEADER: &str = "Stepwell-Writer";

#[derive(Clone)]
pub struct Journal {
    bus: Bus,
    subject: async_nats::Subject,
}

/// A commit as it was read.
pub struct Record {
    pub position: Position,
    pub commit: Commit,
    pub bytes: usize,
}

impl Journal {
    /// Makes the stream if it is not there, and gives its last position, which must not be behind the store's.
    pub async fn open(bus: &Bus, recorded: Position) -> anyhow::Result<(Self, Position)> {
        let stream = persist("open the journal", || {
            bus.jetstream.get_or_create_stream(Config {
                name: JOURNAL_STREAM.to_owned(),
                // NATS does not check reply subjects against permissions, so a publisher that could guess this
                // subject could have its acknowledgements written into the journal.
                subjects: vec![format!("{JOURNAL}.{}", Digest::random())],
                discard: DiscardPolicy::New,
                ..Default::default()
            })
        })
        .await;
        let info = stream.cached_info();
        let end = Position { sequence: info.state.last_sequence, ..recorded };
        ensure!(
            end >= recorded,
            "NATS has lost data: its journal ends at {} and the store has recorded up to {}; \
             restore the data of both from the same moment",
            end.sequence,
            recorded.sequence,
        );
        let subject = info.config.subjects.first().context("the journal has no subject")?.as_str().into();
        Ok((Self { bus: bus.clone(), subject }, end))
    }

    /// Returns once `commit` is synced at `position`, and fails only if another writer has taken that place.
    ///
    /// Only one append may be in flight: the second of two could land after another writer's record.
    pub async fn append(&self, position: Position, commit: Bytes) -> anyhow::Result<()> {
        let writer = self.bus.node.to_string();
        let mut patience = None;
        loop {
            let message = PublishMessage::build()
                .payload(commit.clone())
                .header(WRITER_HEADER, writer.as_str())
                .expected_last_sequence(position.sequence - 1);
            let error =
                match async { self.bus.jetstream.send_publish(self.subject.clone(), message).await?.await }.await {
                    Ok(_) => return Ok(()),
                    Err(error) => error,
                };
            // An earlier try may have landed with its acknowledgement lost.
            if error.kind() == PublishErrorKind::WrongLastSequence
                && let Ok(stream) = self.bus.jetstream.get_stream(JOURNAL_STREAM).await
            {
                let end = stream.cached_info().state.last_sequence;
                ensure!(end + 1 >= position.sequence, "NATS has lost data: the journal has shrunk to {end}");
                if let Ok(found) = stream.get_raw_message(position.sequence).await {
                    let ours = found.headers.get(WRITER_HEADER).is_some_and(|found| found.as_str() == writer);
                    ensure!(ours, "another scheduler has taken the journal over");
                    return Ok(());
                }
            }
            patience.get_or_insert_with(|| Patience::new("append to the journal")).pause(error).await;
        }
    }

    /// Every commit after `position`, in order and for ever. A gap or an unknown format ends it with an error.
    pub fn read_after(&self, position: Position) -> mpsc::Receiver<anyhow::Result<Record>> {
        let (records, receiver) = mpsc::channel(32);
        let bus = self.bus.clone();
        tokio::spawn(async move {
            tokio::select! {
                Err(error) = follow(&bus, position, &records) => drop(records.send(Err(error)).await),
                () = records.closed() => {}
            }
        });
        receiver
    }
}

async fn follow(bus: &Bus, mut last: Position, records: &mpsc::Sender<anyhow::Result<Record>>) -> anyhow::Result<()> {
    loop {
        let start = last.next();
        let mut messages = persist("read the journal", || subscribe(bus, start.sequence)).await;
        while let Some(Ok(message)) = messages.next().await {
            let sequence = message.info().map_err(anyhow::Error::from_boxed)?.stream_sequence;
            let delivery = message.info().map_err(anyhow::Error::from_boxed)?.consumer_sequence;
            let position = last.next();
            if sequence != position.sequence && delivery == 1 {
                bail!("the journal has a gap: record {sequence} follows {}", last.sequence);
            } else if sequence != position.sequence {
                // Deliveries were lost in a reconnect.
                break;
            }
            let commit = Commit::decode(&message.payload).with_context(|| format!("journal record {sequence}"))?;
            records.send(Ok(Record { position, commit, bytes: message.payload.len() })).await?;
            last = position;
        }
    }
}

async fn subscribe(bus: &Bus, start_sequence: u64) -> anyhow::Result<pull::Stream> {
    let config = pull::Config {
        deliver_policy: DeliverPolicy::ByStartSequence { start_sequence },
        ack_policy: AckPolicy::None,
        memory_storage: true,
        inactive_threshold: Duration::from_secs(30),
        ..Default::default()
    };
    let consumer = bus.jetstream.create_consumer_on_stream(config, JOURNAL_STREAM).await?;
    let messages = consumer.stream().max_bytes_per_batch(16 << 20).max_messages_per_batch(1000);
    // Short, because deliveries lost at the very end show only when the pull runs out.
    Ok(messages.heartbeat(Duration::from_millis(500)).expires(Duration::from_secs(2)).messages().await?)
}
