//! How much room a history event takes, and which user values it holds.

use crate::{
    Answer, Document, Ending, Failure, HistoryEvent, HistoryEventKind, InboxMessage, Signal, SignalStart, StepCommand,
    StepEvent, StepResult, Update, UpdateEvent, Value, codec,
};

/// A page ends with the history event that brings it to this weight.
pub const PAGE_BYTES: usize = 128 * 1024;

/// Takes as many of `events` as fit in one message.
pub fn page(events: &mut impl Iterator<Item = HistoryEvent>) -> Vec<HistoryEvent> {
    let (mut page, mut bytes) = (Vec::new(), 0);
    while bytes < PAGE_BYTES
        && let Some(event) = events.next()
    {
        bytes += event.weight();
        page.push(event);
    }
    page
}

impl HistoryEvent {
    /// Estimates the event's size in a message. The estimate is never much too low.
    pub fn weight(&self) -> usize {
        let inline = |value: &Option<Value>| value.as_ref().map_or(0, Value::inline_bytes);
        // The events that every run has are estimated from their fields, which is many times faster than encoding them.
        80 + match &self.kind {
            HistoryEventKind::Claimed(_)
            | HistoryEventKind::Woken
            | HistoryEventKind::Queued(_)
            | HistoryEventKind::Admitted => 0,
            HistoryEventKind::Accepted(accepted) if accepted.parameters.is_none() => {
                let names = accepted.workflow.len() + accepted.origin_ref.len();
                let values = accepted.source.input.inline_bytes() + inline(&accepted.source.trigger);
                100 + names + values + accepted.workflow_id.as_ref().map_or(0, String::len)
            }
            HistoryEventKind::Step { step, event: StepEvent::Finished(StepResult { outcome, writes, .. }) }
                if writes.is_empty() =>
            {
                step.name.len() + outcome.as_ref().map_or_else(|error| error.weight(), inline)
            }
            HistoryEventKind::Ended(Ending::Completed(output)) => inline(output),
            HistoryEventKind::Ended(ending) if ending.error().is_some() => ending.error().map_or(0, Failure::weight),
            other => codec::length(other),
        }
    }
}

/// Defines the methods that return the user values, once for `&` and once for `&mut`. No history event has more than
/// two values.
macro_rules! values {
    ($name:ident, $pair:ident, $($mut:tt)?) => {
        impl StepCommand {
            fn $pair(&$($mut)? self) -> [Option<&$($mut)? Value>; 2] {
                match self {
                    Self::Child { launch, .. } => {
                        let signal: Option<&$($mut)? Signal> = (&$($mut)? launch.signal).into();
                        [Some(&$($mut)? launch.input.value), signal.map(|signal| &$($mut)? signal.body)]
                    }
                    Self::Emit { body: Document { value, .. }, .. }
                    | Self::Send { signal: Signal { body: value, .. }, .. }
                    | Self::Approval { data: Some(value), .. } => [Some(value), None],
                    Self::Task(spec) => [Some(&$($mut)? spec.input), None],
                    _ => [None, None],
                }
            }

            pub fn $name(&$($mut)? self) -> impl Iterator<Item = &$($mut)? Value> {
                self.$pair().into_iter().flatten()
            }
        }

        impl HistoryEventKind {
            fn $pair(&$($mut)? self) -> [Option<&$($mut)? Value>; 2] {
                let value = match self {
                    Self::Inherited(original) => return original.$pair(),
                    Self::Step { event: StepEvent::CommandIssued { command, .. }, .. } => return command.$pair(),
                    Self::Accepted(accepted) => {
                        return [Some(&$($mut)? accepted.source.input), (&$($mut)? accepted.source.trigger).into()];
                    }
                    Self::Step { event: StepEvent::Finished(StepResult { outcome: Ok(Some(value)), .. }), .. }
                    | Self::Ended(Ending::Completed(Some(value)) | Ending::ContinuedAsNew(value)) => Some(value),
                    Self::MessageReceived(message) => match &$($mut)? **message {
                        InboxMessage::Signal(Signal { body, start, .. }) => {
                            let start: Option<&$($mut)? Box<SignalStart>> = start.into();
                            return [Some(body), start.map(|start| &$($mut)? start.trigger)];
                        }
                        InboxMessage::Update(Update { body, .. })
                        | InboxMessage::Answer { answer: Answer::Outcome(Ok(Some(body))) | Answer::Event { body, .. }, .. } => Some(body),
                        _ => None,
                    },
                    Self::Update(event) => match &$($mut)? **event {
                        UpdateEvent::Accepted(Update { body, .. }) | UpdateEvent::Finished { outcome: Ok(Some(body)), .. } => Some(body),
                        _ => None,
                    },
                    _ => None,
                };
                [value, None]
            }

            pub fn $name(&$($mut)? self) -> impl Iterator<Item = &$($mut)? Value> {
                self.$pair().into_iter().flatten()
            }
        }
    };
}

values!(values, pair,);
values!(values_mut, pair_mut, mut);
