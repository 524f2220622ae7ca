//! The real NATS, through its client library.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, ensure};
use async_nats::jetstream::consumer::{AckPolicy, DeliverPolicy, Info, PullConsumer, pull};
use async_nats::jetstream::message::StreamMessage;
use async_nats::jetstream::response::Response;
use async_nats::jetstream::stream::{self, DirectGetErrorKind, RawMessage};
use async_nats::{Client, HeaderMap, HeaderName, HeaderValue, Subject, jetstream};
use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine as _};
use bytes::Bytes;
use futures_util::StreamExt;
use serde::Deserialize;
use serde_json::json;
use stepwell_model::Timestamp;
use tokio::time::{Instant, timeout_at};

use crate::nats::{
    Consumer, ConsumerState, Deliveries, Delivery, MessageSelector, Messages, Nats, StoredMessage, StreamState,
};
use crate::{Bus, Connection, Service, ownership};

const PULL_EXPIRES: Duration = Duration::from_secs(1);
/// Well below what gets a NATS client disconnected as slow, and above the largest message.
const PULL_BYTES_MAX: usize = 12 * 1024 * 1024;

#[derive(Clone)]
pub struct Server {
    pub client: Client,
    pub jetstream: jetstream::Context,
    pub(crate) connection: Arc<Connection>,
    pub(crate) service: Service,
}

#[async_trait]
impl Nats for Server {
    fn is_connected(&self) -> bool {
        self.client.connection_state() == async_nats::connection::State::Connected
    }

    async fn connect_again(&self) -> Result<Arc<dyn Nats>> {
        Ok(Bus::connect(Connection::clone(&self.connection), self.service).await?.nats)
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
        let mut request = async_nats::Request::new().payload(payload).timeout(Some(timeout));
        if let Some(inbox) = inbox {
            request = request.inbox(inbox);
        }
        Ok(self.client.send_request(subject, request).await.map_err(|error| anyhow!("{}", error.kind()))?.payload)
    }

    async fn request_many(&self, subject: Subject, payload: Bytes) -> Result<Vec<Bytes>> {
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
        let consumer: PullConsumer = self.jetstream.get_consumer_from_stream(name, stream).await?;
        // An executor may not look at the stream itself.
        let is_ours = consumer.cached_info().config.filter_subject.starts_with("stepwell.");
        ensure!(is_ours, "the consumer {name} of the NATS stream {stream} is not Stepwell's");
        Ok(Box::new(Puller { server: self.clone(), consumer }))
    }

    async fn consumer(&self, stream: &str, config: pull::Config) -> Result<Box<dyn Consumer>> {
        let stream = self.jetstream.get_stream_no_info(stream).await?;
        let name = config.durable_name.clone().unwrap_or_default();
        let consumer = stream.get_or_create_consumer(&name, config).await?;
        Ok(Box::new(Puller { server: self.clone(), consumer }))
    }

    async fn store(&self, subject: Subject, headers: HeaderMap, payload: Bytes) -> Result<()> {
        self.jetstream.publish_with_headers(subject, headers, payload).await?.await?;
        Ok(())
    }

    async fn stored(&self, stream: &str, which: MessageSelector<'_>) -> Result<Option<StoredMessage>> {
        let request = match which {
            MessageSelector::Sequence(sequence) => json!({ "seq": sequence }),
            MessageSelector::Last(subject) => json!({ "last_by_subj": subject }),
            MessageSelector::LastSeen(subject) => {
                let found = self.jetstream.get_stream_no_info(stream).await?.direct_get_last_for_subject(subject).await;
                if found.as_ref().is_err_and(|error| error.kind() == DirectGetErrorKind::NotFound) {
                    return Ok(None);
                }
                let StreamMessage { subject, sequence, headers, payload, time } = found?;
                let published = Timestamp::from_nanos(time.unix_timestamp_nanos());
                return Ok(Some(StoredMessage { subject, sequence, published, headers, payload }));
            }
        };
        match self.jetstream.request(format!("STREAM.MSG.GET.{stream}"), &request).await? {
            Response::Ok(Found { message }) => decode_leniently(message).map(Some),
            Response::Err { error } if error.error_code() == jetstream::ErrorCode::NO_MESSAGE_FOUND => Ok(None),
            Response::Err { error } => Err(error.into()),
        }
    }

    async fn follow(&self, stream: &str, after: u64) -> Result<Deliveries> {
        let config = pull::Config {
            deliver_policy: DeliverPolicy::ByStartSequence { start_sequence: after + 1 },
            ack_policy: AckPolicy::None,
            // The consumer is recreated after any failure, so its state needs no sync to disk and no replica.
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

#[derive(Deserialize)]
struct Found {
    message: RawMessage,
}

/// Decodes a raw message and skips malformed headers. NATS stores any bytes as headers, and the client library fails on
/// headers that are not well formed.
fn decode_leniently(
    RawMessage { subject, sequence, payload, headers: block, time }: RawMessage,
) -> Result<StoredMessage> {
    let block = BASE64_STANDARD.decode(block.unwrap_or_default())?;
    let mut headers = HeaderMap::new();
    for (name, value) in String::from_utf8_lossy(&block).lines().skip(1).filter_map(|line| line.split_once(':')) {
        if let (Ok(name), Ok(value)) = (name.parse::<HeaderName>(), value.trim().parse::<HeaderValue>()) {
            headers.append(name, value);
        }
    }
    let published = Timestamp::from_nanos(time.unix_timestamp_nanos());
    let payload = BASE64_STANDARD.decode(payload)?.into();
    Ok(StoredMessage { subject: subject.into(), sequence, published, headers, payload })
}

/// Returns a stream's state, or fails if the stream is not the engine's. Every use of a stream starts here, so a stream
/// that another program has created under the same name is never touched.
fn state_of(stream::Info { created, state, config, .. }: &stream::Info) -> Result<StreamState> {
    ownership::Settings { name: config.name.clone(), subjects: config.subjects.clone(), retention: config.retention }
        .ensure_ours()?;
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
    let sequence = info.stream_sequence;
    let is_first = info.consumer_sequence == 1;
    let published = Timestamp::from_nanos(info.published.unix_timestamp_nanos());
    let async_nats::Message { subject, reply, payload, headers, .. } = message.message;
    let message = StoredMessage { subject, sequence, published, headers: headers.unwrap_or_default(), payload };
    Ok(Delivery { message, reply: reply.context("the delivery has no reply subject")?, is_first })
}

struct Puller {
    server: Server,
    consumer: PullConsumer,
}

#[async_trait]
impl Consumer for Puller {
    fn state(&self) -> ConsumerState {
        let info = self.consumer.cached_info();
        let created = Timestamp::from_nanos(info.created.unix_timestamp_nanos());
        ConsumerState { created, undelivered: info.num_pending, delivered_up_to: info.delivered.stream_sequence }
    }

    async fn fetch(&self, sequence: u64) -> Result<Option<Delivery>> {
        let Info { stream_name, name, .. } = self.consumer.cached_info();
        // NATS identifies the acknowledged message by its sequence alone, so the other numbers are placeholders.
        let reply = format!("$JS.ACK.{stream_name}.{name}.1.{sequence}.1.0.0").into();
        let message = self.server.stored(stream_name, MessageSelector::Sequence(sequence)).await?;
        Ok(message.map(|message| Delivery { message, reply, is_first: false }))
    }

    /// Pulls without the client library's batches, because they end at the server's closing status. On a replicated
    /// consumer, that status can overtake the last deliveries, which would then have to wait for redelivery.
    async fn pull(&self, count: usize) -> Result<Deliveries> {
        let Self { server, consumer } = self;
        ensure!(server.is_connected(), "NATS is unreachable");
        let inbox = Subject::from(server.client.new_inbox());
        let answers = server.client.subscribe(inbox.clone()).await?;
        let deadline = Instant::now() + PULL_EXPIRES * 2;
        let request = pull::BatchConfig {
            batch: count,
            max_bytes: PULL_BYTES_MAX,
            expires: Some(PULL_EXPIRES),
            ..Default::default()
        };
        consumer.request_batch(request, inbox).await?;
        let start = (answers, count, server.jetstream.clone());
        let messages =
            futures_util::stream::try_unfold(start, move |(mut answers, mut remaining, context)| async move {
                while remaining > 0
                    && let Some(message) = timeout_at(deadline, answers.next()).await.ok().context("a pull was lost")?
                {
                    let Some(status) = message.status else {
                        let delivery = delivery(jetstream::Message { message, context: context.clone() })?;
                        return Ok(Some((delivery, (answers, remaining - 1, context))));
                    };
                    let unsent = message
                        .headers
                        .as_ref()
                        .and_then(|headers| headers.get("Nats-Pending-Messages")?.as_str().parse().ok());
                    let refusal =
                        || format!("NATS answered {status} {}", message.description.as_deref().unwrap_or_default());
                    remaining = remaining.saturating_sub(unsent.with_context(refusal)?);
                }
                Ok(None)
            });
        Ok(messages.fuse().boxed())
    }
}
