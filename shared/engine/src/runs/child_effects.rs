//! Tracks the side effects of child runs. They count towards the step that awaits the child, and a parent that runs
//! that step again does not repeat them.

use stepwell_model::{
    Awaited, Awaiter, CancelState, DerivedRuns, EffectsReport, Ending, Inheritance, InheritanceScope, Refusal,
    Rejection, RunId, StartSpec,
};

use crate::Decider;
use crate::runs::children::own_children;
use crate::runs::start::Cause;

/// What to do about a call that an earlier run of the parent has also made.
pub(crate) enum Repeat {
    /// The earlier child has no bearing on this call.
    StartFresh,
    /// A new child starts and inherits nothing from this earlier child, which must not be reset afterwards.
    Replace(RunId),
    /// This run has done the work or is doing it, perhaps after a person reset the earlier child.
    Await(RunId),
    TakeOver(Takeover),
}

/// A new child continues from an earlier child, with its idempotency keys and its record of side effects.
#[derive(Clone)]
pub(crate) struct Takeover {
    pub inheritance: Inheritance,
    pub has_continued: bool,
}

impl Decider<'_> {
    pub(crate) fn plan_repeat(
        &self,
        mut earlier: Inheritance,
        launch: &StartSpec,
        cause: &Cause,
    ) -> Result<Repeat, Rejection> {
        let summary = loop {
            let summary = match self.run_summary(earlier.from, &cause.lookup_result) {
                // The earlier child's record has expired, and no side effect on it would have stopped the new child.
                Err(Rejection::Refused(_)) if earlier.is_of_unchanged_child() || earlier.resend => {
                    return Ok(Repeat::StartFresh);
                }
                summary => summary?,
            };
            if summary.is_taken_over
                && let Some(next) = summary.next
            {
                earlier.from = next;
                continue;
            }
            let derived_runs = match summary.ending {
                Some(_) => self.derived_runs_of(earlier.from, &cause.lookup_result)?,
                None => DerivedRuns::default(),
            };
            let Some(later) = derived_runs.reset.or(derived_runs.rerun) else { break summary };
            // The parent has not been told what the later run has done.
            if earlier.is_of_unchanged_child() {
                earlier.scope = InheritanceScope::UpToLastEffect;
            }
            earlier.from = later;
        };
        if summary.workflow != launch.workflow {
            return Ok(Repeat::StartFresh);
        }
        let from_the_top = earlier.scope == InheritanceScope::Keys;
        if summary.ending.is_some() && (earlier.is_of_unchanged_child() || (from_the_top && summary.has_continued)) {
            return Ok(Repeat::Replace(earlier.from));
        }
        match summary.ending {
            None => {
                let state = self.run(earlier.from).state();
                // A child that is still cleaning up must finish that first, or its undos would race with the new child.
                let is_stopping = state.cancel != CancelState::NotRequested || state.ending_decided;
                return if is_stopping { Err(Rejection::Later) } else { Ok(Repeat::Await(earlier.from)) };
            }
            Some(Ending::Completed(_)) if !from_the_top => return Ok(Repeat::Await(earlier.from)),
            Some(_) => {}
        }
        if summary.has_continued && !self.context.limits.retention.retains_payload(summary.ended_at, self.context.now) {
            return Err(Refusal::payload_expired(earlier.from).into());
        }
        let current = self.current_version(&cause.organization, &launch.workflow, launch.test)?;
        self.check_step_names(&cause.organization, earlier.from, &summary.version, current)?;
        Ok(Repeat::TakeOver(Takeover { inheritance: earlier, has_continued: summary.has_continued }))
    }

    /// Records a child's side effects in the history of a run that awaits the child.
    pub(crate) fn report_effects(&mut self, awaiter: &Awaiter, child: RunId, own: bool, report: EffectsReport) {
        if report != EffectsReport::default() {
            self.register_child(awaiter, child, own, report);
        }
    }

    /// Records the side effects that the children of an ending run have in flight, because the run will never learn
    /// their outcomes.
    pub(crate) fn note_effects_of_open_children(&mut self, parent: RunId) {
        let mut calls = Vec::new();
        for pending in &self.run(parent).state().pending {
            if let Awaited::Child { run: child, own: true, .. } = pending.what {
                calls.push((Awaiter { run: parent, step: pending.step.clone() }, child));
            }
        }
        for (awaiter, child) in calls {
            let report = self.effects_of_open_child(child);
            if !report.unknown.is_empty() {
                self.report_effects(&awaiter, child, true, report);
            }
        }
    }

    /// Reports the side effects of a child whose parent is about to stop waiting for it. The child's own report would
    /// come too late.
    pub(crate) fn report_abandoned_child(&mut self, awaiter: &Awaiter, child: RunId) {
        let mut report = self.effects_of_open_child(child);
        // A child whose code has started may still cause side effects while it cleans up.
        if self.run(child).claims > 0 {
            report.has_effects = true;
        }
        self.report_effects(awaiter, child, true, report);
    }

    /// Returns the side effects so far of an open run and of its open descendants.
    fn effects_of_open_child(&self, child: RunId) -> EffectsReport {
        let mut report = EffectsReport::default();
        let mut unvisited = vec![child];
        while let Some(id) = unvisited.pop() {
            if let Some(run) = self.state.open_run(id) {
                report.merge(run.effects_report());
                unvisited.extend(own_children(run));
            }
        }
        report
    }
}
