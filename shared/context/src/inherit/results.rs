//! Reads the results out of the history of a run that has ended.

use std::collections::BTreeMap;

use stepwell_model::{
    HistoryEvent, HistoryEventKind, InboxMessage, InheritanceScope, Outcome, StepEvent, StepId, StepKind, StepResult,
    Timestamp, Value,
};

/// Returns the step events of a history, each with its index and its time.
pub(super) fn step_events(
    history: &[HistoryEvent],
) -> impl DoubleEndedIterator<Item = (usize, Timestamp, &StepId, &StepEvent)> {
    history.iter().enumerate().filter_map(|(index, event)| match event.kind.original() {
        HistoryEventKind::Step { step, event: step_event } => Some((index, event.at, step, step_event)),
        _ => None,
    })
}

/// Returns the history with two more kinds of result. The first is an answer that had reached the run but not yet its
/// code, such as a finished task or an event. The second is the output that a person has supplied for a step.
pub(super) fn with_pending_results(history: &[HistoryEvent], scope: &InheritanceScope) -> Vec<HistoryEvent> {
    let mut history = history.to_vec();
    let mut unfinished = BTreeMap::<StepId, Unfinished>::new();
    let resolved = match scope {
        InheritanceScope::Resolved { step, output } => Some((step, Ok(Some(Value::Inline(output.clone()))))),
        _ => None,
    };
    for HistoryEvent { at, kind } in &mut history {
        let kind = if let HistoryEventKind::Inherited(original) = kind { &mut **original } else { kind };
        match kind {
            HistoryEventKind::Step { step, event: StepEvent::Finished(result) } => {
                unfinished.remove(step);
                if let Some((_, outcome)) = resolved.as_ref().filter(|(resolved, _)| *resolved == step) {
                    result.outcome = outcome.clone();
                }
            }
            HistoryEventKind::Step { step, event } => {
                let started = Unfinished { kind: StepKind::Run, started_at: *at, result: None };
                let entry = unfinished.entry(step.clone()).or_insert(started);
                match event {
                    StepEvent::CommandIssued { command, .. } => entry.kind = command.kind(),
                    StepEvent::EffectIntent(effect) => entry.kind = effect.kind.unwrap_or(entry.kind),
                    _ => {}
                }
            }
            HistoryEventKind::MessageReceived(message) => {
                if let InboxMessage::Answer { step, answer } = &**message
                    && let Some(entry) = unfinished.get_mut(step)
                {
                    entry.result = answer.outcome().filter(Result::is_ok).map(|outcome| (*at, outcome));
                }
            }
            _ => {}
        }
    }
    if let Some((step, outcome)) = resolved
        && let Some(entry) = unfinished.get_mut(step)
    {
        entry.result = Some((entry.started_at, outcome));
    }

    let mut results: Vec<HistoryEvent> =
        unfinished.into_iter().filter_map(|(step, entry)| entry.into_event(step)).collect();
    results.sort_by_key(|event| event.at);
    let end = history.pop_if(|last| matches!(last.kind, HistoryEventKind::Ended(_)));
    history.into_iter().chain(results).chain(end).collect()
}

struct Unfinished {
    kind: StepKind,
    started_at: Timestamp,
    result: Option<(Timestamp, Outcome)>,
}

impl Unfinished {
    fn into_event(self, step: StepId) -> Option<HistoryEvent> {
        let (at, outcome) = self.result?;
        let result = StepResult {
            kind: self.kind,
            attempt: 1,
            started_at: self.started_at,
            outcome,
            busy_micros: 0,
            writes: Vec::new(),
        };
        Some(HistoryEvent { at, kind: HistoryEventKind::Step { step, event: StepEvent::Finished(result) } })
    }
}
