//! The real NATS, through its client library.

use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, ensure};
use async_nats::jetstream::consumer::{AckPolicy, DeliverPolicy, PullConsumer, pull};
use async_nats::jetstream::message::StreamMessage;
use async_nats::jetstream::stream::{self, DirectGetErrorKind, LastRawMessageErrorKind};
use async_nats::{Client, HeaderMap, Subject, jetstream};
use async_trait::async_trait;
use bytes::Bytes;
use futures_util::StreamExt;
use stepwell_model::Timestamp;

use crate::nats::{Consumer, ConsumerState, Deliveries, Delivery, Messages, Nats, Stored, StreamState, Which};

const PULL_EXPIRES: Duration = Duration::from_secs(1);
/// Well below what gets a NATS client disconnected as slow, and above the largest message.
const PULL_BYTES_MAX: usize = 24 * 1024 * 1024;

#[derive(Clone)]
pub struct Server {
    pub client: Client,
    pub jetstream: jetstream::Context,
}

#[async_trait]
impl Nats for Server {
    fn is_connected(&self) -> bool {
        self.client.connection_state() == async_nats::connection::State::Connected
    }

    async fn publish(&self, subject: Subject, payload: Bytes) -> Result<()> {
        Ok(self.client.publish(subject, payload).await?)
    }

    async fn subscribe(&self, subject: Subject, group: Option<&str>) -> Result<Messages> {
        Ok(Box::pin(match group {
            Some(group) => self.client.queue_subscribe(subject, group.to_owned()).await?,
            None => self.client.subscribe(subject).await?,
        }))
    }

    async fn request(
        &self,
        subject: Subject,
        payload: Bytes,
        timeout: Duration,
        inbox: Option<String>,
    ) -> Result<Bytes> {
        let request = async_nats::Request::new().payload(payload).timeout(Some(timeout));
        let request = inbox.into_iter().fold(request, async_nats::Request::inbox);
        Ok(self.client.send_request(subject, request).await.map_err(|error| anyhow!("{}", error.kind()))?.payload)
    }

    async fn survey(&self, subject: Subject, payload: Bytes) -> Result<Vec<Bytes>> {
        let inbox = self.client.new_inbox();
        let answers = self.client.subscribe(inbox.clone()).await?;
        self.client.publish_with_reply(subject, inbox, payload).await?;
        Ok(answers.take_until(tokio::time::sleep(Duration::from_secs(1))).map(|answer| answer.payload).collect().await)
    }

    async fn flush(&self) -> Result<()> {
        Ok(self.client.flush().await?)
    }

    async fn find_stream(&self, name: &str) -> Result<StreamState> {
        state_of(self.jetstream.get_stream(name).await?.cached_info())
    }

    async fn stream(&self, config: stream::Config) -> Result<StreamState> {
        state_of(self.jetstream.get_or_create_stream(config).await?.cached_info())
    }

    async fn find_consumer(&self, stream: &str, name: &str) -> Result<Box<dyn Consumer>> {
        Ok(Box::new(Puller(self.clone(), self.jetstream.get_consumer_from_stream(name, stream).await?)))
    }

    async fn consumer(&self, stream: &str, config: pull::Config) -> Result<Box<dyn Consumer>> {
        let (stream, name) = (self.jetstream.get_stream_no_info(stream).await?, config.durable_name.clone());
        Ok(Box::new(Puller(self.clone(), stream.get_or_create_consumer(&name.unwrap_or_default(), config).await?)))
    }

    async fn store(&self, subject: Subject, headers: HeaderMap, payload: Bytes) -> Result<()> {
        self.jetstream.publish_with_headers(subject, headers, payload).await?.await?;
        Ok(())
    }

    async fn stored(&self, stream: &str, which: Which<'_>) -> Result<Option<Stored>> {
        let stream = self.jetstream.get_stream_no_info(stream).await?;
        let found = match which {
            Which::Sequence(sequence) => stream.get_raw_message(sequence).await,
            Which::Last(subject) => stream.get_last_raw_message_by_subject(subject).await,
            Which::LastSeen(subject) => match stream.direct_get_last_for_subject(subject).await {
                Err(error) if error.kind() == DirectGetErrorKind::NotFound => return Ok(None),
                found => Ok(found?),
            },
        };
        if found.as_ref().is_err_and(|error| error.kind() == LastRawMessageErrorKind::NoMessageFound) {
            return Ok(None);
        }
        let StreamMessage { subject, sequence, headers, payload, time } = found?;
        Ok(Some(Stored {
            subject,
            sequence,
            published: Timestamp::from_nanos(time.unix_timestamp_nanos()),
            headers,
            payload,
        }))
    }

    async fn follow(&self, stream: &str, after: u64) -> Result<Deliveries> {
        let config = pull::Config {
            deliver_policy: DeliverPolicy::ByStartSequence { start_sequence: after + 1 },
            ack_policy: AckPolicy::None,
            // It is made anew after any trouble, so its own state is worth no sync and no replica.
            memory_storage: true,
            num_replicas: 1,
            inactive_threshold: Duration::from_secs(30),
            ..Default::default()
        };
        let consumer = self.jetstream.create_consumer_on_stream(config, stream).await?;
        let messages = consumer.stream().max_bytes_per_batch(8 << 20).max_messages_per_batch(1000);
        let messages =
            messages.heartbeat(Duration::from_millis(750)).expires(Duration::from_secs(2)).messages().await?;
        Ok(messages.map(|message| delivery(message?)).boxed())
    }

    async fn purge(&self, stream: &str, sequence: u64) -> Result<()> {
        self.jetstream.get_stream_no_info(stream).await?.purge().sequence(sequence).await?;
        Ok(())
    }
}

fn state_of(stream::Info { created, state, config, .. }: &stream::Info) -> Result<StreamState> {
    let [created, first] =
        [created, &state.first_timestamp].map(|time| Timestamp::from_nanos(time.unix_timestamp_nanos()));
    Ok(StreamState {
        created,
        subject: config.subjects.first().with_context(|| format!("{} has no subject", config.name))?.as_str().into(),
        messages: state.messages,
        oldest: (state.messages > 0).then_some((state.first_sequence, first)),
        last_sequence: state.last_sequence,
    })
}

fn delivery(message: jetstream::Message) -> Result<Delivery> {
    let info = message.info().map_err(anyhow::Error::from_boxed)?;
    let (sequence, is_first) = (info.stream_sequence, info.consumer_sequence == 1);
    let published = Timestamp::from_nanos(info.published.unix_timestamp_nanos());
    let async_nats::Message { subject, reply, payload, headers, .. } = message.message;
    let message = Stored { subject, sequence, published, headers: headers.unwrap_or_default(), payload };
    Ok(Delivery { message, reply: reply.context("the delivery has no reply subject")?, is_first })
}

struct Puller(Server, PullConsumer);

#[async_trait]
impl Consumer for Puller {
    fn state(&self) -> ConsumerState {
        let info = self.1.cached_info();
        let created = Timestamp::from_nanos(info.created.unix_timestamp_nanos());
        ConsumerState { created, undelivered: info.num_pending, is_used: info.num_waiting + info.num_ack_pending > 0 }
    }

    /// The client's own batches end at the server's closing status. On a replicated consumer that can overtake the last
    /// deliveries, which would then wait for their redelivery.
    async fn pull(&self, count: usize) -> Result<Deliveries> {
        let Self(server, consumer) = self;
        ensure!(server.is_connected(), "NATS is unreachable");
        let inbox = Subject::from(server.client.new_inbox());
        // A pull can be lost in a reconnect.
        let expired = tokio::time::sleep(PULL_EXPIRES * 2);
        let answers = server.client.subscribe(inbox.clone()).await?.take_until(expired).boxed();
        let request = pull::BatchConfig {
            batch: count,
            max_bytes: PULL_BYTES_MAX,
            expires: Some(PULL_EXPIRES),
            ..Default::default()
        };
        consumer.request_batch(request, inbox).await?;
        let start = (answers, count, server.jetstream.clone());
        let messages = futures_util::stream::try_unfold(start, |(mut answers, mut to_come, context)| async move {
            while to_come > 0
                && let Some(message) = answers.next().await
            {
                let Some(status) = message.status else {
                    let delivery = delivery(jetstream::Message { message, context: context.clone() })?;
                    return Ok(Some((delivery, (answers, to_come - 1, context))));
                };
                let unsent = message
                    .headers
                    .as_ref()
                    .and_then(|headers| headers.get("Nats-Pending-Messages")?.as_str().parse().ok());
                let refusal =
                    || format!("NATS answered {status} {}", message.description.as_deref().unwrap_or_default());
                to_come = to_come.saturating_sub(unsent.with_context(refusal)?);
            }
            Ok(None)
        });
        Ok(messages.fuse().boxed())
    }
}
