//! The dispatch messages that this executor has taken and not yet acknowledged.

use async_nats::Subject;
use async_nats::jetstream::AckKind;
use parking_lot::Mutex;
use stepwell_ambient::HashMap;
use stepwell_bus::Bus;
use stepwell_model::command::Dispatch;

#[derive(Default)]
pub(crate) struct Held(Mutex<HashMap<Dispatch, Delivery>>);

struct Delivery {
    /// Where acknowledgements go.
    reply: Subject,
    sequence: u64,
    /// It has been here since the last round of progress reports, so the next one must name it.
    old: bool,
}

impl Held {
    /// Gives whether the dispatch is new here. A second copy takes the place of the first.
    pub async fn insert(&self, bus: &Bus, dispatch: Dispatch, reply: Subject, sequence: u64) -> bool {
        let Some(first) = self.0.lock().insert(dispatch, Delivery { reply, sequence, old: false }) else { return true };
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
    bus.nats.acknowledge(reply, ack).await.ok();
}
