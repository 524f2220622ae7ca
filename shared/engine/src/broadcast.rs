//! Delivers a published event: fires the triggers that listen to it, and ends the waits that it matches.

use stepwell_model::action::NotDone;
use stepwell_model::{Answer, Broadcast, Document, Event, MIB, Name, Timestamp, for_tests};

use crate::Decider;
use crate::firing::Reach;
use crate::start::{Cause, overloaded};

/// The most bytes that all copies of one event's values may take. Larger values must be passed by reference.
const COPIED_BYTES_MAX: usize = MIB;
/// Up to this size, copying a body costs less than having each run fetch it.
const SHORT_BYTES: usize = 256;
const KEPT_BYTES_MAX: usize = 256 * MIB;

/// Returns the name under which an event from a test run is retained for looking back. It cannot collide with a real
/// name, because no subject has a space.
pub(crate) fn among_tests(event: &str) -> Name {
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
    ) -> Result<Reach, NotDone> {
        let (organization, listening) = (&cause.organization, &self.state.indexes.listening);
        let firings = self.firings(event, &body, cause, |_| !test)?;
        let mut waits = listening.matching(organization, event, &body);
        waits.retain(|(run, _)| !test || self.run(*run).is_test());
        let kept = self.state.indexes.organizations.get(organization).is_some_and(|open| open.listeners > 0);

        let (bytes, trigger_bytes) =
            (body.value.inline_bytes(), cause.trigger.as_ref().map_or(0, |trigger| trigger.inline_bytes()));
        let copied =
            firings.list.len() * (bytes + trigger_bytes) + if bytes > SHORT_BYTES { waits.len() * bytes } else { 0 };
        if copied > COPIED_BYTES_MAX {
            return Err(NotDone::ByReference);
        } else if kept && listening.kept_bytes >= KEPT_BYTES_MAX {
            return Err(overloaded(format!("lookBackBytes={KEPT_BYTES_MAX} was reached by the last minute's events")));
        }
        self.prepare_firings(&firings, cause)?;

        let (at, woken) = (self.context.now.max(Timestamp(listening.newest.0 + 1)), waits.len() as u32);
        if kept {
            // The clock advances so that a run which this event starts cannot also find it by looking back.
            self.context.now = at;
            let event = if test { among_tests(event) } else { event.clone() };
            let (organization, body) = (organization.clone(), body.clone());
            self.emit(Event::Broadcast(Box::new(Broadcast { at, organization, event, body })));
        }
        for (run, step) in waits {
            self.answer(run, step, Answer::Event(at, body.value.clone()));
        }
        let mut reach = self.fire_all(firings, cause);
        (reach.kept, reach.receipt.woken) = (kept.then_some(at), woken);
        self.keep_refused(event, &body.value, &reach, cause);
        Ok(reach)
    }
}
