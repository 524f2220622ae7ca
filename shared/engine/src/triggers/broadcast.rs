//! Delivers a published event: fires the triggers that listen to it, and ends the waits that it matches.

use stepwell_model::{Answer, Broadcast, Document, JournalEvent, MIB, Name, Rejection, Timestamp, for_tests};

use crate::Decider;
use crate::runs::start::{Cause, overloaded};
use crate::triggers::firing::DeliveryResult;

/// The most bytes that all copies of one event's values may take. Larger values must be passed by reference.
const COPIED_BYTES_MAX: usize = MIB;
/// Up to this size, copying a body costs less than having each run fetch it.
const SHORT_BYTES: usize = 256;
const RETAINED_BYTES_MAX: usize = 256 * MIB;

/// Returns the name under which an event from a test run is retained for looking back. It cannot collide with a real
/// name, because no subject has a space.
pub(crate) fn test_event_name(event: &str) -> Name {
    format!("{} ", for_tests(event)).into()
}

impl Decider<'_> {
    /// Delivers the event to all its receivers, or to none. An event from a test run starts no run, and reaches only
    /// other test runs.
    pub(crate) fn broadcast(
        &mut self,
        event: &Name,
        body: Document,
        cause: &Cause,
        test: bool,
    ) -> Result<DeliveryResult, Rejection> {
        let organization = &cause.organization;
        let listening = &self.state.indexes.event_waits;
        let firings = self.firings(event, &body, cause, |_| !test)?;
        let mut waits = listening.matching(organization, event, &body);
        if test {
            waits.retain(|(run, _)| self.run(*run).is_test());
        }
        let is_retained = self.state.indexes.organizations.get(organization).is_some_and(|open| open.listeners > 0);

        let bytes = body.value.inline_bytes();
        let trigger_bytes = cause.trigger.as_ref().map_or(0, |trigger| trigger.inline_bytes());
        let copied_to_waits = if bytes > SHORT_BYTES { waits.len() * bytes } else { 0 };
        let copied = firings.list.len() * (bytes + trigger_bytes) + copied_to_waits;
        if copied > COPIED_BYTES_MAX {
            return Err(Rejection::ByReference);
        } else if is_retained && listening.retained_bytes >= RETAINED_BYTES_MAX {
            return Err(overloaded(format!(
                "lookBackBytes={RETAINED_BYTES_MAX} was reached by the last minute's events"
            )));
        }
        self.prepare_firings(&firings, cause)?;

        let at = self.context.now.max(Timestamp(listening.newest.0 + 1));
        let woken = waits.len() as u32;
        if is_retained {
            // The clock advances so that a run which this event starts cannot also find it by looking back.
            self.context.now = at;
            let event = if test { test_event_name(event) } else { event.clone() };
            let organization = organization.clone();
            let body = body.clone();
            self.emit(JournalEvent::Broadcast(Box::new(Broadcast { at, organization, event, body })));
        }
        for (run, step) in waits {
            self.answer(run, step, Answer::Event { at, body: body.value.clone() });
        }
        let mut delivery = self.fire_all(firings, cause);
        delivery.retained_at = is_retained.then_some(at);
        delivery.idempotency_record.woken = woken;
        self.store_refusals(event, &body.value, &delivery, cause);
        Ok(delivery)
    }
}
