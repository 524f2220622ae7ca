//! The dispatch messages that this executor has received and not yet acknowledged.

use async_nats::Subject;
use async_nats::jetstream::AckKind;
use parking_lot::Mutex;
use stepwell_ambient::HashMap;
use stepwell_bus::Bus;
use stepwell_model::messages::Dispatch;

#[derive(Default)]
pub(crate) struct UnackedDispatches(Mutex<HashMap<Dispatch, Delivery>>);

struct Delivery {
    /// Where acknowledgements go.
    reply: Subject,
    sequence: u64,
    /// The dispatch was already here at the last round of progress acknowledgements, so the next round must include it.
    needs_progress_ack: bool,
}

impl UnackedDispatches {
    /// Adds a dispatch, and returns whether it is new here. A second copy replaces the first.
    pub async fn insert(&self, bus: &Bus, dispatch: Dispatch, reply: Subject, sequence: u64) -> bool {
        let Some(first) = self.0.lock().insert(dispatch, Delivery { reply, sequence, needs_progress_ack: false })
        else {
            return true;
        };
        if first.sequence != sequence {
            acknowledge(bus, first.reply, AckKind::Ack).await;
        }
        false
    }

    pub async fn finish(&self, bus: &Bus, dispatch: Dispatch, ack: AckKind) {
        let delivery = self.0.lock().remove(&dispatch);
        if let Some(Delivery { reply, .. }) = delivery {
            acknowledge(bus, reply, ack).await;
        }
    }

    /// Tells NATS that the dispatches are still in progress. When these calls stop, NATS delivers the dispatches to
    /// another executor.
    pub async fn keep_in_progress(&self, bus: &Bus) {
        if !bus.is_connected() {
            return;
        }
        let mut replies = Vec::new();
        for delivery in self.0.lock().values_mut() {
            if delivery.needs_progress_ack {
                replies.push(delivery.reply.clone());
            }
            delivery.needs_progress_ack = true;
        }
        for reply in replies {
            acknowledge(bus, reply, AckKind::Progress).await;
        }
    }
}

/// Sends an acknowledgement and ignores errors, because a lost acknowledgement costs only one needless redelivery.
pub(crate) async fn acknowledge(bus: &Bus, reply: Subject, ack: AckKind) {
    bus.nats.acknowledge(reply, ack).await.ok();
}
