//! Which results a retry or a reset keeps, and what it hands on of the steps that run again.

use std::collections::BTreeSet;

use stepwell_ambient::{HashMap, HashSet};
use stepwell_model::{
    Code, EffectStatus, Effects, Fact, FactKind, Failure, Finish, Inheritance, Keeps, SideEffect, StepFact, StepId,
    Timestamp,
};

use super::results::step_facts;

pub(super) struct Plan<'a> {
    pub earlier: &'a [Fact],
    pub effects: &'a Effects,
    pub inheritance: &'a Inheritance,
    /// Nothing from this place in the earlier history on is kept.
    pub cut: usize,
    /// The steps that the earlier run has undone, or that a person takes for undone.
    pub undone: BTreeSet<StepId>,
    /// Each with its place in the earlier history.
    results: HashMap<&'a StepId, (usize, &'a Finish)>,
    kept: HashSet<&'a StepId>,
}

impl<'a> Plan<'a> {
    pub fn new(earlier: &'a [Fact], effects: &'a Effects, inheritance: &'a Inheritance) -> Self {
        let mut results = HashMap::default();
        for (place, _, step, fact) in step_facts(earlier) {
            if let StepFact::Finished(finish) = fact {
                results.insert(step, (place, finish));
            }
        }
        let mut undone = BTreeSet::new();
        for (step, step_effects) in effects.steps() {
            let is_taken_for_undone = step.undo && inheritance.resends() && effects.undo_in_doubt(step).is_some();
            if step_effects.is_undone() || is_taken_for_undone {
                undone.insert(step.of_step());
            }
        }
        let mut plan = Self { earlier, effects, inheritance, cut: 0, undone, results, kept: HashSet::default() };
        plan.undone.retain(|step| !matches!(&inheritance.keeps, Keeps::Resolved(resolved, _) if resolved == step));
        plan.cut = plan.find_cut();
        plan.kept = plan.find_kept();
        plan
    }

    pub fn keeps(&self, step: &StepId) -> bool {
        self.kept.contains(step)
    }

    pub fn ending_error(&self) -> Option<&'a Failure> {
        if let FactKind::Ended(ending) = &self.earlier.last()?.kind { ending.error() } else { None }
    }

    pub fn ended_at(&self) -> Timestamp {
        self.earlier.last().map_or(Timestamp(0), |last| last.at)
    }

    fn is_resolved(&self, step: &StepId) -> bool {
        matches!(&self.inheritance.keeps, Keeps::Resolved(resolved, _) if *resolved == step.of_step())
    }

    fn find_cut(&self) -> usize {
        match &self.inheritance.keeps {
            Keeps::UnreadSignals | Keeps::Keys => 0,
            Keeps::Changes => self.place_after_last_change(),
            Keeps::Results(Some(chosen)) => {
                let mut facts = step_facts(self.earlier).filter(|(.., fact)| !matches!(fact, StepFact::Undone { .. }));
                facts.find(|(_, _, step, _)| *step == chosen).map_or(self.earlier.len(), |(place, ..)| place)
            }
            Keeps::Results(None) | Keeps::UpToFailure | Keeps::Resolved(..) => self.earlier.len(),
        }
    }

    /// A change makes sense only with the results that led to it. If a list of unpaid invoices were read anew, the kept
    /// result of the first charge would be given for another invoice. So a retry keeps all results up to its last change.
    fn place_after_last_change(&self) -> usize {
        let (mut cut, mut seen) = (0, HashSet::default());
        for (place, _, step, fact) in step_facts(self.earlier) {
            if step.undo || self.undone.contains(step) || matches!(fact, StepFact::Undone { .. }) {
                continue;
            }
            let has_changed = self.effects.of(step).changes().any(|change| !change.idempotent);
            // Earlier releases kept a result without the record of its changes.
            let was_kept = matches!(self.earlier[place].kind, FactKind::Kept(_));
            if seen.insert(step) && has_changed {
                cut = place;
            }
            if matches!(fact, StepFact::Finished(Finish { outcome: Ok(_), .. })) && (has_changed || was_kept) {
                cut = place + 1;
            }
        }
        cut
    }

    fn find_kept(&self) -> HashSet<&'a StepId> {
        let has_chosen_step = matches!(self.inheritance.keeps, Keeps::Results(Some(_)));
        let to_run_again = if has_chosen_step { HashSet::default() } else { self.failures_that_ended_the_run() };
        let mut kept = HashSet::default();
        for (&step, (place, finish)) in &self.results {
            let was_cancelled = finish.outcome.as_ref().is_err_and(|error| error.code == Code::Cancelled);
            let may_be_undone = self.undone.contains(step) || self.effects.undo_in_doubt(step).is_some();
            let stands = *place < self.cut && !step.undo && !was_cancelled && !may_be_undone;
            if self.is_resolved(step) && !step.undo || stands && !to_run_again.contains(step) {
                kept.insert(step);
            }
        }
        kept
    }

    /// The code has dealt with all other failures and gone on, so those stay as they are.
    ///
    /// These are the failure that the run's error quotes, and those after which no step began. Since code may clean up
    /// and then throw an error of its own, the last failure is among them too, unless the clean-up may have been the
    /// code's way of finding out what came of an unknown effect.
    fn failures_that_ended_the_run(&self) -> HashSet<&'a StepId> {
        let mut steps = HashSet::default();
        let Some(ending) = self.ending_error() else { return steps };
        let (mut latest_start, mut is_last_failure, mut found_quoted) = (Timestamp(0), true, false);
        for (_, at, step, fact) in step_facts(self.earlier).rev().filter(|(_, _, step, _)| !step.undo) {
            let StepFact::Finished(Finish { started_at, outcome, .. }) = fact else { continue };
            if let Err(error) = outcome {
                let is_quoted = !found_quoted && !error.message.is_empty() && ending.message.contains(&error.message);
                let is_unknown = self.effects.of(step).unknown().any(|change| !change.is_repeatable());
                if is_quoted || latest_start < at || (is_last_failure && !is_unknown) {
                    steps.insert(step);
                }
                found_quoted |= is_quoted;
                is_last_failure = false;
            }
            latest_start = latest_start.max(*started_at);
        }
        steps
    }

    /// The effects of a step whose result is kept, for the sake of its undo and of a later reset.
    pub fn effects_of_kept(&self, step: &StepId) -> impl Iterator<Item = SideEffect> {
        let is_resolved = self.is_resolved(step);
        let effects = self.effects.of(step);
        effects.changes().chain(effects.unchanged_child()).map(move |change| SideEffect {
            status: if is_resolved { EffectStatus::Applied } else { change.status },
            number: 0,
            error: None,
            ..change.clone()
        })
    }

    /// The effects of a step or an undo that may run again.
    pub fn effects_to_hand_on(&self, step: &StepId) -> Vec<SideEffect> {
        let effects = self.effects.of(step);
        let is_empty = effects.changes().chain(effects.unchanged_child()).next().is_none();
        if is_empty || self.undone.contains(&step.of_step()) || self.is_resolved(step) {
            return Vec::new();
        }
        let outcome = self.results.get(step).map(|(_, finish)| &finish.outcome);
        let error = outcome.and_then(|outcome| outcome.as_ref().err()).filter(|error| error.code != Code::Cancelled);
        let resend = self.inheritance.resends();
        let mut handed_on = Vec::new();
        for effect in effects.entries().filter(|effect| effect.child.is_some() || !resend) {
            let mut effect = SideEffect { number: 0, ..effect.clone() };
            if let Some(child) = &mut effect.child {
                child.resend = resend;
                child.keeps = match error {
                    _ if effects.unchanged_child().is_some() && !resend => Keeps::Keys,
                    None if effects.is_completed() && resend => Keeps::Keys,
                    // The reset has cut the child off, so it goes on from where it was.
                    None if !effects.is_completed() && self.inheritance.keeps.has_results() => Keeps::UpToFailure,
                    _ => Keeps::Changes,
                };
            } else if handed_on.is_empty() && error.is_some() {
                effect.error = error.cloned();
            }
            handed_on.push(effect);
        }
        handed_on
    }
}
