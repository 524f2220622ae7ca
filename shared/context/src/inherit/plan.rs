//! Decides which results a retry or a reset inherits, and which side effects it passes on to the steps that run again.

use std::collections::BTreeSet;

use stepwell_ambient::{HashMap, HashSet};
use stepwell_model::{
    Code, EffectStatus, Effects, Failure, HistoryEvent, HistoryEventKind, Inheritance, InheritanceScope, SideEffect,
    StepEvent, StepId, StepResult, Timestamp,
};

use super::results::step_events;

/// The decision on what a new run inherits from the history `earlier`.
pub(super) struct Plan<'a> {
    pub earlier: &'a [HistoryEvent],
    pub effects: &'a Effects,
    pub inheritance: &'a Inheritance,
    /// No result at or after this index in the earlier history is inherited.
    pub cutoff: usize,
    /// The steps that the earlier run has undone, or that a person has declared to be undone.
    pub undone: BTreeSet<StepId>,
    /// The result of each step, with its index in the earlier history.
    results: HashMap<&'a StepId, (usize, &'a StepResult)>,
    inherited: HashSet<&'a StepId>,
}

impl<'a> Plan<'a> {
    pub fn new(earlier: &'a [HistoryEvent], effects: &'a Effects, inheritance: &'a Inheritance) -> Self {
        let mut results = HashMap::default();
        for (index, _, step, event) in step_events(earlier) {
            if let StepEvent::Finished(result) = event {
                results.insert(step, (index, result));
            }
        }
        let mut undone = BTreeSet::new();
        for (step, step_effects) in effects.steps() {
            let is_declared_undone = step.undo && inheritance.resends() && effects.undo_in_doubt(step).is_some();
            if step_effects.is_undone() || is_declared_undone {
                undone.insert(step.of_step());
            }
        }
        let mut plan =
            Self { earlier, effects, inheritance, cutoff: 0, undone, results, inherited: HashSet::default() };
        plan.undone.retain(
            |step| !matches!(&inheritance.scope, InheritanceScope::Resolved { step: resolved, .. } if resolved == step),
        );
        plan.cutoff = plan.find_cutoff();
        plan.inherited = plan.find_inherited();
        plan
    }

    pub fn inherits_result(&self, step: &StepId) -> bool {
        self.inherited.contains(step)
    }

    pub fn ending_error(&self) -> Option<&'a Failure> {
        if let HistoryEventKind::Ended(ending) = &self.earlier.last()?.kind { ending.error() } else { None }
    }

    pub fn ended_at(&self) -> Timestamp {
        self.earlier.last().map_or(Timestamp(0), |last| last.at)
    }

    fn is_resolved(&self, step: &StepId) -> bool {
        matches!(&self.inheritance.scope, InheritanceScope::Resolved { step: resolved, .. } if *resolved == step.of_step())
    }

    fn find_cutoff(&self) -> usize {
        match &self.inheritance.scope {
            InheritanceScope::UnreadSignals | InheritanceScope::Keys => 0,
            InheritanceScope::UpToLastEffect => self.index_after_last_effect(),
            InheritanceScope::Results(Some(chosen)) => {
                let mut events =
                    step_events(self.earlier).filter(|(.., event)| !matches!(event, StepEvent::Undone { .. }));
                events.find(|(_, _, step, _)| *step == chosen).map_or(self.earlier.len(), |(index, ..)| index)
            }
            InheritanceScope::Results(None) | InheritanceScope::UpToFailure | InheritanceScope::Resolved { .. } => {
                self.earlier.len()
            }
        }
    }

    /// Returns the cutoff of a retry, which inherits all results up to the last side effect. A side effect makes sense
    /// only with the results that led to it. If a list of unpaid invoices were read again, the inherited result of the
    /// first charge would be returned for another invoice.
    fn index_after_last_effect(&self) -> usize {
        let mut cutoff = 0;
        let mut seen = HashSet::default();
        for (index, _, step, event) in step_events(self.earlier) {
            if step.undo || self.undone.contains(step) || matches!(event, StepEvent::Undone { .. }) {
                continue;
            }
            let has_effect = self.effects.of(step).side_effects().any(|effect| !effect.idempotent);
            // Earlier releases inherited a result without the record of its side effects.
            let was_inherited = matches!(self.earlier[index].kind, HistoryEventKind::Inherited(_));
            if seen.insert(step) && has_effect {
                cutoff = index;
            }
            if matches!(event, StepEvent::Finished(StepResult { outcome: Ok(_), .. })) && (has_effect || was_inherited)
            {
                cutoff = index + 1;
            }
        }
        cutoff
    }

    fn find_inherited(&self) -> HashSet<&'a StepId> {
        let has_chosen_step = matches!(self.inheritance.scope, InheritanceScope::Results(Some(_)));
        let to_run_again = if has_chosen_step { HashSet::default() } else { self.failures_that_ended_the_run() };
        let mut inherited = HashSet::default();
        for (&step, (index, result)) in &self.results {
            let was_cancelled = result.outcome.as_ref().is_err_and(|error| error.code == Code::Cancelled);
            let may_be_undone = self.undone.contains(step) || self.effects.undo_in_doubt(step).is_some();
            let is_valid = *index < self.cutoff && !step.undo && !was_cancelled && !may_be_undone;
            if (self.is_resolved(step) && !step.undo) || (is_valid && !to_run_again.contains(step)) {
                inherited.insert(step);
            }
        }
        inherited
    }

    /// Returns the failed steps that run again. The code has handled all other failures and continued, so those
    /// failures are inherited.
    ///
    /// The set has the failure that the run's error quotes, and each failure after which no step started. Since code
    /// may clean up and then throw an error of its own, the set has the last failure too, unless the clean-up may have
    /// been the code's way of finding out the outcome of an unknown side effect.
    fn failures_that_ended_the_run(&self) -> HashSet<&'a StepId> {
        let mut steps = HashSet::default();
        let Some(ending) = self.ending_error() else { return steps };
        let mut latest_start = Timestamp(0);
        let mut is_last_failure = true;
        let mut found_quoted = false;
        for (_, at, step, event) in step_events(self.earlier).rev().filter(|(_, _, step, _)| !step.undo) {
            let StepEvent::Finished(StepResult { started_at, outcome, .. }) = event else { continue };
            if let Err(error) = outcome {
                let is_quoted = !found_quoted && !error.message.is_empty() && ending.message.contains(&error.message);
                let is_unknown = self.effects.of(step).unknown().any(|effect| !effect.is_repeatable());
                if is_quoted || latest_start < at || (is_last_failure && !is_unknown) {
                    steps.insert(step);
                }
                if is_quoted {
                    found_quoted = true;
                }
                is_last_failure = false;
            }
            latest_start = latest_start.max(*started_at);
        }
        steps
    }

    /// Returns the side effects of a step whose result is inherited. Its undo and a later reset need them.
    pub fn effects_of_inherited(&self, step: &StepId) -> impl Iterator<Item = SideEffect> {
        let is_resolved = self.is_resolved(step);
        let effects = self.effects.of(step);
        effects.side_effects().chain(effects.unchanged_child()).map(move |effect| SideEffect {
            status: if is_resolved { EffectStatus::Applied } else { effect.status },
            number: 0,
            error: None,
            ..effect.clone()
        })
    }

    /// Returns the side effects to pass on to a step or an undo that may run again.
    pub fn effects_to_pass_on(&self, step: &StepId) -> Vec<SideEffect> {
        let effects = self.effects.of(step);
        let is_empty = effects.side_effects().chain(effects.unchanged_child()).next().is_none();
        if is_empty || self.undone.contains(&step.of_step()) || self.is_resolved(step) {
            return Vec::new();
        }
        let outcome = self.results.get(step).map(|(_, result)| &result.outcome);
        let error = outcome.and_then(|outcome| outcome.as_ref().err()).filter(|error| error.code != Code::Cancelled);
        let resend = self.inheritance.resends();
        let mut passed_on = Vec::new();
        for effect in effects.entries().filter(|effect| effect.child.is_some() || !resend) {
            let mut effect = SideEffect { number: 0, ..effect.clone() };
            if let Some(child) = &mut effect.child {
                child.resend = resend;
                child.scope = match error {
                    _ if effects.unchanged_child().is_some() && !resend => InheritanceScope::Keys,
                    None if effects.is_completed() && resend => InheritanceScope::Keys,
                    // The reset has interrupted the child, so the child continues from where it was.
                    None if !effects.is_completed() && self.inheritance.scope.has_results() => {
                        InheritanceScope::UpToFailure
                    }
                    _ => InheritanceScope::UpToLastEffect,
                };
            } else if passed_on.is_empty() && error.is_some() {
                effect.error = error.cloned();
            }
            passed_on.push(effect);
        }
        passed_on
    }
}
