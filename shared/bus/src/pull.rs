//! Work queues, from which a consumer pulls only as many messages as it has capacity for.

use std::time::Duration;

use async_nats::jetstream::consumer::pull;
use async_nats::jetstream::stream;

use crate::Bus;
use crate::nats::{Consumer, StreamState};

/// Creates the stream and its consumer if they do not exist. The consumer receives the messages on `filter_subject`, or
/// all messages if there is no filter.
pub(crate) async fn create(
    bus: &Bus,
    stream: stream::Config,
    (consumer, filter_subject): (&str, Option<String>),
    ack_wait: Duration,
) -> anyhow::Result<(StreamState, Box<dyn Consumer>)> {
    // The default would silently drop the oldest messages at a limit.
    let config = stream::Config {
        retention: stream::RetentionPolicy::WorkQueue,
        discard: stream::DiscardPolicy::New,
        num_replicas: bus.replicas,
        ..stream
    };
    let name = config.name.clone();
    let state = bus.nats.stream(config).await?;
    let config = pull::Config {
        durable_name: Some(consumer.to_owned()),
        filter_subject: filter_subject.unwrap_or_default(),
        ack_wait,
        max_ack_pending: -1,
        ..Default::default()
    };
    Ok((state, bus.nats.consumer(&name, config).await?))
}
