//! Reads the results out of the history of a run that has ended.

use std::collections::BTreeMap;

use stepwell_model::{Arrival, Fact, FactKind, Finish, Keeps, Outcome, StepFact, StepId, StepKind, Timestamp, Value};

/// Returns the step events of a history, each with its index and its time.
pub(super) fn step_facts(history: &[Fact]) -> impl DoubleEndedIterator<Item = (usize, Timestamp, &StepId, &StepFact)> {
    history.iter().enumerate().filter_map(|(index, fact)| match fact.kind.unwrapped() {
        FactKind::Step { step, fact: step_fact } => Some((index, fact.at, step, step_fact)),
        _ => None,
    })
}

/// Returns the history with two more kinds of result. The first is an answer that had reached the run but not yet its
/// code, such as a finished task or an event. The second is the output that a person has supplied for a step.
pub(super) fn with_pending_results(history: &[Fact], scope: &Keeps) -> Vec<Fact> {
    let mut history = history.to_vec();
    let mut unfinished = BTreeMap::<StepId, Unfinished>::new();
    let resolved = match scope {
        Keeps::Resolved { step, output } => Some((step, Ok(Some(Value::Inline(output.clone()))))),
        _ => None,
    };
    for Fact { at, kind } in &mut history {
        let kind = if let FactKind::Kept(original) = kind { &mut **original } else { kind };
        match kind {
            FactKind::Step { step, fact: StepFact::Finished(result) } => {
                unfinished.remove(step);
                if let Some((_, outcome)) = resolved.as_ref().filter(|(resolved, _)| *resolved == step) {
                    result.outcome = outcome.clone();
                }
            }
            FactKind::Step { step, fact } => {
                let started = Unfinished { kind: StepKind::Run, started_at: *at, result: None };
                let entry = unfinished.entry(step.clone()).or_insert(started);
                match fact {
                    StepFact::Asked { ask: command, .. } => entry.kind = command.kind(),
                    StepFact::EffectBegun(effect) => entry.kind = effect.kind.unwrap_or(entry.kind),
                    _ => {}
                }
            }
            FactKind::Arrived(arrival) => {
                if let Arrival::Answer { step, answer } = &**arrival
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

    let mut results: Vec<Fact> = unfinished.into_iter().filter_map(|(step, entry)| entry.into_fact(step)).collect();
    results.sort_by_key(|fact| fact.at);
    let end = history.pop_if(|last| matches!(last.kind, FactKind::Ended(_)));
    history.into_iter().chain(results).chain(end).collect()
}

struct Unfinished {
    kind: StepKind,
    started_at: Timestamp,
    result: Option<(Timestamp, Outcome)>,
}

impl Unfinished {
    fn into_fact(self, step: StepId) -> Option<Fact> {
        let (at, outcome) = self.result?;
        let result = Finish {
            kind: self.kind,
            attempt: 1,
            started_at: self.started_at,
            outcome,
            busy_micros: 0,
            writes: Vec::new(),
        };
        Some(Fact { at, kind: FactKind::Step { step, fact: StepFact::Finished(result) } })
    }
}
