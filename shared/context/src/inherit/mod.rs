//! What a run inherits from the run before it: unread signals, results, and the record of side effects.
//!
//! Nothing here decides whether a side effect may be repeated. If a step's result is not inherited, its side effects
//! are still passed on, and the step is then stopped or allowed by the same rule as after a crash.

mod plan;
mod results;
pub(crate) mod unread;

use stepwell_ambient::{HashMap, HashSet};
use stepwell_model::{
    Acceptance, Arrival, Code, Effects, Fact, FactKind, Finish, Inheritance, Keeps, NeedsRelease, SideEffect, Signal,
    StepFact, StepId, StepKind, Timestamp, UpdateFact, Value,
};

use plan::Plan;
use results::{step_facts, with_pending_results};
use unread::inherited_signals;

/// Returns what the run inherits, or `None` if it inherits nothing or its history already has all of it.
pub fn inheritance_due(history: &[Fact]) -> Option<&Inheritance> {
    let FactKind::Accepted(acceptance) = &history.first()?.kind else { return None };
    let inherits = acceptance.terms.as_ref()?.inherits.as_ref()?;
    history.iter().all(|fact| fact.kind != FactKind::Inherited).then_some(inherits)
}

/// Returns the inherited events that `history` still lacks. `earlier` must have ended, and must include all that it
/// inherits itself.
pub fn inherited(history: &[Fact], earlier: &[Fact], now: Timestamp) -> Vec<Fact> {
    let Some(inheritance) = inheritance_due(history) else { return Vec::new() };
    let mut facts = inherited_signals(history, earlier, &inheritance.keeps);
    if inheritance.keeps != Keeps::UnreadSignals {
        let effects = Effects::of_history(earlier);
        let earlier = with_pending_results(earlier, &inheritance.keeps);
        let plan = Plan::new(&earlier, &effects, inheritance);
        if !inheritance.keeps.has_results() {
            facts.splice(0..0, signals_of_inherited_waits(&plan));
        }
        facts.extend(earlier_acceptance(&history[0], &earlier));
        facts.extend(release_requirement(&plan));
        facts.extend(undone_steps(&plan));
        facts.extend(inherited_results(&plan));
        facts.extend(effects_without_results(&plan));
        if inheritance.keeps.has_results() {
            facts.extend(open_waits(&plan));
        }
    }
    let copied = history.iter().filter(|fact| matches!(fact.kind, FactKind::Kept(_))).count();
    let facts =
        facts.into_iter().skip(copied).map(|Fact { at, kind }| Fact { at, kind: FactKind::Kept(Box::new(kind)) });
    facts.chain([Fact { at: now, kind: FactKind::Inherited }]).collect()
}

/// Describes at most `limit` side effects with no idempotency key that a reset from `step` would repeat.
pub fn changes_repeated_by_reset(
    history: &[Fact],
    from: stepwell_model::RunId,
    step: &StepId,
    limit: usize,
) -> Vec<String> {
    let inheritance = Inheritance { from, keeps: Keeps::Results(Some(step.clone())), resend: false };
    let effects = Effects::of_history(history);
    let history = with_pending_results(history, &inheritance.keeps);
    let plan = Plan::new(&history, &effects, &inheritance);
    let rerun_steps = effects
        .steps()
        .filter(|(step, effects)| !step.undo && !plan.inherits_result(step) && effects.child().is_none());
    let repeated = rerun_steps.filter_map(|(step, effects)| Some((step, effects.unrepeatable()?)));
    repeated.take(limit).map(|(step, effect)| format!("in {}, {}", step.describe(), effect.describe())).collect()
}

/// Returns the signals that inherited waits have read. An inherited wait consumes its signal again, and a retry
/// otherwise copies only unread signals.
fn signals_of_inherited_waits(plan: &Plan) -> Vec<Fact> {
    let mut facts = Vec::new();
    for (_, at, step, fact) in step_facts(plan.earlier) {
        if let StepFact::Finished(Finish { kind: StepKind::WaitForSignal, outcome: Ok(Some(body)), .. }) = fact
            && plan.inherits_result(step)
        {
            let signal = Signal::new(step.name.clone(), body.clone());
            facts.push(Fact { at, kind: FactKind::Arrived(Box::new(Arrival::Signal(signal))) });
        }
    }
    facts
}

/// Returns the earlier run's acceptance if its seed differs. A child that takes over from another child was accepted
/// with a seed of its own, but must derive its keys from the earlier seed. If the earlier child had continued as new,
/// its input is passed on too, because the inherited results belong to that input.
fn earlier_acceptance(own: &Fact, earlier: &[Fact]) -> Option<Fact> {
    let is_acceptance = |fact: &&Fact| matches!(fact.kind.unwrapped(), FactKind::Accepted(_));
    let latest = earlier.iter().rfind(is_acceptance)?;
    let (FactKind::Accepted(own), FactKind::Accepted(acceptance)) = (&own.kind, latest.kind.unwrapped()) else {
        return None;
    };
    if own.source.seed == acceptance.source.seed {
        return None;
    }
    let mut acceptance = Acceptance::clone(acceptance);
    acceptance.source.trigger = None;
    if !acceptance.has_continued() {
        acceptance.source.input = Value::null();
    }
    Some(Fact { at: latest.at, kind: FactKind::Accepted(Box::new(acceptance)) })
}

/// Returns the event that makes the new run wait for a release, if it must. Like a restored run, a run whose progress
/// was lost may have had side effects that its history lacks.
fn release_requirement(plan: &Plan) -> Option<Fact> {
    let end = plan.earlier.last()?;
    let lost_progress = plan.ending_error().is_some_and(|error| error.code == Code::ProgressUnknown);
    let need = match plan.effects.needs_release() {
        Some(need) => need,
        None if lost_progress => NeedsRelease { same_keys: true },
        None => return None,
    };
    if plan.inheritance.resends() {
        return None;
    }
    Some(Fact { at: end.at, kind: FactKind::NeedsRelease(need) })
}

/// Returns an event for each time that a step was undone, with the keys that the step had used. An undone step runs
/// again with new keys.
fn undone_steps(plan: &Plan) -> Vec<Fact> {
    let earlier = step_facts(plan.earlier).filter(|(.., fact)| matches!(fact, StepFact::Undone { .. }));
    let mut facts: Vec<Fact> = earlier
        .map(|(_, at, step, fact)| Fact { at, kind: FactKind::Step { step: step.clone(), fact: fact.clone() } })
        .collect();
    for step in &plan.undone {
        // This limit is enough for any real step, and small enough for the keys to fit in one message.
        let keys = plan.effects.of(step).entries().filter_map(|effect| effect.key).take(1000).collect();
        facts.push(Fact {
            at: plan.ended_at(),
            kind: FactKind::Step { step: step.clone(), fact: StepFact::Undone { keys } },
        });
    }
    facts
}

fn inherited_results(plan: &Plan) -> Vec<Fact> {
    let claims = plan.earlier.iter().filter(|fact| matches!(fact.kind.unwrapped(), FactKind::Claimed(_)));
    // The code sees the clock that its inherited steps saw.
    let first_claim = if plan.cutoff > 0 { claims.min_by_key(|fact| fact.at) } else { None };
    let original = |fact: &Fact| Fact { at: fact.at, kind: fact.kind.unwrapped().clone() };
    let mut facts = Vec::from_iter(first_claim.map(original));
    for (index, fact) in plan.earlier.iter().enumerate() {
        match fact.kind.unwrapped() {
            FactKind::Step { step, fact: StepFact::Finished(_) } if plan.inherits_result(step) => {
                facts.extend(plan.effects_of_inherited(step).map(|effect| effect_fact(step, effect, fact.at)));
                facts.push(original(fact));
            }
            FactKind::Update(update) if index < plan.cutoff && !matches!(**update, UpdateFact::Rejected { .. }) => {
                facts.push(original(fact));
            }
            FactKind::SecretRead(_) => facts.push(original(fact)),
            _ => {}
        }
    }
    facts
}

fn effects_without_results(plan: &Plan) -> Vec<Fact> {
    let mut facts = Vec::new();
    for (step, _) in plan.effects.steps().filter(|(step, _)| !plan.inherits_result(step)) {
        let effects = plan.effects_to_pass_on(step).into_iter();
        facts.extend(effects.map(|effect| effect_fact(step, effect, plan.ended_at())));
    }
    facts
}

fn effect_fact(step: &StepId, effect: SideEffect, at: Timestamp) -> Fact {
    Fact { at, kind: FactKind::Step { step: step.clone(), fact: StepFact::EffectBegun(effect) } }
}

/// Returns the start of each sleep or wait that had not completed, so that it ends at its original time.
fn open_waits(plan: &Plan) -> Vec<Fact> {
    let mut ends = HashMap::default();
    for (.., step, fact) in step_facts(plan.earlier) {
        if let StepFact::Finished(result) = fact {
            ends.insert(step, result.outcome.as_ref().err().map(|error| error.code));
        }
    }
    let mut facts = Vec::new();
    let mut seen = HashSet::default();
    for (index, at, step, fact) in step_facts(plan.earlier) {
        if let StepFact::Asked { ask: command, .. } = fact
            && command.until().is_some()
            && index <= plan.cutoff
            && ends.get(step).is_none_or(|error| *error == Some(Code::Cancelled))
            && seen.insert(step)
        {
            facts.push(Fact { at, kind: FactKind::Step { step: step.clone(), fact: fact.clone() } });
        }
    }
    facts
}
