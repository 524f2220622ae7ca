//! The record of what each step of a run may have changed outside.
//!
//! [`Effects::apply`] derives it from the run's history, and nothing else does. Retries, undos, resets, re-runs, batches,
//! children and restores all ask this record before they let a change be made again.

mod side_effect;
mod step;
mod summary;

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use side_effect::{EffectStatus, SideEffect};
pub use step::StepEffects;
pub use summary::{Changes, EffectsReport};

use crate::{Arrival, Ask, Awaited, FactKind, StepFact, StepId, StepKind};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Effects {
    /// A step and its undo have an entry each. Steps that never began a change have none.
    steps: BTreeMap<StepId, StepEffects>,
    /// Set while the run may have done more than its history shows, as after a restore.
    needs_release: Option<NeedsRelease>,
    /// How many changes a summary had no room for, and that are still in flight or unknown.
    unlisted: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct NeedsRelease {
    /// Whatever was sent unseen had this run's idempotency keys, so a change under one of those is safe to send.
    pub same_keys: bool,
}

impl Effects {
    pub fn of_history<'a>(history: impl IntoIterator<Item = &'a crate::Fact>) -> Self {
        let mut effects = Self::default();
        for fact in history {
            effects.apply(&fact.kind);
        }
        effects
    }

    pub fn apply(&mut self, fact: &FactKind) {
        match fact.unwrapped() {
            // A wait that a reset has kept says only when it began.
            FactKind::Step(_, StepFact::Asked { .. }) if matches!(fact, FactKind::Kept(_)) => {}
            FactKind::Step(step, fact) => self.apply_step_fact(step, fact),
            FactKind::Request(record) => {
                if let Some(status) = record.effect
                    && let Some(step) = self.steps.get_mut(&record.source.step)
                {
                    step.request_ended(record.number, status, record.status);
                }
            }
            FactKind::Registered(pending) => match &pending.what {
                Awaited::Task(task) => self.entry(&pending.step).task_changed(task),
                Awaited::Child { run, own, effects } => {
                    self.entry(&pending.step).child_changed(*run, *own, effects.as_deref());
                }
                Awaited::Event(_) | Awaited::Approval { .. } => {}
            },
            FactKind::Arrived(arrival) => match &**arrival {
                Arrival::Answer(step, answer) => {
                    if let Some(step) = self.steps.get_mut(step) {
                        step.answered(answer);
                    }
                }
                Arrival::Release => self.needs_release = None,
                _ => {}
            },
            FactKind::NeedsRelease(needs_release) => self.needs_release = Some(*needs_release),
            // Nobody is left to see the answers to the requests that were in flight.
            FactKind::HolderLost | FactKind::Inherited => self.steps.values_mut().for_each(StepEffects::lose_requests),
            FactKind::Ended(_) => self.steps.values_mut().for_each(StepEffects::run_ended),
            _ => {}
        }
    }

    fn apply_step_fact(&mut self, id: &StepId, fact: &StepFact) {
        match fact {
            StepFact::EffectBegun(effect) => self.entry(id).add(effect.clone()),
            StepFact::Asked { ask, .. } => match **ask {
                Ask::Child { awaited: true, .. } => self.entry(id).child_asked(),
                Ask::Child { .. } | Ask::Emit { .. } | Ask::Send { .. } => {
                    self.entry(id).add(SideEffect::of(ask.kind()))
                }
                _ => {}
            },
            StepFact::Finished(finish) => {
                if finish.has_unknown_outcome() {
                    self.entry(id);
                }
                if let Some(step) = self.steps.get_mut(id) {
                    step.finished(finish);
                }
                if finish.kind == StepKind::Undo && finish.outcome.is_ok() && self.of(id).unknown().next().is_none() {
                    self.steps.remove(id);
                    self.entry(&id.of_step()).mark_undone();
                }
            }
            StepFact::EffectRefused { .. } | StepFact::TryFailed { .. } => {
                if let Some(step) = self.steps.get_mut(id) {
                    step.settle_unnumbered(fact);
                }
            }
            _ => {}
        }
    }

    fn entry(&mut self, step: &StepId) -> &mut StepEffects {
        self.steps.entry(step.clone()).or_default()
    }

    pub fn of(&self, step: &StepId) -> &StepEffects {
        static NONE: StepEffects = StepEffects::NONE;
        self.steps.get(step).unwrap_or(&NONE)
    }

    pub fn steps(&self) -> impl Iterator<Item = (&StepId, &StepEffects)> {
        self.steps.iter()
    }

    pub fn needs_release(&self) -> Option<NeedsRelease> {
        self.needs_release
    }

    /// A change that the step's undo has made or may have made, although the undo is not known to have worked.
    /// The step then counts neither as done nor as undone.
    pub fn undo_in_doubt(&self, step: &StepId) -> Option<&SideEffect> {
        self.of(&step.of_undo()).changes().next()
    }
}
