//! Pulling dispatches, as many as there are free slots.

use std::sync::Arc;

use async_nats::jetstream::AckKind;
use futures_util::{FutureExt, StreamExt};
use stepwell_bus::nats::Consumer;
use stepwell_bus::{Patience, work};

use crate::executor::Executor;
use crate::{claim, metrics};

/// Leaves some of a burst to other executors.
const PULL_MAX: usize = 256;

/// Returns when the executor begins to drain.
pub(crate) async fn run(executor: &Arc<Executor>) {
    metrics::BUSY_SLOTS.set(0.0);
    let mut patience = Patience::new("take work");
    while let Some(opened) = executor.draining.run_until_cancelled(work::open(&executor.bus, &executor.pool)).await {
        let result = match opened {
            Ok(consumer) => take(executor, &*consumer).await,
            Err(error) => Err(error),
        };
        if let Err(error) = result {
            patience.pause(error).await;
        }
    }
}

async fn take(executor: &Arc<Executor>, consumer: &dyn Consumer) -> anyhow::Result<()> {
    let slots = &executor.slots;
    let room = || async {
        // While a run executes exclusively here, other runs are better off with another executor.
        executor.execution.until_shared().await;
        drop(slots.acquire().await);
    };
    while executor.draining.run_until_cancelled(room()).await.is_some() {
        let mut messages = consumer.pull(slots.available_permits().clamp(1, PULL_MAX)).await?;
        while let Some(Some(message)) = executor.draining.run_until_cancelled(messages.next()).await {
            // A run from the cache may have taken the slot meanwhile.
            let (this, message, slot) = (executor.clone(), message?, slots.clone().acquire_owned().await?);
            executor.occupy(slot, async move { claim::handle(&this, message).await });
        }
        // Only a drain leaves any.
        while let Some(Some(Ok(message))) = messages.next().now_or_never() {
            executor.bus.nats.acknowledge(message.reply, AckKind::Nak(None)).await?;
        }
    }
    Ok(())
}
