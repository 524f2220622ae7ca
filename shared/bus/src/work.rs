//! The WORK stream, which carries dispatches from the scheduler to executors.

use std::time::Duration;

use async_nats::jetstream::stream::{Config, StorageType};

use crate::nats::Consumer;
use crate::subjects::{WORK_STREAM, work};
use crate::{Bus, pull};

/// A dispatch that is not reported as in progress for this long goes to another executor.
pub const ACK_WAIT: Duration = Duration::from_secs(4);

/// Creates the stream and the pool's consumer. The stream is in memory, because the scheduler can refill it from its
/// state.
pub async fn create(bus: &Bus, pool: &str) -> anyhow::Result<Box<dyn Consumer>> {
    let subjects = vec![work("*")];
    let config = Config { name: WORK_STREAM.to_owned(), subjects, storage: StorageType::Memory, ..Default::default() };
    Ok(pull::create(bus, config, (pool, Some(work(pool))), ACK_WAIT).await?.1)
}

pub async fn open(bus: &Bus, pool: &str) -> anyhow::Result<Box<dyn Consumer>> {
    bus.nats.find_consumer(WORK_STREAM, pool).await
}
