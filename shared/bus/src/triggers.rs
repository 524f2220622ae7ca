//! An organization's stream of trigger messages.

use std::time::Duration;

use async_nats::jetstream::consumer::PullConsumer;
use async_nats::jetstream::stream::{Config, Info};
use stepwell_model::Timestamp;

use crate::{Bus, pull, subjects};

/// Past this backlog, publishers get an error from NATS.
const BYTES_MAX: i64 = 1 << 30;

/// Gives the consumer, and the time at which the stream was made.
pub async fn create(bus: &Bus, organization: &str) -> anyhow::Result<(PullConsumer, Timestamp)> {
    let config = Config {
        name: subjects::triggers_stream(organization),
        subjects: vec![format!("{}>", subjects::triggers(organization))],
        max_bytes: BYTES_MAX,
        ..Default::default()
    };
    let (info, consumer) = pull::create(bus, config, ("ingress", None), Duration::from_secs(5)).await?;
    Ok((consumer, Backlog::from(&info).created))
}

/// What NATS says of the stream.
pub struct Backlog {
    pub created: Timestamp,
    pub messages: u64,
    /// The sequence and time of the oldest message, if there is one.
    pub oldest: Option<(u64, Timestamp)>,
    pub last_sequence: u64,
}

impl From<&Info> for Backlog {
    fn from(Info { created, state, .. }: &Info) -> Self {
        let [created, first] =
            [created, &state.first_timestamp].map(|time| Timestamp::from_nanos(time.unix_timestamp_nanos()));
        let oldest = (state.messages > 0).then_some((state.first_sequence, first));
        Self { created, messages: state.messages, oldest, last_sequence: state.last_sequence }
    }
}

pub async fn backlog(bus: &Bus, organization: &str) -> anyhow::Result<Backlog> {
    Ok(bus.jetstream.get_stream(subjects::triggers_stream(organization)).await?.cached_info().into())
}
