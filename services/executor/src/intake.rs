//! Pulls as many dispatches as there are free slots.

use std::sync::Arc;

use async_nats::jetstream::AckKind;
use futures_util::{FutureExt, StreamExt};
use stepwell_bus::nats::Consumer;
use stepwell_bus::{Backoff, work};

use crate::executor::Executor;
use crate::{claim, metrics};

/// The most dispatches in one pull. The limit leaves part of a burst to other executors.
const PULL_MAX: usize = 256;

/// Pulls and starts runs until the executor starts to drain.
pub(crate) async fn run(executor: &Arc<Executor>) {
    metrics::BUSY_SLOTS.set(0.0);
    let mut backoff = Backoff::new("take work");
    while let Some(opened) = executor.draining.run_until_cancelled(work::open(&executor.bus, &executor.pool)).await {
        let result = match opened {
            Ok(consumer) => pull_dispatches(executor, &*consumer).await,
            Err(error) => Err(error),
        };
        if let Err(error) = result {
            backoff.pause(error).await;
        }
    }
}

async fn pull_dispatches(executor: &Arc<Executor>, consumer: &dyn Consumer) -> anyhow::Result<()> {
    let slots = &executor.slots;
    let wait_for_slot = || async {
        // While a run executes exclusively here, other runs are better off with another executor.
        executor.execution.until_shared().await;
        drop(slots.acquire().await);
    };
    while executor.draining.run_until_cancelled(wait_for_slot()).await.is_some() {
        let mut messages = consumer.pull(slots.available_permits().clamp(1, PULL_MAX)).await?;
        while let Some(Some(message)) = executor.draining.run_until_cancelled(messages.next()).await {
            // A run from the cache may have taken the slot meanwhile.
            let message = message?;
            let slot = slots.clone().acquire_owned().await?;
            let task_executor = executor.clone();
            executor.spawn_run(slot, async move { claim::handle(&task_executor, message).await });
        }
        // Messages remain only if the executor is draining. They are returned for other executors.
        while let Some(Some(Ok(message))) = messages.next().now_or_never() {
            executor.bus.nats.acknowledge(message.reply, AckKind::Nak(None)).await?;
        }
    }
    Ok(())
}
