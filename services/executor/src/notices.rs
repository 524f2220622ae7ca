//! What the scheduler tells this executor without being asked.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::StreamExt;
use stepwell_model::codec;
use stepwell_model::command::Notice;

use crate::claim;
use crate::executor::Executor;

pub(crate) async fn listen(executor: Arc<Executor>, mut messages: stepwell_bus::nats::Messages) {
    while let Some(message) = messages.next().await {
        let notices = codec::decode::<Vec<Bytes>>(&message.payload).unwrap_or_default();
        for notice in notices.iter().filter_map(|notice| codec::decode(notice).ok()) {
            match notice {
                Notice::News(run) => executor.mailboxes.history_grew(run),
                // With no room, the scheduler soon offers it to all.
                Notice::Resume(dispatch) => {
                    if let Ok(slot) = executor.slots.clone().try_acquire_owned() {
                        let this = executor.clone();
                        executor.occupy(slot, async move { _ = claim::claim_and_execute(&this, dispatch).await });
                    }
                }
            }
        }
    }
}
