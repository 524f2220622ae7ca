//! Handles the notifications that the scheduler sends to this executor.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::StreamExt;
use stepwell_model::codec;
use stepwell_model::messages::ExecutorNotification;

use crate::claim;
use crate::executor::Executor;

pub(crate) async fn listen(executor: Arc<Executor>, mut messages: stepwell_bus::nats::Messages) {
    while let Some(message) = messages.next().await {
        let notifications = codec::decode::<Vec<Bytes>>(&message.payload).unwrap_or_default();
        for notification in notifications.iter().filter_map(|notification| codec::decode(notification).ok()) {
            match notification {
                ExecutorNotification::HistoryExtended(run) => executor.mailboxes.history_grew(run),
                // If there is no free slot, the scheduler soon offers the run to all executors.
                ExecutorNotification::Resume(dispatch) => {
                    if let Ok(slot) = executor.slots.clone().try_acquire_owned() {
                        let task_executor = executor.clone();
                        executor.spawn_run(slot, async move {
                            _ = claim::claim_and_execute(&task_executor, dispatch).await
                        });
                    }
                }
            }
        }
    }
}
