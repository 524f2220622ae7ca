//! Turning a trigger message into an event, or into a dead letter, exactly once.

use stepwell_model::action::NotDone;
use stepwell_model::command::{Trigger, Triggered};
use stepwell_model::{Code, DeadLetter, Event, Origin, Refusal, Timestamp, TriggerMessage};

use crate::broadcast::Reach;
use crate::start::Cause;
use crate::{Decider, State};

impl Decider<'_> {
    pub(crate) fn take_trigger(&mut self, trigger: Trigger) -> Result<Triggered, NotDone> {
        let message = TriggerMessage { stream: counting_since(self.state, &trigger), ..trigger.message };
        let Trigger { organization, event, body, trigger, key, evidence, trace, fault, .. } = trigger;
        let taken = self.state.triggers_taken.get(&(organization.clone(), message.stream));
        if taken.is_some_and(|taken| taken.contains(&message.sequence)) {
            return Ok(Triggered::Repeated);
        }
        let take = Event::TriggerTaken { organization: organization.clone(), message };
        if key.map(|key| self.earlier_receipt(key, None, &evidence)).transpose()?.flatten().is_some() {
            self.emit(take);
            return Ok(Triggered::Repeated);
        }

        let (origin, origin_ref) = (Origin::Trigger, event.clone());
        let cause = Cause {
            organization,
            origin,
            origin_ref,
            trace,
            trigger: Some(trigger.clone()),
            parent: None,
            awaited_by: None,
            evidence,
        };
        let Reach { receipt, delivered, kept, refusals } = match fault {
            Some(fault) => Reach { refusals: vec![fault], ..Reach::default() },
            None => self.broadcast(&event, body.clone(), &cause).map_err(|not_done| match not_done {
                // The message stays in its stream.
                NotDone::Refused(_) => NotDone::Later,
                other => other,
            })?,
        };
        self.emit(take);
        let (duplicates, mut faults): (Vec<_>, Vec<_>) = (refusals.into_iter())
            .partition(|refusal| matches!(refusal.code, Code::WorkflowIdInUse | Code::WorkflowIdReused));
        let reached = !receipt.runs.is_empty() || receipt.woken > 0;
        if let Some(key) = key.filter(|_| reached || kept) {
            self.leave_receipt(key, &receipt, false);
        }
        if !reached && !kept && duplicates.is_empty() && faults.is_empty() {
            faults
                .push(Refusal::new(Code::NoWorkflowTriggered, format!("no workflow triggers on the event {event:?}")));
        }
        let Some(reason) = faults.into_iter().next() else {
            let is_duplicate = !delivered && receipt.woken == 0 && (reached || !duplicates.is_empty());
            return Ok(if is_duplicate { Triggered::Repeated } else { Triggered::Started });
        };
        let (id, organization, at, body) = (self.new_id(), cause.organization, self.context.now, body.value);
        self.emit(Event::DeadLetter(Box::new(DeadLetter { id, organization, at, event, reason, body, trigger })));
        Ok(Triggered::DeadLetter)
    }
}

/// A stream that went back in time along with the journal gives new messages the sequences of ones that were taken. So
/// those from after the last recorded moment are counted apart.
fn counting_since(state: &State, Trigger { organization, message, published_at, .. }: &Trigger) -> Timestamp {
    let Some(rebuild) = state.rebuild else { return message.stream };
    let known = state.triggers_taken.range(..=(organization.clone(), *published_at)).next_back();
    let known = known.filter(|((owner, _), _)| owner == organization).map(|((_, since), _)| *since);
    let rebuilt = Some(rebuild.recorded_until).filter(|since| since < published_at);
    known.max(rebuilt).unwrap_or_default().max(message.stream)
}
