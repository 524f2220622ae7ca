//! Taking messages from a work queue, no more at a time than the caller has room for.

use std::time::Duration;

use async_nats::jetstream::consumer::{PullConsumer, pull};
use async_nats::jetstream::{Message, stream};
use futures_util::{Stream, StreamExt, future};

use crate::Bus;

const EXPIRES: Duration = Duration::from_secs(1);
/// Well below what gets a NATS client disconnected as slow, and above the largest message.
const BYTES_MAX: usize = 24 * 1024 * 1024;

/// Makes the stream and its one consumer, if they are not there.
pub async fn create(
    bus: &Bus,
    stream: stream::Config,
    consumer: &str,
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
    let config =
        pull::Config { durable_name: Some(consumer.to_owned()), ack_wait, max_ack_pending: -1, ..Default::default() };
    Ok((stream.cached_info().clone(), stream.get_or_create_consumer(consumer, config).await?))
}

/// Up to `count` messages as they come. It ends early after a second; an error means the consumer may be gone.
pub async fn batch(
    consumer: &PullConsumer,
    count: usize,
) -> anyhow::Result<impl Stream<Item = anyhow::Result<Message>> + Unpin + use<>> {
    let messages = consumer.batch().max_messages(count).max_bytes(BYTES_MAX).expires(EXPIRES).messages().await?;
    // The client waits five more seconds for a pull that was lost in a reconnect.
    let lost = Box::pin(tokio::time::sleep(EXPIRES * 2));
    Ok(messages.take_until(lost).filter_map(|message| {
        future::ready(match message {
            Ok(message) => Some(Ok(message)),
            Err(error) if error.to_string().contains("409") => None,
            Err(error) => Some(Err(anyhow::Error::from_boxed(error))),
        })
    }))
}
