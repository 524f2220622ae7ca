//! What a run takes over from the one before it: unread signals, results, and the record of effects.
//!
//! Nothing here decides whether a change may be made again. A step whose result is not kept gets its effects handed on,
//! and is then stopped or let through by the same rule as after a crash.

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

/// Unless the history has it all.
pub fn inheritance_due(history: &[Fact]) -> Option<&Inheritance> {
    let FactKind::Accepted(acceptance) = &history.first()?.kind else { return None };
    let inherits = acceptance.terms.as_ref()?.inherits.as_ref()?;
    history.iter().all(|fact| fact.kind != FactKind::Inherited).then_some(inherits)
}

/// The facts that `history` still lacks. `earlier` has ended, and lacks none of its own.
pub fn inherited(history: &[Fact], earlier: &[Fact], now: Timestamp) -> Vec<Fact> {
    let Some(inheritance) = inheritance_due(history) else { return Vec::new() };
    let mut facts = inherited_signals(history, earlier, &inheritance.keeps);
    if inheritance.keeps != Keeps::UnreadSignals {
        let effects = Effects::of_history(earlier);
        let earlier = with_pending_results(earlier, &inheritance.keeps);
        let plan = Plan::new(&earlier, &effects, inheritance);
        if !inheritance.keeps.has_results() {
            facts.splice(0..0, signals_of_kept_waits(&plan));
        }
        facts.extend(source(&history[0], &earlier));
        facts.extend(need_of_release(&plan));
        facts.extend(undone_steps(&plan));
        facts.extend(kept_results(&plan));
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

/// Names the changes with no key that a reset from `step` would make again, at most `limit` of them.
pub fn changes_repeated_by_reset(
    history: &[Fact],
    from: stepwell_model::RunId,
    step: &StepId,
    limit: usize,
) -> Vec<String> {
    let inheritance = Inheritance { from, keeps: Keeps::Results(Some(step.clone())), resend: false };
    let (effects, history) = (Effects::of_history(history), with_pending_results(history, &inheritance.keeps));
    let plan = Plan::new(&history, &effects, &inheritance);
    let again = effects.steps().filter(|(step, effects)| !step.undo && !plan.keeps(step) && effects.child().is_none());
    let changes = again.filter_map(|(step, effects)| Some((step, effects.unrepeatable()?)));
    changes.take(limit).map(|(step, change)| format!("in {}, {}", step.describe(), change.describe())).collect()
}

/// A kept wait uses its signal up again, and a retry copies only the signals that were not read.
fn signals_of_kept_waits(plan: &Plan) -> Vec<Fact> {
    let mut facts = Vec::new();
    for (_, at, step, fact) in step_facts(plan.earlier) {
        if let StepFact::Finished(Finish { kind: StepKind::WaitForSignal, outcome: Ok(Some(body)), .. }) = fact
            && plan.keeps(step)
        {
            let signal = Signal::new(step.name.clone(), body.clone());
            facts.push(Fact { at, kind: FactKind::Arrived(Box::new(Arrival::Signal(signal))) });
        }
    }
    facts
}

/// A child that takes over from another was accepted with a seed of its own, and must use the other's for its keys.
/// If the other had continued as new, its input is the one that goes with its results.
fn source(own: &Fact, earlier: &[Fact]) -> Option<Fact> {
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

/// A run whose progress was lost may have made changes that its history lacks, just as a restored one.
fn need_of_release(plan: &Plan) -> Option<Fact> {
    let end = plan.earlier.last()?;
    let lost_progress = plan.ending_error().is_some_and(|error| error.code == Code::ProgressUnknown);
    let need = plan.effects.needs_release().or(lost_progress.then_some(NeedsRelease { same_keys: true }))?;
    (!plan.inheritance.resends()).then_some(Fact { at: end.at, kind: FactKind::NeedsRelease(need) })
}

/// An undone step runs again with new keys, so each undoing is handed on along with the keys that it has spent.
fn undone_steps(plan: &Plan) -> Vec<Fact> {
    let earlier = step_facts(plan.earlier).filter(|(.., fact)| matches!(fact, StepFact::Undone { .. }));
    let mut facts: Vec<Fact> =
        earlier.map(|(_, at, step, fact)| Fact { at, kind: FactKind::Step(step.clone(), fact.clone()) }).collect();
    for step in &plan.undone {
        // Enough for any real step, and few enough for a message.
        let keys = plan.effects.of(step).entries().filter_map(|effect| effect.key).take(1000).collect();
        facts.push(Fact { at: plan.ended_at(), kind: FactKind::Step(step.clone(), StepFact::Undone { keys }) });
    }
    facts
}

fn kept_results(plan: &Plan) -> Vec<Fact> {
    let claims = plan.earlier.iter().filter(|fact| matches!(fact.kind.unwrapped(), FactKind::Claimed(_)));
    // The code sees the clock that its kept steps saw.
    let first_claim = claims.min_by_key(|fact| fact.at).filter(|_| plan.cut > 0);
    let unwrapped = |fact: &Fact| Fact { at: fact.at, kind: fact.kind.unwrapped().clone() };
    let mut facts = Vec::from_iter(first_claim.map(unwrapped));
    for (index, fact) in plan.earlier.iter().enumerate() {
        match fact.kind.unwrapped() {
            FactKind::Step(step, StepFact::Finished(_)) if plan.keeps(step) => {
                facts.extend(plan.effects_of_kept(step).map(|effect| effect_fact(step, effect, fact.at)));
                facts.push(unwrapped(fact));
            }
            FactKind::Update(update) if index < plan.cut && !matches!(**update, UpdateFact::Rejected(..)) => {
                facts.push(unwrapped(fact));
            }
            FactKind::SecretRead(_) => facts.push(unwrapped(fact)),
            _ => {}
        }
    }
    facts
}

fn effects_without_results(plan: &Plan) -> Vec<Fact> {
    let mut facts = Vec::new();
    for (step, _) in plan.effects.steps().filter(|(step, _)| !plan.keeps(step)) {
        let effects = plan.effects_to_hand_on(step).into_iter();
        facts.extend(effects.map(|effect| effect_fact(step, effect, plan.ended_at())));
    }
    facts
}

fn effect_fact(step: &StepId, effect: SideEffect, at: Timestamp) -> Fact {
    Fact { at, kind: FactKind::Step(step.clone(), StepFact::EffectBegun(effect)) }
}

/// The beginning of each sleep or wait that had not run its course, so that it ends at the same time as it would have.
fn open_waits(plan: &Plan) -> Vec<Fact> {
    let mut ends = HashMap::default();
    for (.., step, fact) in step_facts(plan.earlier) {
        if let StepFact::Finished(finish) = fact {
            ends.insert(step, finish.outcome.as_ref().err().map(|error| error.code));
        }
    }
    let (mut facts, mut seen) = (Vec::new(), HashSet::default());
    for (index, at, step, fact) in step_facts(plan.earlier) {
        if let StepFact::Asked { ask, .. } = fact
            && ask.until().is_some()
            && index <= plan.cut
            && ends.get(step).is_none_or(|error| *error == Some(Code::Cancelled))
            && seen.insert(step)
        {
            facts.push(Fact { at, kind: FactKind::Step(step.clone(), fact.clone()) });
        }
    }
    facts
}
