//! Keeping a step from making a change again, and telling the user which change stands in the way.

use stepwell_ambient::HashSet;
use stepwell_model::{Code, Digest, EffectStatus, Failure, SideEffect, StepEffects, StepId, StepKind};

use crate::steps::open::Step;
use crate::{Call, RunContext};

const AFTERWARDS: &str =
    "Find out whether it did. If so, reset the run with this step's `output`; if not, reset it with `resend`.";
const FOR_REQUESTS: &str = "If the request is safe to repeat, as a model call, a query or an upsert is, set `idempotent: true` \
                            on the step or in the workflow's `stepDefaults`. Otherwise send the step's `idempotencyKey` \
                            as its Idempotency-Key header.";
const FOR_TASKS: &str = "If the task is safe to repeat, set `idempotent: true` on it.";

/// Decides which changing requests one attempt may send.
#[derive(Default)]
pub(crate) struct RepeatGuard {
    /// Keys of earlier attempts that this one has not sent yet. Until it has, a new key may be an old request for which
    /// a library has drawn another random key.
    owed: HashSet<Digest>,
    /// Requests that took effect or may have, but that looked like failures to the code. A library would retry those.
    unconfirmed: Vec<(Target, SideEffect)>,
}

/// A request's method and path. A retry may change the host, the query and the body, but it keeps these.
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
        let owed = earlier.changes().filter(|effect| !effect.idempotent).filter_map(|effect| effect.key);
        Self { owed: owed.collect(), unconfirmed: Vec::new() }
    }

    /// Returns the earlier request that this one might repeat, or else notes that this one is being sent.
    pub fn admit(&mut self, key: Option<Digest>, target: &Target, earlier: &StepEffects) -> Result<(), SideEffect> {
        let was_sent_before = earlier.has_sent(key);
        if let Some(key) = key.filter(|_| was_sent_before) {
            self.owed.remove(&key);
            return Ok(());
        }
        if let Some((_, unconfirmed)) = self.unconfirmed.iter().find(|(other, _)| other == target) {
            return Err(unconfirmed.clone());
        }
        match self.owed.iter().min().and_then(|owed| earlier.with_key(*owed)) {
            Some(owed) if !was_sent_before => Err(owed.clone()),
            _ => Ok(()),
        }
    }

    /// `looks_failed` says whether the code sees an error, be it a status or a body that broke off.
    pub fn note_answer(&mut self, target: &Target, effect: &SideEffect, looks_failed: bool, earlier: &StepEffects) {
        if effect.status == EffectStatus::None {
            // That a repeat was refused says nothing about the original.
            let original = effect.key.and_then(|key| earlier.with_key(key));
            self.owed.extend(original.filter(|it| it.status != EffectStatus::None).and_then(|it| it.key));
        } else if looks_failed || effect.status == EffectStatus::Unknown {
            if !self.unconfirmed.iter().any(|(other, unconfirmed)| other == target && unconfirmed.key == effect.key) {
                self.unconfirmed.push((target.clone(), effect.clone()));
            }
        } else if effect.key.is_some() {
            self.unconfirmed.retain(|(_, unconfirmed)| unconfirmed.key != effect.key);
        }
    }
}

/// `why` names the change, and the remedies depend on its kind.
pub(crate) fn outcome_unknown(step: &StepId, kind: Option<StepKind>, why: &str) -> Failure {
    let remedies = match kind {
        _ if step.undo => {
            "Find out whether it did. Sending the undo's `idempotencyKey` as an Idempotency-Key header lets \
                           the engine retry it."
                .to_owned()
        }
        None => format!("{AFTERWARDS} {FOR_REQUESTS}"),
        Some(StepKind::Task) => format!("{AFTERWARDS} {FOR_TASKS}"),
        Some(_) => AFTERWARDS.to_owned(),
    };
    let message = format!("the outcome of {} is unknown, so it was not run again: {why}. {remedies}", step.describe());
    Failure::new(Code::OutcomeUnknown, "OutcomeUnknown", message)
}

impl RunContext {
    /// The change that running the step again would repeat.
    pub(crate) fn unrepeatable_change(&self, step: &Step) -> Option<&SideEffect> {
        if step.options.idempotent { None } else { self.effects.of(&step.id).unrepeatable() }
    }

    /// Why a step that the code has just called must not begin, or go on after a crash.
    pub(crate) fn refuse_to_begin(&self, step: &Step) -> Option<Failure> {
        let is_first_attempt = step.progress.attempt == 0;
        if is_first_attempt && let Some(change) = self.effects.undo_in_doubt(&step.id) {
            let message = format!(
                "an earlier run may or may not have undone {}: in its undo, {}. If the undo has worked, reset the run \
                 with `resend`; if not, reset it with this step's `output`.",
                step.id.of_step().describe(),
                change.describe()
            );
            return Some(Failure::new(Code::OutcomeUnknown, "OutcomeUnknown", message));
        }
        // A child takes over from the earlier one, and is stopped by its own record.
        if step.kind == StepKind::Call && self.effects.of(&step.id).child().is_some() {
            return None;
        }
        let change = self.unrepeatable_change(step)?;
        if is_first_attempt {
            let why = format!("in an earlier run, {}", change.describe());
            Some(change.error.as_deref().cloned().unwrap_or_else(|| outcome_unknown(&step.id, change.kind, &why)))
        } else if step.progress.interrupted.is_some() {
            let why = format!("its executor stopped in the middle of it, and {}", change.describe());
            Some(outcome_unknown(&step.id, change.kind, &why))
        } else {
            // An attempt has failed after its change, and the step's own `retries` ask for another.
            None
        }
    }

    /// The failure to record for a step that is given up, if it must have one: either because a change of it is
    /// unknown, or so that its undo runs.
    pub(crate) fn failure_when_given_up(&self, call: Call, when: &str) -> Option<Failure> {
        let step = &self.steps[call];
        // The scheduler may yet answer a change that is not a request, and a reset then keeps that answer.
        let request = self.unrepeatable_change(step).filter(|change| change.kind.is_none());
        if let Some(change) = request.filter(|change| change.status == EffectStatus::Unknown) {
            return Some(outcome_unknown(&step.id, None, &format!("{when}, and {}", change.describe())));
        }
        if !step.options.undo {
            return None;
        }
        if step.progress.task_sent_at.is_some() {
            let why = format!("{when} while a worker may have had its task");
            return Some(outcome_unknown(&step.id, Some(StepKind::Task), &why));
        }
        let change = self.effects.of(&step.id).changes().next()?;
        Some(Failure::new(Code::Cancelled, "CancelledError", format!("{when}, and {}", change.describe())))
    }
}
