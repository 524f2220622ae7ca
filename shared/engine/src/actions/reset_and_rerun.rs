//! Resets and reruns. The runs that they make are called derived runs.

use stepwell_model::messages::ResetOrRerun;
use stepwell_model::{
    Acceptance, Code, DerivedRuns, Document, Ending, IdempotencyRecord, Inheritance, InheritanceScope, JournalEvent,
    LookupResult, Name, Origin, QueueKeys, Refusal, Rejection, RunId, RunSummary, StartParameters, Version,
    VersionChoice,
};

use crate::runs::chain::Successor;
use crate::runs::ending::Stop;
use crate::runs::start::{Cause, in_use, replaced_by};
use crate::{Decider, State};

impl State {
    /// Returns the runs that were derived from `run`, or `None` if only the store can tell.
    pub(crate) fn recent_derived_runs(&self, run: RunId) -> Option<DerivedRuns> {
        match self.idempotency_records.get(&ResetOrRerun::record_key(run)) {
            Some(idempotency_record) => Some(idempotency_record.derived_runs.unwrap_or_default()),
            // The end of this run is not in the store yet, so neither is any idempotency record that came after it.
            None => self.run(run).filter(|run| !run.is_open()).map(|_| DerivedRuns::default()),
        }
    }
}

impl Decider<'_> {
    /// Resets or reruns a run. A reset replaces a run that is still open. A rerun executes beside it, and is refused if
    /// the two would share a workflow id.
    pub(crate) fn reset_or_rerun(
        &mut self,
        id: RunId,
        request: ResetOrRerun,
        cause: &Cause,
    ) -> Result<IdempotencyRecord, Rejection> {
        let ResetOrRerun { run: old, mut acceptance, memo, version, scope, ended_at, resend } = request;
        // The sender has checked this too, but the store may have deleted what it read before its command got here.
        if self.state.open_run(old).is_none()
            && !self.context.limits.retention.retains_payload(Some(ended_at), self.context.now)
        {
            return Err(Refusal::payload_expired(old).into());
        }
        // An ingress of an earlier release has only this way to ask for a resend.
        let resend = resend || scope == Some(InheritanceScope::Results(None));
        let mut derived_runs = self.derived_runs_of(old, &cause.lookup_result)?;
        let summary = self.run_summary(old, &cause.lookup_result)?;
        match &scope {
            Some(scope) => check_reset(old, &summary, derived_runs, scope, resend)?,
            None => check_rerun(old, &summary, resend)?,
        }
        let replaces = scope.is_some() && self.state.open_run(old).is_some();
        if let Some(workflow_id) = &acceptance.workflow_id
            && let Some(open) = self.open_with_id(&cause.organization, workflow_id)
            && !(replaces && open == old)
        {
            return Err(in_use(workflow_id, open).into());
        }
        self.check_room(cause)?;
        let current = self.current_version(&cause.organization, &acceptance.workflow, acceptance.is_test())?;
        let before = self.state.catalog.version(&cause.organization, &acceptance.workflow, &acceptance.version);
        if version == VersionChoice::Published {
            if scope.is_some() {
                self.check_step_names(&cause.organization, old, &acceptance.version, current)?;
            }
            acceptance.version = current.id.clone();
        } else if before.is_none() {
            let message = format!("the version {} of run {old} is gone; use the published one", acceptance.version);
            return Err(Refusal::new(Code::WorkflowNotFound, message).about(old).into());
        }
        let earlier = *acceptance.parameters.take().unwrap_or_default();
        let declared = &current.definition;
        let input = acceptance.source.input.clone();
        // An input that is passed by reference cannot be read here, so the old run's keys are the fallback.
        let keys = self
            .render_queue_keys(declared, &Document { value: input, outline: None }, cause)
            .unwrap_or(earlier.queue_keys.clone());
        let keys = if earlier.test || (replaces && earlier.queue_keys.skips_queues) {
            QueueKeys::SKIPS_QUEUES
        } else {
            QueueKeys { exempt: replaces && earlier.queue_keys.exempt, ..keys }
        };
        self.check_queues(&acceptance.workflow, &keys, replaces.then_some(old), cause)?;
        let mut parameters = StartParameters {
            given_options: earlier.given_options,
            queue_keys: keys,
            test: earlier.test,
            ancestry: earlier.ancestry,
            ..StartParameters::default()
        };
        // A cron schedule continues in the old run's successor, and must not continue twice.
        if !replaces {
            parameters.given_options.cron = None;
        }
        match scope {
            None => {
                acceptance.source.seed = (self.context.random)();
                derived_runs.rerun = Some(id);
            }
            Some(scope) => {
                derived_runs.reset = Some(id);
                parameters.has_continued = earlier.has_continued;
                // A start that is still delayed stays delayed until the same time.
                parameters.not_before = earlier.not_before.filter(|at| *at > self.context.now && earlier.retries == 0);
                parameters.first_run = Some(earlier.first_run.unwrap_or(old));
                parameters.original_run = Some(earlier.original_run.unwrap_or(old));
                parameters.previous_run = Some(old);
                parameters.retries = earlier.retries;
                parameters.parent = earlier.parent;
                parameters.inherits = Some(Inheritance { from: old, scope, resend });
                if !replaces {
                    parameters.inherited_signals.which =
                        self.signals_for_reset(id, old, &acceptance, &cause.lookup_result)?;
                }
            }
        }
        let acceptance =
            Acceptance { origin: Origin::Rerun, origin_ref: old.to_string().into(), trace: cause.trace, ..acceptance };
        if replaces {
            let successor = Box::new(Successor { id, acceptance, parameters, memo });
            self.stop(vec![(
                old,
                Stop::End { ending: replaced_by(id, "is a reset of it"), successor: Some(successor) },
            )]);
        } else {
            self.accept(id, acceptance, parameters, memo);
        }
        if derived_runs.reset == Some(id) && !resend {
            self.hold_reset_of_restored(id, ended_at);
        }
        self.record_derived_runs(old, derived_runs);
        Ok(IdempotencyRecord::of(id, true))
    }

    pub(crate) fn derived_runs_of(&self, run: RunId, lookup_result: &LookupResult) -> Result<DerivedRuns, Rejection> {
        let Some(idempotency_record) =
            self.earlier_idempotency_record(ResetOrRerun::record_key(run), None, lookup_result)?
        else {
            return Ok(DerivedRuns::default());
        };
        // Earlier releases did not record whether it was a reset or a rerun. A reset is assumed, as it allows less.
        Ok(idempotency_record
            .derived_runs
            .unwrap_or(DerivedRuns { reset: idempotency_record.runs.first().copied(), rerun: None }))
    }

    pub(crate) fn record_derived_runs(&mut self, run: RunId, derived_runs: DerivedRuns) {
        let runs = derived_runs.reset.into_iter().chain(derived_runs.rerun).collect();
        let idempotency_record =
            IdempotencyRecord { runs, created: true, derived_runs: Some(derived_runs), ..IdempotencyRecord::default() };
        self.emit(JournalEvent::IdempotencyRecord {
            key: ResetOrRerun::record_key(run),
            at: self.context.now,
            lasting: true,
            idempotency_record,
        });
    }

    /// Refuses to give the results of the run `old`, which is on `old_version`, to a flow whose steps have other names.
    pub(crate) fn check_step_names(
        &self,
        organization: &Name,
        old: RunId,
        old_version: &str,
        current: &Version,
    ) -> Result<(), Refusal> {
        let before = self.state.catalog.version(organization, &current.definition.name, old_version);
        let unnamed = before.and_then(|version| version.definition.unnamed_steps).zip(current.definition.unnamed_steps);
        if unnamed.is_some_and(|(before, now)| before != now) {
            let message = format!(
                "the flow's steps with no id have moved since run {old}, so one could get the result of another; \
                 give each step an id, and to those that have run the name that they have there, such as `http 1`"
            );
            return Err(Refusal::new(Code::InvalidWorkflow, message).about(old));
        }
        Ok(())
    }
}

/// Checks that a run may be reset. Only the latest run of a piece of work may, because only that run has the record of
/// all the work's side effects.
fn check_reset(
    old: RunId,
    summary: &RunSummary,
    derived_runs: DerivedRuns,
    scope: &InheritanceScope,
    resend: bool,
) -> Result<(), Refusal> {
    let already = |how: &str, later: RunId, remedy: &str| {
        Err(Refusal::new(Code::AlreadyReset, format!("run {old} {how} run {later}; {remedy}")).about(later))
    };
    let or_resend = "reset that run instead, or pass `resend` to repeat what it has changed";
    let has_continued = matches!(summary.ending, Some(Ending::ContinuedAsNew(_)));
    let next = if summary.is_taken_over { summary.next } else { None };
    if let Some(later) = derived_runs.reset {
        return already("has already been reset as", later, "reset that run instead");
    } else if !has_continued && let Some(later) = next {
        return already("has already been retried or reset as", later, "reset that run instead");
    } else if resend {
        return Ok(());
    } else if let Some(later) = next {
        return already("has continued as", later, or_resend);
    } else if let Some(later) = derived_runs.rerun {
        return already("has been re-run as", later, or_resend);
    }
    match &summary.undo_in_doubt {
        Some(change) if !matches!(scope, InheritanceScope::Resolved { .. }) => {
            let message = format!(
                "a step of run {old} may or may not have been undone: {change}. If the undo has worked, pass `resend` \
                 to run the step again. If it has not, name the step and give its `output`"
            );
            Err(Refusal::new(Code::WouldRepeatChange, message).about(old))
        }
        _ => Ok(()),
    }
}

fn check_rerun(old: RunId, summary: &RunSummary, resend: bool) -> Result<(), Refusal> {
    match &summary.unknown_effect {
        Some(change) if !resend => {
            let message = format!(
                "run {old} has an unknown effect: {change}. Find out what came of it, and then reset the run with the \
                 step's `output`, or pass `resend` to make every change again"
            );
            Err(Refusal::new(Code::WouldRepeatChange, message).about(old))
        }
        _ => Ok(()),
    }
}
