//! The record of the side effects that each step of a run may have had.
//!
//! Only [`Effects::apply`] derives the record, from the run's history. Retries, undos, resets, reruns, batches, child
//! runs and restores all consult the record before they let a side effect be repeated.

mod side_effect;
mod step;
mod summary;

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use side_effect::{EffectStatus, SideEffect};
pub use step::StepEffects;
pub use summary::{EffectsReport, HasEffects};

use crate::{Awaited, HistoryEventKind, InboxMessage, StepCommand, StepEvent, StepId, StepKind};

/// The side effects of a run, by step.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Effects {
    /// A step and its undo have an entry each. A step that never started a side effect has no entry.
    steps: BTreeMap<StepId, StepEffects>,
    /// Set while the run may have done more than its history shows, as after a restore.
    needs_release: Option<NeedsRelease>,
    /// The number of side effects that did not fit in a summary, and that are still in flight or unknown.
    unlisted: u32,
}

/// Marks a run whose side effects must wait until a user releases the run.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct NeedsRelease {
    /// Whether any unrecorded requests carried this run's idempotency keys. If so, a request with one of those keys is
    /// safe to send.
    pub same_keys: bool,
}

impl Effects {
    pub fn of_history<'a>(history: impl IntoIterator<Item = &'a crate::HistoryEvent>) -> Self {
        let mut effects = Self::default();
        for event in history {
            effects.apply(&event.kind);
        }
        effects
    }

    pub fn apply(&mut self, event: &HistoryEventKind) {
        match event.original() {
            // A wait that was inherited in a reset records only when the wait started.
            HistoryEventKind::Step { event: StepEvent::CommandIssued { .. }, .. }
                if matches!(event, HistoryEventKind::Inherited(_)) => {}
            HistoryEventKind::Step { step, event } => self.apply_step_event(step, event),
            HistoryEventKind::Request(record) => {
                if let Some(status) = record.effect
                    && let Some(step) = self.steps.get_mut(&record.source.step)
                {
                    step.request_ended(record.number, status, record.status);
                }
            }
            HistoryEventKind::Registered(pending) => match &pending.what {
                Awaited::Task(task) => self.entry(&pending.step).task_changed(task),
                Awaited::Child { run, own, effects } => {
                    self.entry(&pending.step).child_changed(*run, *own, effects.as_deref());
                }
                Awaited::Event(_) | Awaited::Approval { .. } => {}
            },
            HistoryEventKind::MessageReceived(message) => match &**message {
                InboxMessage::Answer { step, answer } => {
                    if let Some(step) = self.steps.get_mut(step) {
                        step.answered(answer);
                    }
                }
                InboxMessage::Release => self.needs_release = None,
                _ => {}
            },
            HistoryEventKind::NeedsRelease(needs_release) => self.needs_release = Some(*needs_release),
            // No executor is left to receive the responses to the requests that were in flight.
            HistoryEventKind::HolderLost | HistoryEventKind::InheritanceCompleted => {
                for step in self.steps.values_mut() {
                    step.lose_requests();
                }
            }
            HistoryEventKind::Ended(_) => {
                for step in self.steps.values_mut() {
                    step.run_ended();
                }
            }
            _ => {}
        }
    }

    fn apply_step_event(&mut self, id: &StepId, event: &StepEvent) {
        match event {
            StepEvent::EffectIntent(effect) => self.entry(id).add(effect.clone()),
            StepEvent::CommandIssued { command, .. } => match **command {
                StepCommand::Child { awaited: true, .. } => self.entry(id).child_called(),
                StepCommand::Child { .. } | StepCommand::Emit { .. } | StepCommand::Send { .. } => {
                    self.entry(id).add(SideEffect::of(command.kind()))
                }
                _ => {}
            },
            StepEvent::Finished(result) => {
                if result.has_unknown_outcome() {
                    // An unknown outcome needs an entry, even if the step recorded no side effect.
                    self.entry(id);
                }
                if let Some(step) = self.steps.get_mut(id) {
                    step.finished(result);
                }
                if result.kind == StepKind::Undo && result.outcome.is_ok() && self.of(id).unknown().next().is_none() {
                    self.steps.remove(id);
                    self.entry(&id.of_step()).mark_undone();
                }
            }
            StepEvent::EffectRefused { .. } | StepEvent::AttemptFailed { .. } => {
                if let Some(step) = self.steps.get_mut(id) {
                    step.settle_unnumbered(event);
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

    /// Returns a side effect that the step's undo has had or may have had, if the undo is not known to have succeeded.
    /// The step then counts neither as done nor as undone.
    pub fn undo_in_doubt(&self, step: &StepId) -> Option<&SideEffect> {
        self.of(&step.of_undo()).side_effects().next()
    }
}
