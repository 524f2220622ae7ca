//! What a run inherits from the run before it: unread signals, results, and the record of side effects.
//!
//! Nothing here decides whether a side effect may be repeated. If a step's result is not inherited, its side effects
//! are still passed on, and the step is then stopped or allowed by the same rule as after a crash.

mod plan;
mod results;
pub(crate) mod unread;

use stepwell_ambient::{HashMap, HashSet};
use stepwell_model::{
    Acceptance, Code, Effects, HistoryEvent, HistoryEventKind, InboxMessage, Inheritance, InheritanceScope,
    NeedsRelease, SideEffect, Signal, StepEvent, StepId, StepKind, StepResult, Timestamp, UpdateEvent, Value,
};

use plan::Plan;
use results::{step_events, with_pending_results};
use unread::inherited_signals;

/// Returns what the run inherits, or `None` if it inherits nothing or its history already has all of it.
pub fn inheritance_due(history: &[HistoryEvent]) -> Option<&Inheritance> {
    let HistoryEventKind::Accepted(acceptance) = &history.first()?.kind else { return None };
    let inherits = acceptance.parameters.as_ref()?.inherits.as_ref()?;
    history.iter().all(|event| event.kind != HistoryEventKind::InheritanceCompleted).then_some(inherits)
}

/// Returns the inherited events that `history` still lacks. `earlier` must have ended, and must include all that it
/// inherits itself.
pub fn inherited(history: &[HistoryEvent], earlier: &[HistoryEvent], now: Timestamp) -> Vec<HistoryEvent> {
    let Some(inheritance) = inheritance_due(history) else { return Vec::new() };
    let mut events = inherited_signals(history, earlier, &inheritance.scope);
    if inheritance.scope != InheritanceScope::UnreadSignals {
        let effects = Effects::of_history(earlier);
        let earlier = with_pending_results(earlier, &inheritance.scope);
        let plan = Plan::new(&earlier, &effects, inheritance);
        if !inheritance.scope.has_results() {
            events.splice(0..0, signals_of_inherited_waits(&plan));
        }
        events.extend(earlier_acceptance(&history[0], &earlier));
        events.extend(release_requirement(&plan));
        events.extend(undone_steps(&plan));
        events.extend(inherited_results(&plan));
        events.extend(effects_without_results(&plan));
        if inheritance.scope.has_results() {
            events.extend(open_waits(&plan));
        }
    }
    let copied = history.iter().filter(|event| matches!(event.kind, HistoryEventKind::Inherited(_))).count();
    let events = events
        .into_iter()
        .skip(copied)
        .map(|HistoryEvent { at, kind }| HistoryEvent { at, kind: HistoryEventKind::Inherited(Box::new(kind)) });
    events.chain([HistoryEvent { at: now, kind: HistoryEventKind::InheritanceCompleted }]).collect()
}

/// Describes at most `limit` side effects with no idempotency key that a reset from `step` would repeat.
pub fn effects_repeated_by_reset(
    history: &[HistoryEvent],
    from: stepwell_model::RunId,
    step: &StepId,
    limit: usize,
) -> Vec<String> {
    let inheritance = Inheritance { from, scope: InheritanceScope::Results(Some(step.clone())), resend: false };
    let effects = Effects::of_history(history);
    let history = with_pending_results(history, &inheritance.scope);
    let plan = Plan::new(&history, &effects, &inheritance);
    let rerun_steps = effects
        .steps()
        .filter(|(step, effects)| !step.undo && !plan.inherits_result(step) && effects.child().is_none());
    let repeated = rerun_steps.filter_map(|(step, effects)| Some((step, effects.unrepeatable()?)));
    repeated.take(limit).map(|(step, effect)| format!("in {}, {}", step.describe(), effect.describe())).collect()
}

/// Returns the signals that inherited waits have read. An inherited wait consumes its signal again, and a retry
/// otherwise copies only unread signals.
fn signals_of_inherited_waits(plan: &Plan) -> Vec<HistoryEvent> {
    let mut events = Vec::new();
    for (_, at, step, event) in step_events(plan.earlier) {
        if let StepEvent::Finished(StepResult { kind: StepKind::WaitForSignal, outcome: Ok(Some(body)), .. }) = event
            && plan.inherits_result(step)
        {
            let signal = Signal::new(step.name.clone(), body.clone());
            events.push(HistoryEvent {
                at,
                kind: HistoryEventKind::MessageReceived(Box::new(InboxMessage::Signal(signal))),
            });
        }
    }
    events
}

/// Returns the earlier run's acceptance if its seed differs. A child that takes over from another child was accepted
/// with a seed of its own, but must derive its keys from the earlier seed. If the earlier child had continued as new,
/// its input is passed on too, because the inherited results belong to that input.
fn earlier_acceptance(own: &HistoryEvent, earlier: &[HistoryEvent]) -> Option<HistoryEvent> {
    let is_acceptance = |event: &&HistoryEvent| matches!(event.kind.original(), HistoryEventKind::Accepted(_));
    let latest = earlier.iter().rfind(is_acceptance)?;
    let (HistoryEventKind::Accepted(own), HistoryEventKind::Accepted(acceptance)) = (&own.kind, latest.kind.original())
    else {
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
    Some(HistoryEvent { at: latest.at, kind: HistoryEventKind::Accepted(Box::new(acceptance)) })
}

/// Returns the event that makes the new run wait for a release, if it must. Like a restored run, a run whose progress
/// was lost may have had side effects that its history lacks.
fn release_requirement(plan: &Plan) -> Option<HistoryEvent> {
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
    Some(HistoryEvent { at: end.at, kind: HistoryEventKind::NeedsRelease(need) })
}

/// Returns an event for each time that a step was undone, with the keys that the step had used. An undone step runs
/// again with new keys.
fn undone_steps(plan: &Plan) -> Vec<HistoryEvent> {
    let earlier = step_events(plan.earlier).filter(|(.., event)| matches!(event, StepEvent::Undone { .. }));
    let mut events: Vec<HistoryEvent> = earlier
        .map(|(_, at, step, event)| HistoryEvent {
            at,
            kind: HistoryEventKind::Step { step: step.clone(), event: event.clone() },
        })
        .collect();
    for step in &plan.undone {
        // This limit is enough for any real step, and small enough for the keys to fit in one message.
        let keys = plan.effects.of(step).entries().filter_map(|effect| effect.key).take(1000).collect();
        events.push(HistoryEvent {
            at: plan.ended_at(),
            kind: HistoryEventKind::Step { step: step.clone(), event: StepEvent::Undone { keys } },
        });
    }
    events
}

fn inherited_results(plan: &Plan) -> Vec<HistoryEvent> {
    let claims = plan.earlier.iter().filter(|event| matches!(event.kind.original(), HistoryEventKind::Claimed(_)));
    // The code sees the clock that its inherited steps saw.
    let first_claim = if plan.cutoff > 0 { claims.min_by_key(|event| event.at) } else { None };
    let original = |event: &HistoryEvent| HistoryEvent { at: event.at, kind: event.kind.original().clone() };
    let mut events = Vec::from_iter(first_claim.map(original));
    for (index, event) in plan.earlier.iter().enumerate() {
        match event.kind.original() {
            HistoryEventKind::Step { step, event: StepEvent::Finished(_) } if plan.inherits_result(step) => {
                events.extend(plan.effects_of_inherited(step).map(|effect| effect_event(step, effect, event.at)));
                events.push(original(event));
            }
            HistoryEventKind::Update(update)
                if index < plan.cutoff && !matches!(**update, UpdateEvent::Rejected { .. }) =>
            {
                events.push(original(event));
            }
            HistoryEventKind::SecretRead(_) => events.push(original(event)),
            _ => {}
        }
    }
    events
}

fn effects_without_results(plan: &Plan) -> Vec<HistoryEvent> {
    let mut events = Vec::new();
    for (step, _) in plan.effects.steps().filter(|(step, _)| !plan.inherits_result(step)) {
        let effects = plan.effects_to_pass_on(step).into_iter();
        events.extend(effects.map(|effect| effect_event(step, effect, plan.ended_at())));
    }
    events
}

fn effect_event(step: &StepId, effect: SideEffect, at: Timestamp) -> HistoryEvent {
    HistoryEvent { at, kind: HistoryEventKind::Step { step: step.clone(), event: StepEvent::EffectIntent(effect) } }
}

/// Returns the start of each sleep or wait that had not completed, so that it ends at its original time.
fn open_waits(plan: &Plan) -> Vec<HistoryEvent> {
    let mut ends = HashMap::default();
    for (.., step, event) in step_events(plan.earlier) {
        if let StepEvent::Finished(result) = event {
            ends.insert(step, result.outcome.as_ref().err().map(|error| error.code));
        }
    }
    let mut events = Vec::new();
    let mut seen = HashSet::default();
    for (index, at, step, event) in step_events(plan.earlier) {
        if let StepEvent::CommandIssued { command, .. } = event
            && command.until().is_some()
            && index <= plan.cutoff
            && ends.get(step).is_none_or(|error| *error == Some(Code::Cancelled))
            && seen.insert(step)
        {
            events.push(HistoryEvent { at, kind: HistoryEventKind::Step { step: step.clone(), event: event.clone() } });
        }
    }
    events
}
