//! Turning a trigger message into runs, or into a dead letter, exactly once.

use stepwell_model::command::{Trigger, Triggered};
use stepwell_model::{Acceptance, Code, DeadLetter, Event, Origin, Refusal, Timestamp, TriggerMessage};

use crate::starts::Seen;
use crate::{Context, State, start};

/// Of the copies of one message's values, which all go into one commit.
const COPIED_BYTES_MAX: usize = 128 * 1024;

pub(crate) fn decide(state: &State, trigger: Trigger, context: &Context, events: &mut Vec<Event>) -> Triggered {
    let message = TriggerMessage { stream: counting_since(state, &trigger), ..trigger.message };
    let Trigger { organization, event, body, run, seed, start_key, .. } = trigger;
    let taken = state.triggers_taken.get(&(organization.clone(), message.stream));
    if taken.is_some_and(|taken| taken.contains(&message.sequence)) {
        return Triggered::Repeated;
    }
    let take = Event::TriggerTaken { organization: organization.clone(), message };
    let seen = start_key.map_or(Seen::Never, |key| state.starts.find(key, trigger.checked));
    if trigger.found_in_store || state.runs.contains_key(&run) || matches!(seen, Seen::As(_)) {
        events.push(take);
        return Triggered::Repeated;
    }
    if matches!(seen, Seen::CannotTell) {
        return Triggered::CheckStore;
    }

    let versions = state.catalog.listeners(&organization, &event);
    let unheard = || Refusal::new(Code::NoWorkflowTriggered, format!("no workflow triggers on the event {event:?}"));
    if let Some(reason) = trigger.fault.or_else(|| versions.is_empty().then(unheard)) {
        let letter =
            DeadLetter { id: run, organization, at: context.now, event, reason, body, trigger: trigger.trigger };
        events.extend([take, Event::DeadLetter(Box::new(letter))]);
        return Triggered::DeadLetter;
    }
    if context.holds_starts || start::overload(state, context).is_some() {
        return Triggered::Later;
    }
    if versions.len() * (body.inline_bytes() + trigger.trigger.inline_bytes()) > COPIED_BYTES_MAX {
        return Triggered::SendByReference;
    }

    events.push(take);
    for (index, version) in versions.into_iter().enumerate() {
        let acceptance = Acceptance {
            organization: organization.clone(),
            workflow: version.workflow.clone(),
            version: version.id.clone(),
            workflow_id: None,
            origin: Origin::Trigger,
            origin_ref: event.clone(),
            input: body.clone(),
            trigger: Some(trigger.trigger.clone()),
            seed: seed.derive(&[&index.to_le_bytes()]),
            start_key: start_key.filter(|_| index == 0),
            trace: trigger.trace,
        };
        start::accept(run.sibling(index), acceptance, context.now, events);
    }
    Triggered::Started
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
