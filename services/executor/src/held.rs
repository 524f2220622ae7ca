//! The dispatch messages that this executor has taken and not yet acknowledged.

use async_nats::Subject;
use async_nats::jetstream::AckKind;
use foldhash::HashMap;
use parking_lot::Mutex;
use stepwell_bus::Bus;
use stepwell_model::command::Dispatch;

#[derive(Default)]
pub(crate) struct Held(Mutex<HashMap<Dispatch, Delivery>>);

struct Delivery {
    /// Where acknowledgements go.
    reply: Subject,
    /// It has been here since the last round of progress reports, so the next one must name it.
    old: bool,
}

impl Held {
    /// A second copy of a dispatch takes the place of the first, whose reply subject this gives.
    pub fn insert(&self, dispatch: Dispatch, reply: Subject) -> Option<Subject> {
        self.0.lock().insert(dispatch, Delivery { reply, old: false }).map(|first| first.reply)
    }

    pub async fn finish(&self, bus: &Bus, dispatch: Dispatch, ack: AckKind) {
        let delivery = self.0.lock().remove(&dispatch);
        if let Some(Delivery { reply, .. }) = delivery {
            acknowledge(bus, reply, ack).await;
        }
    }

    /// When this stops, NATS gives the dispatches to another executor.
    pub async fn keep_in_progress(&self, bus: &Bus) {
        if !bus.is_connected() {
            return;
        }
        let due = |delivery: &mut Delivery| std::mem::replace(&mut delivery.old, true).then(|| delivery.reply.clone());
        let replies: Vec<Subject> = self.0.lock().values_mut().filter_map(due).collect();
        for reply in replies {
            acknowledge(bus, reply, AckKind::Progress).await;
        }
    }
}

/// A lost acknowledgement costs one needless redelivery, and nothing more.
pub(crate) async fn acknowledge(bus: &Bus, reply: Subject, ack: AckKind) {
    bus.client.publish(reply, ack.into()).await.ok();
}

/// Whether two reply subjects are of deliveries of the same message. They end in its stream sequence, its consumer
/// sequence, its time and a count.
pub(crate) fn same_message(one: &str, other: &str) -> bool {
    one.rsplit('.').nth(3) == other.rsplit('.').nth(3)
}
