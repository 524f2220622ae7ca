//! Work queues, from which a caller takes no more at a time than it has room for.

use std::time::Duration;

use async_nats::jetstream::consumer::pull;
use async_nats::jetstream::stream;

use crate::Bus;
use crate::nats::{Consumer, StreamState};

/// Makes the stream and a consumer of the subject `only`, or of all, if they are not there.
pub(crate) async fn create(
    bus: &Bus,
    stream: stream::Config,
    (consumer, only): (&str, Option<String>),
    ack_wait: Duration,
) -> anyhow::Result<(StreamState, Box<dyn Consumer>)> {
    // The default would silently drop the oldest messages at a limit.
    let config = stream::Config {
        retention: stream::RetentionPolicy::WorkQueue,
        discard: stream::DiscardPolicy::New,
        num_replicas: bus.replicas,
        ..stream
    };
    let (name, state) = (config.name.clone(), bus.nats.stream(config).await?);
    let config = pull::Config {
        durable_name: Some(consumer.to_owned()),
        filter_subject: only.unwrap_or_default(),
        ack_wait,
        max_ack_pending: -1,
        ..Default::default()
    };
    Ok((state, bus.nats.consumer(&name, config).await?))
}
