//! An organization's stream of trigger messages.

use std::time::Duration;

use async_nats::jetstream::stream::Config;
use stepwell_model::Timestamp;

use crate::nats::{Consumer, StreamState};
use crate::{Bus, pull, subjects};

/// Past this backlog, publishers get an error from NATS.
const BYTES_MAX: i64 = 1 << 30;

/// Creates the stream if it does not exist, and returns its consumer and the time at which the stream was created.
pub async fn create(bus: &Bus, organization: &str) -> anyhow::Result<(Box<dyn Consumer>, Timestamp)> {
    let config = Config {
        name: subjects::triggers_stream(organization),
        subjects: vec![format!("{}>", subjects::triggers(organization))],
        max_bytes: BYTES_MAX,
        ..Default::default()
    };
    let (stream, consumer) = pull::create(bus, config, ("ingress", None), Duration::from_secs(5)).await?;
    Ok((consumer, stream.created))
}

pub async fn backlog(bus: &Bus, organization: &str) -> anyhow::Result<StreamState> {
    bus.nats.find_stream(&subjects::triggers_stream(organization)).await
}
