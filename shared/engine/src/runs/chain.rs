//! Decides which run follows another, through continue-as-new, a workflow retry or a tick of its cron.

use stepwell_model::{
    Acceptance, CancelState, Ending, HasEffects, Inheritance, InheritanceScope, Memo, Run, RunId, RunInput,
    StartParameters, Timestamp,
};

use crate::Decider;

/// The next run of a chain, before it is accepted.
pub(crate) struct Successor {
    pub id: RunId,
    pub acceptance: Acceptance,
    pub parameters: StartParameters,
    pub memo: Memo,
}

impl Decider<'_> {
    /// Returns when the workflow's retry policy would start the next attempt, without regard to side effects.
    fn retry_time(&self, run: &Run, ending: &Ending) -> Option<Timestamp> {
        let (Ending::Failed(error) | Ending::TimedOut(error)) = ending else { return None };
        if error.code.may_leave_unrecorded_effect() || run.state().cancel != CancelState::NotRequested {
            return None;
        }
        let pause = run.parameters().options.retry?.backoff_after(run.parameters().retries + 1)?;
        Some(self.context.now + pause).filter(|at| is_in_time(run, *at))
    }

    /// Adds to the run's error why it is not retried, if a retry could repeat a side effect.
    pub(crate) fn explain_withheld_retry(&self, run: &Run, mut ending: Ending) -> Ending {
        if self.retry_time(run, &ending).is_some()
            && let Some(change) = run.effect_against_retry()
            && let Ending::Failed(error) | Ending::TimedOut(error) = &mut ending
        {
            error.message += &format!(
                " (the workflow is not retried, since that could repeat a change: {change}. Find out what came of it, \
                 and then reset the run with the step's `output` or with `resend`)"
            );
        }
        ending
    }

    pub(crate) fn next_in_chain(&self, run: &Run, ending: &Ending) -> Option<Box<Successor>> {
        let parameters = run.parameters();
        let state = run.state();
        let now = self.context.now;
        let chain_began = parameters.chain_started_at.unwrap_or(run.started_at);
        let continues = matches!(ending, Ending::ContinuedAsNew(_));
        let was_stopped = matches!(ending, Ending::Cancelled(_) | Ending::Terminated(_));
        if was_stopped || (state.cancel != CancelState::NotRequested && !continues) {
            return None;
        }
        let retry_at = match self.retry_time(run, ending) {
            Some(at) if run.effect_against_retry().is_none() => Some(at),
            _ => None,
        };
        let with_new_seed = |source: RunInput| RunInput { seed: (self.context.random)(), ..source };
        let (source, not_before) = match (ending, retry_at) {
            (Ending::ContinuedAsNew(input), _) => {
                (RunInput { input: input.clone(), trigger: None, seed: (self.context.random)() }, None)
            }
            (_, Some(_)) => (state.source.clone()?, retry_at),
            (_, None) => {
                let tick = parameters.options.cron.as_ref()?.after(now).ok().filter(|at| is_in_time(run, *at))?;
                (with_new_seed(state.source.clone()?), Some(tick))
            }
        };
        let retried = retry_at.is_some();
        let published = self.current_version(&run.organization, &run.workflow, parameters.test).ok();
        let inherits = state.inheriting
            || state.unread_signals > 0
            || (retried && (state.has_undone || run.has_effects != HasEffects::None));
        let scope = if retried { InheritanceScope::UpToLastEffect } else { InheritanceScope::UnreadSignals };
        let version = match published {
            Some(published) if !retried => &published.id,
            _ => &run.version,
        };
        let acceptance = Acceptance {
            organization: run.organization.clone(),
            workflow: run.workflow.clone(),
            version: version.clone(),
            workflow_id: run.workflow_id.clone(),
            origin: run.origin,
            origin_ref: run.origin_ref.clone(),
            source,
            trace: run.trace,
            parameters: None,
        };
        let parameters = StartParameters {
            given_options: parameters.given_options.clone(),
            first_run: Some(parameters.first_run.unwrap_or(run.id)),
            previous_run: Some(run.id),
            chain_started_at: Some(chain_began),
            retries: if retried { parameters.retries + 1 } else { 0 },
            not_before,
            parent: parameters.parent,
            continues,
            has_continued: continues || (retried && parameters.has_continued),
            queue_keys: parameters.queue_keys.clone(),
            test: parameters.test,
            ancestry: parameters.ancestry.clone(),
            inherits: inherits.then_some(Inheritance { from: run.id, scope, resend: false }),
            ..StartParameters::default()
        };
        Some(Box::new(Successor { id: self.new_id(), acceptance, parameters, memo: state.memo.clone() }))
    }
}

/// Returns whether `at` is within the chain's `executionTimeout`.
fn is_in_time(run: &Run, at: Timestamp) -> bool {
    let parameters = run.parameters();
    parameters
        .options
        .execution_timeout
        .is_none_or(|span| at < parameters.chain_started_at.unwrap_or(run.started_at) + span.0)
}
