//! Taking messages from a work queue, no more at a time than the caller has room for.

use std::time::Duration;

use anyhow::Context as _;
use async_nats::jetstream::consumer::{PullConsumer, pull};
use async_nats::jetstream::{Message, stream};
use futures_util::{Stream, StreamExt};

use crate::Bus;

const EXPIRES: Duration = Duration::from_secs(1);
/// Well below what gets a NATS client disconnected as slow, and above the largest message.
const BYTES_MAX: usize = 24 * 1024 * 1024;

/// Makes the stream and a consumer of the subject `only`, or of all, if they are not there.
pub async fn create(
    bus: &Bus,
    stream: stream::Config,
    (consumer, only): (&str, Option<String>),
    ack_wait: Duration,
) -> anyhow::Result<(stream::Info, PullConsumer)> {
    // The default would silently drop the oldest messages at a limit.
    let config = stream::Config {
        retention: stream::RetentionPolicy::WorkQueue,
        discard: stream::DiscardPolicy::New,
        num_replicas: bus.replicas,
        ..stream
    };
    let stream = bus.jetstream.get_or_create_stream(config).await?;
    let config = pull::Config {
        durable_name: Some(consumer.to_owned()),
        filter_subject: only.unwrap_or_default(),
        ack_wait,
        max_ack_pending: -1,
        ..Default::default()
    };
    Ok((stream.cached_info().clone(), stream.get_or_create_consumer(consumer, config).await?))
}

/// Up to `count` messages as they come. It ends early after a second; an error means the consumer may be gone.
///
/// The client's own batches end at the server's closing status. On a replicated consumer that can overtake the last
/// deliveries, which would then wait for their redelivery.
pub async fn batch(
    bus: &Bus,
    consumer: &PullConsumer,
    count: usize,
) -> anyhow::Result<impl Stream<Item = anyhow::Result<Message>> + Unpin + use<>> {
    anyhow::ensure!(bus.is_connected(), "NATS is unreachable");
    let inbox = async_nats::Subject::from(bus.client.new_inbox());
    // A pull can be lost in a reconnect.
    let answers = bus.client.subscribe(inbox.clone()).await?.take_until(tokio::time::sleep(EXPIRES * 2)).boxed();
    let request =
        pull::BatchConfig { batch: count, max_bytes: BYTES_MAX, expires: Some(EXPIRES), ..Default::default() };
    consumer.request_batch(request, inbox).await?;
    let start = (answers, count, bus.jetstream.clone());
    let messages = futures_util::stream::try_unfold(start, |(mut answers, mut to_come, context)| async move {
        while to_come > 0
            && let Some(message) = answers.next().await
        {
            let Some(status) = message.status else {
                return Ok(Some((Message { message, context: context.clone() }, (answers, to_come - 1, context))));
            };
            let unsent = message
                .headers
                .as_ref()
                .and_then(|headers| headers.get("Nats-Pending-Messages")?.as_str().parse().ok());
            let refusal = || format!("NATS answered {status} {}", message.description.as_deref().unwrap_or_default());
            to_come = to_come.saturating_sub(unsent.with_context(refusal)?);
        }
        Ok(None)
    });
    Ok(messages.boxed().fuse())
}
