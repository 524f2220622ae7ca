//! What a run takes over from the one before it: unread signals, which steps were undone and, for a reset, results.

use bytes::Bytes;
use stepwell_ambient::{HashMap, HashSet};
use stepwell_model::{
    Awaited, Code, Digest, Fact, FactKind, Finish, Inheritance, Keeps, StepFact, StepId, StepKind, Timestamp,
    UpdateFact, Value,
};

use crate::unread::inherited_signals;

/// Unless the history has it all.
pub fn inheritance_due(history: &[Fact]) -> Option<&Inheritance> {
    let FactKind::Accepted(acceptance) = &history.first()?.kind else { return None };
    let inherits = acceptance.terms.as_ref()?.inherits.as_ref()?;
    history.iter().all(|fact| fact.kind != FactKind::Inherited).then_some(inherits)
}

/// The facts that `history` still lacks. `earlier` has ended, and lacks none of its own.
pub fn inherited(history: &[Fact], earlier: &[Fact], now: Timestamp) -> Vec<Fact> {
    let Some(Inheritance { keeps, .. }) = inheritance_due(history) else { return Vec::new() };
    let mut facts = inherited_signals(history, earlier, keeps);
    if *keeps != Keeps::UnreadSignals {
        facts.extend(undone(earlier));
    }
    match keeps {
        Keeps::UnreadSignals | Keeps::Undos => {}
        Keeps::Results(step) => facts.extend(results(earlier, step.as_ref(), true)),
        Keeps::ResultsAndChanges => facts.extend(results(earlier, None, false)),
        Keeps::Resolved(step, output) => facts.extend(results(&resolved(earlier, step, output), None, false)),
    }
    let copied = history.iter().filter(|fact| matches!(fact.kind, FactKind::Kept(_))).count();
    let facts =
        facts.into_iter().skip(copied).map(|Fact { at, kind }| Fact { at, kind: FactKind::Kept(Box::new(kind)) });
    facts.chain([Fact { at: now, kind: FactKind::Inherited }]).collect()
}

fn step_facts(history: &[Fact]) -> impl DoubleEndedIterator<Item = (usize, Timestamp, &StepId, &StepFact)> {
    history.iter().enumerate().filter_map(|(place, fact)| match fact.kind.unwrapped() {
        FactKind::Step(step, step_fact) => Some((place, fact.at, step, step_fact)),
        _ => None,
    })
}

fn undid(step: &StepId, fact: &StepFact) -> Option<StepId> {
    let worked = matches!(fact, StepFact::Finished(Finish { kind: StepKind::Undo, outcome: Ok(_), .. }));
    worked.then(|| StepId { undo: false, ..step.clone() })
}

fn undone(earlier: &[Fact]) -> Vec<Fact> {
    let (mut facts, mut keys) = (Vec::new(), HashMap::<&StepId, Vec<Digest>>::default());
    for (_, at, step, fact) in step_facts(earlier) {
        match (fact, undid(step, fact)) {
            (StepFact::EffectBegun { key: Some(key), .. }, _) => keys.entry(step).or_default().push(*key),
            (StepFact::Undone { .. }, _) => facts.push(Fact { at, kind: FactKind::Step(step.clone(), fact.clone()) }),
            (_, Some(step)) => {
                // Enough for any real step, and few enough for a message.
                let keys = keys.get(&step).into_iter().flatten().take(1000).copied().collect();
                facts.push(Fact { at, kind: FactKind::Step(step, StepFact::Undone { keys }) });
            }
            _ => {}
        }
    }
    facts
}

/// The history as if `step` had worked.
fn resolved(earlier: &[Fact], step: &StepId, output: &Bytes) -> Vec<Fact> {
    let mended = |Fact { at, kind }: &Fact| {
        let kind = match kind.unwrapped() {
            FactKind::Step(other, StepFact::Finished(finish)) if other == step => {
                let outcome = Ok(Some(Value::Inline(output.clone())));
                FactKind::Step(step.clone(), StepFact::Finished(Finish { outcome, ..finish.clone() }))
            }
            _ => kind.clone(),
        };
        Fact { at: *at, kind }
    };
    earlier.iter().map(mended).collect()
}

/// The failed steps that may have changed something with no key, so that to run them again could repeat that.
fn changed_and_failed(earlier: &[Fact]) -> HashSet<&StepId> {
    let (mut unkeyed, mut steps) = (HashMap::<&StepId, i32>::default(), HashSet::default());
    for (.., step, fact) in step_facts(earlier) {
        match fact {
            StepFact::EffectBegun { key: None, .. } => *unkeyed.entry(step).or_default() += 1,
            StepFact::EffectRefused { key: None } => *unkeyed.entry(step).or_default() -= 1,
            StepFact::Finished(Finish { outcome: Err(error), .. })
                if error.code.leaves_doubt() || unkeyed.get(step).is_some_and(|count| *count > 0) =>
            {
                steps.insert(step);
            }
            _ => {}
        }
    }
    steps
}

fn results(earlier: &[Fact], chosen: Option<&StepId>, resend: bool) -> Vec<Fact> {
    let is_chosen = |(.., step, fact): &(_, _, &StepId, &StepFact)| {
        Some(*step) == chosen && !matches!(fact, StepFact::Undone { .. })
    };
    let cut = step_facts(earlier).find(is_chosen).map_or(earlier.len(), |(place, ..)| place);
    let mut dropped: HashSet<StepId> = step_facts(earlier).filter_map(|(_, _, step, fact)| undid(step, fact)).collect();
    let changed = changed_and_failed(earlier);
    if chosen.is_none() {
        dropped.extend(at_fault(earlier).into_iter().filter(|step| resend || !changed.contains(step)));
    }
    let finished = step_facts(earlier).filter(|(.., fact)| matches!(fact, StepFact::Finished(_)));
    let ends: HashMap<&StepId, usize> = finished.map(|(place, _, step, _)| (step, place)).collect();
    dropped.extend(ends.iter().filter(|(_, place)| **place >= cut).map(|(step, _)| (*step).clone()));

    let mut clock =
        earlier.iter().filter(|fact| matches!(fact.kind.unwrapped(), FactKind::Claimed(_))).min_by_key(|fact| fact.at);
    let kept = earlier[..cut].iter().filter(|whole| match whole.kind.unwrapped() {
        FactKind::Claimed(_) => clock.take_if(|first| std::ptr::eq(*first, *whole)).is_some(),
        FactKind::Update(fact) => !matches!(**fact, UpdateFact::Rejected(..)),
        FactKind::SecretRead(_) => true,
        FactKind::Step(step, _) if step.undo || dropped.contains(step) => false,
        FactKind::Step(_, StepFact::Finished(Finish { outcome: Err(error), .. })) => error.code != Code::Cancelled,
        FactKind::Step(_, StepFact::Finished(_)) => true,
        // For a reset of the reset.
        FactKind::Step(step, StepFact::EffectBegun { .. } | StepFact::EffectRefused { .. })
            if changed.contains(step) =>
        {
            true
        }
        // A step that was cut off in the middle of a change is in doubt in the new run too.
        FactKind::Step(step, StepFact::TryStarted { .. } | StepFact::EffectRefused { .. }) => !ends.contains_key(step),
        FactKind::Step(step, StepFact::EffectBegun { key, .. }) => key.is_some() || !ends.contains_key(step),
        _ => false,
    });
    let kept = kept.map(|fact| Fact { at: fact.at, kind: fact.kind.unwrapped().clone() });
    let cut_off = held_by_workers(&earlier[..cut])
        .into_iter()
        .filter(|(step, _)| !ends.contains_key(step) && Some(*step) != chosen);
    let doubts = cut_off.flat_map(|(step, at)| {
        [StepFact::TryStarted { attempt: 1 }, StepFact::EffectBegun { key: None, request: None }]
            .map(|fact| Fact { at, kind: FactKind::Step(step.clone(), fact) })
    });
    kept.chain(doubts).collect()
}

/// The tasks whose last try a worker has taken, and when.
fn held_by_workers(history: &[Fact]) -> std::collections::BTreeMap<&StepId, Timestamp> {
    let mut held = std::collections::BTreeMap::new();
    for Fact { at, kind } in history {
        match kind {
            FactKind::Registered(pending) if let Awaited::Task(task) = &pending.what => {
                if task.lease.is_some() {
                    held.insert(&pending.step, *at)
                } else {
                    held.remove(&pending.step)
                }
            }
            FactKind::Step(step, StepFact::TryFailed { .. }) => held.remove(step),
            _ => None,
        };
    }
    held
}

/// The failed steps that a reset with no chosen step runs again.
///
/// That is the one whose error ended the run. Since code may wrap an error or go on to clean up, it is also the last that
/// failed and any that no step came after, unless their outcome is unknown.
fn at_fault(earlier: &[Fact]) -> Vec<StepId> {
    let ending =
        earlier.last().and_then(|last| if let FactKind::Ended(ending) = &last.kind { ending.error() } else { None });
    let finished = step_facts(earlier).filter_map(|(_, at, step, fact)| match fact {
        StepFact::Finished(finish) if !step.undo => Some((at, step, finish)),
        _ => None,
    });
    let (mut steps, mut last_began, mut is_last, mut found) = (Vec::new(), Timestamp(0), true, false);
    for (at, step, Finish { started_at, outcome, .. }) in finished.rev() {
        if let Some((error, ending)) = outcome.as_ref().err().zip(ending) {
            let suspect = std::mem::take(&mut is_last) || last_began < at;
            let ended_it =
                error.code == ending.code && error.message == ending.message && !std::mem::replace(&mut found, true);
            steps.extend((ended_it || (suspect && !error.code.leaves_doubt())).then(|| step.clone()));
        }
        last_began = last_began.max(*started_at);
    }
    steps
}
