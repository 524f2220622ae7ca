//! Keeps a step from repeating a side effect, and tells the user which side effect has stopped the step.

use stepwell_ambient::HashSet;
use stepwell_model::{Code, Digest, EffectStatus, Failure, SideEffect, StepEffects, StepId, StepKind};

use crate::steps::open::Step;
use crate::{Call, RunContext};

const RESET_ADVICE: &str =
    "Find out whether it did. If so, reset the run with this step's `output`; if not, reset it with `resend`.";
const REQUEST_ADVICE: &str = "If the request is safe to repeat, as a model call, a query or an upsert is, set \
                              `idempotent: true` on the step or in the workflow's `stepDefaults`. Otherwise send the \
                              step's `idempotencyKey` as its Idempotency-Key header.";
const TASK_ADVICE: &str = "If the task is safe to repeat, set `idempotent: true` on it.";

/// Decides which requests with a side effect one attempt may send.
#[derive(Default)]
pub(crate) struct RepeatGuard {
    /// The idempotency keys of earlier attempts that this attempt has not sent yet. Until it has sent them all, a new
    /// key may belong to an old request for which a library has generated another random key.
    unsent_keys: HashSet<Digest>,
    /// Requests that took effect or may have, but that looked like failures to the code. A library would retry such
    /// requests.
    unconfirmed: Vec<(Target, SideEffect)>,
}

/// A request's method and path. A retry may change the host, the query and the body, but not the method or the path.
#[derive(Clone, PartialEq)]
pub(crate) struct Target(String);

impl Target {
    pub fn new(method: &str, url: &str) -> Self {
        let after_scheme = url.split_once("://").map_or(url, |(_, rest)| rest);
        let without_query = after_scheme.split(['?', '#']).next().unwrap_or_default();
        let path = without_query.split_once('/').map_or("", |(_, path)| path);
        Self([method, " ", path].concat())
    }
}

impl RepeatGuard {
    pub fn new(earlier: &StepEffects) -> Self {
        let unsent_keys = earlier.side_effects().filter(|effect| !effect.idempotent).filter_map(|effect| effect.key);
        Self { unsent_keys: unsent_keys.collect(), unconfirmed: Vec::new() }
    }

    /// Notes that a request is being sent, or returns as an error the earlier request that it might repeat.
    pub fn admit(&mut self, key: Option<Digest>, target: &Target, earlier: &StepEffects) -> Result<(), SideEffect> {
        let was_sent_before = earlier.has_sent(key);
        if was_sent_before && let Some(key) = key {
            self.unsent_keys.remove(&key);
            return Ok(());
        }
        if let Some((_, unconfirmed)) = self.unconfirmed.iter().find(|(other, _)| other == target) {
            return Err(unconfirmed.clone());
        }
        match self.unsent_keys.iter().min().and_then(|key| earlier.with_key(*key)) {
            Some(original) if !was_sent_before => Err(original.clone()),
            _ => Ok(()),
        }
    }

    /// Notes what is now known about a request. `looks_failed` says whether the code sees an error, which may be an
    /// error status or a body that broke off.
    pub fn note_response(&mut self, target: &Target, effect: &SideEffect, looks_failed: bool, earlier: &StepEffects) {
        if effect.status == EffectStatus::None {
            // The refusal of a repeated request says nothing about the original request.
            let original = effect.key.and_then(|key| earlier.with_key(key));
            if let Some(original) = original
                && original.status != EffectStatus::None
                && let Some(key) = original.key
            {
                self.unsent_keys.insert(key);
            }
        } else if looks_failed || effect.status == EffectStatus::Unknown {
            if !self.unconfirmed.iter().any(|(other, unconfirmed)| other == target && unconfirmed.key == effect.key) {
                self.unconfirmed.push((target.clone(), effect.clone()));
            }
        } else if effect.key.is_some() {
            self.unconfirmed.retain(|(_, unconfirmed)| unconfirmed.key != effect.key);
        }
    }
}

/// Returns the error for a step whose outcome is unknown. `why` names the side effect, and the remedies depend on its
/// kind.
pub(crate) fn outcome_unknown(step: &StepId, kind: Option<StepKind>, why: &str) -> Failure {
    let remedies = match kind {
        _ if step.undo => {
            "Find out whether it did. Sending the undo's `idempotencyKey` as an Idempotency-Key header lets \
                           the engine retry it."
                .to_owned()
        }
        None => format!("{RESET_ADVICE} {REQUEST_ADVICE}"),
        Some(StepKind::Task) => format!("{RESET_ADVICE} {TASK_ADVICE}"),
        Some(_) => RESET_ADVICE.to_owned(),
    };
    let message = format!("the outcome of {} is unknown, so it was not run again: {why}. {remedies}", step.describe());
    Failure::new(Code::OutcomeUnknown, "OutcomeUnknown", message)
}

impl RunContext {
    /// Returns the side effect that running the step again would repeat.
    pub(crate) fn unrepeatable_effect(&self, step: &Step) -> Option<&SideEffect> {
        if step.options.idempotent { None } else { self.effects.of(&step.id).unrepeatable() }
    }

    /// Returns the failure of a step that the code has just called, if the step must not start, or must not continue
    /// after a crash.
    pub(crate) fn refusal_to_start(&self, step: &Step) -> Option<Failure> {
        let is_first_attempt = step.progress.attempt == 0;
        if is_first_attempt && let Some(effect) = self.effects.undo_in_doubt(&step.id) {
            let message = format!(
                "an earlier run may or may not have undone {}: in its undo, {}. If the undo has worked, reset the run \
                 with `resend`; if not, reset it with this step's `output`.",
                step.id.of_step().describe(),
                effect.describe()
            );
            return Some(Failure::new(Code::OutcomeUnknown, "OutcomeUnknown", message));
        }
        // A new child takes over from the earlier child, and its own record of side effects stops it from repeating
        // them.
        if step.kind == StepKind::Call && self.effects.of(&step.id).child().is_some() {
            return None;
        }
        let effect = self.unrepeatable_effect(step)?;
        if is_first_attempt {
            let why = format!("in an earlier run, {}", effect.describe());
            Some(effect.error.as_deref().cloned().unwrap_or_else(|| outcome_unknown(&step.id, effect.kind, &why)))
        } else if step.progress.interrupted.is_some() {
            let why = format!("its executor stopped in the middle of it, and {}", effect.describe());
            Some(outcome_unknown(&step.id, effect.kind, &why))
        } else {
            // An attempt has failed after its side effect, and the step's own `retries` ask for another attempt.
            None
        }
    }

    /// Returns the failure to record for an abandoned step, if it needs one. A failure is needed if the outcome of a
    /// side effect is unknown, or so that the step's undo runs.
    pub(crate) fn failure_when_abandoned(&self, call: Call, when: &str) -> Option<Failure> {
        let step = &self.steps[call];
        // The scheduler may still answer a side effect that is not an HTTP request, and a reset then inherits that
        // answer.
        let request = self.unrepeatable_effect(step).filter(|effect| effect.kind.is_none());
        if let Some(effect) = request.filter(|effect| effect.status == EffectStatus::Unknown) {
            return Some(outcome_unknown(&step.id, None, &format!("{when}, and {}", effect.describe())));
        }
        if !step.options.undo {
            return None;
        }
        if step.progress.task_sent_at.is_some() {
            let why = format!("{when} while a worker may have had its task");
            return Some(outcome_unknown(&step.id, Some(StepKind::Task), &why));
        }
        let effect = self.effects.of(&step.id).side_effects().next()?;
        Some(Failure::new(Code::Cancelled, "CancelledError", format!("{when}, and {}", effect.describe())))
    }
}
