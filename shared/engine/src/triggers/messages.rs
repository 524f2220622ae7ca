//! Turns a trigger message into a published event, or into a dead letter, exactly once.

use stepwell_model::messages::{Trigger, Triggered};
use stepwell_model::{IdempotencyRecord, JournalEvent, Rejection, Timestamp, TriggerMessage};

use crate::runs::start::Cause;
use crate::triggers::dead_letters::is_duplicate;
use crate::triggers::firing::DeliveryResult;
use crate::{Decider, State};

impl Decider<'_> {
    pub(crate) fn handle_trigger(&mut self, trigger: Trigger) -> Result<Triggered, Rejection> {
        let message = TriggerMessage { stream: sequence_series(self.state, &trigger), ..trigger.message };
        let Trigger { organization, event, body, trigger, key, lookup_result, trace, mut fault, fingerprint, .. } =
            trigger;
        let taken = self.state.triggers_taken.get(&(organization.clone(), message.stream));
        if taken.is_some_and(|taken| taken.contains(&message.sequence)) {
            return Ok(Triggered::Repeated);
        }
        let consumed = JournalEvent::TriggerTaken { organization: organization.clone(), message };
        if let Some(key) = key
            && let Some(earlier) = self.earlier_idempotency_record(key, None, &lookup_result)?
        {
            match earlier.check_repeat(fingerprint) {
                Ok(()) => {
                    self.emit(consumed);
                    return Ok(Triggered::Repeated);
                }
                // The publisher can no longer be told, so the message becomes a dead letter that a person can replay.
                Err(reused) => fault = fault.or(Some(reused)),
            }
        }

        let cause = Cause { trace, ..Cause::of_topic(&organization, &event, trigger, lookup_result) };
        if let Some(fault) = fault {
            self.emit(consumed);
            self.store_dead_letter(&event, &body.value, None, fault, &cause);
            return Ok(Triggered::DeadLetter);
        }
        let delivery = self.broadcast(&event, body.clone(), &cause, false).map_err(|rejection| match rejection {
            // The message stays in its stream.
            Rejection::Refused(_) => Rejection::Later,
            other => other,
        })?;
        self.emit(consumed);
        let DeliveryResult { idempotency_record, delivered, retained_at, filtered, refusals } = delivery;
        let reached = !idempotency_record.runs.is_empty() || idempotency_record.woken > 0;
        let has_dead_letter = !refusals.iter().all(|(_, refusal)| is_duplicate(refusal));
        if (reached || retained_at.is_some())
            && let Some(key) = key
        {
            self.write_idempotency_record(key, &IdempotencyRecord { fingerprint, ..idempotency_record.clone() }, false);
        }
        Ok(if has_dead_letter {
            Triggered::DeadLetter
        } else if delivered || idempotency_record.woken > 0 {
            Triggered::Delivered
        } else if reached || !refusals.is_empty() {
            Triggered::Repeated
        } else if filtered {
            Triggered::Filtered
        } else {
            let letter = self.new_dead_letter(
                &event,
                &body.value,
                None,
                self.no_listener_refusal(&organization, &event),
                &cause,
            );
            let (event, outcome) = match retained_at {
                Some(at) => (JournalEvent::UnmatchedEvent { at, dead_letter: Some(letter) }, Triggered::Delivered),
                None => (JournalEvent::DeadLetter(letter), Triggered::DeadLetter),
            };
            self.emit(event);
            outcome
        })
    }
}

/// Returns the time that identifies the message's series of sequence numbers. A stream that was rolled back along with
/// the journal reuses the sequence numbers of messages that were already consumed. So the messages that were published
/// after the last recorded moment count as a separate series.
fn sequence_series(state: &State, Trigger { organization, message, published_at, .. }: &Trigger) -> Timestamp {
    let Some(rebuild) = state.rebuild else { return message.stream };
    let known = state.triggers_taken.range(..=(organization.clone(), *published_at)).next_back();
    let known = known.filter(|((owner, _), _)| owner == organization).map(|((_, since), _)| *since);
    let rebuilt = Some(rebuild.recorded_until).filter(|since| since < published_at);
    known.max(rebuilt).unwrap_or_default().max(message.stream)
}
