//! Decides which run follows another, through continue-as-new, a workflow retry or a tick of its cron.

use stepwell_model::{
    Acceptance, Cancel, Changes, Ending, Inheritance, Keeps, Memo, Run, RunId, Source, Terms, Timestamp,
};

use crate::Decider;

/// The next run of a chain, before it is accepted.
pub(crate) struct Successor {
    pub id: RunId,
    pub acceptance: Acceptance,
    pub terms: Terms,
    pub memo: Memo,
}

impl Decider<'_> {
    /// Returns when the workflow's retry policy would start the next attempt, without regard to side effects.
    fn retry_time(&self, run: &Run, ending: &Ending) -> Option<Timestamp> {
        let (Ending::Failed(error) | Ending::TimedOut(error)) = ending else { return None };
        if error.code.leaves_doubt() || run.ties().cancel != Cancel::NotAsked {
            return None;
        }
        let pause = run.terms().options.retry?.pause_after(run.terms().retries + 1)?;
        Some(self.context.now + pause).filter(|at| is_in_time(run, *at))
    }

    /// Adds to the run's error why it is not retried, if a retry could repeat a side effect.
    pub(crate) fn explain_withheld_retry(&self, run: &Run, mut ending: Ending) -> Ending {
        if self.retry_time(run, &ending).is_some()
            && let Some(change) = run.change_against_retry()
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
        let terms = run.terms();
        let ties = run.ties();
        let now = self.context.now;
        let chain_began = terms.chain_began.unwrap_or(run.started_at);
        let continues = matches!(ending, Ending::ContinuedAsNew(_));
        let was_stopped = matches!(ending, Ending::Cancelled(_) | Ending::Terminated(_));
        if was_stopped || (ties.cancel != Cancel::NotAsked && !continues) {
            return None;
        }
        let retry_at = match self.retry_time(run, ending) {
            Some(at) if run.change_against_retry().is_none() => Some(at),
            _ => None,
        };
        let with_new_seed = |source: Source| Source { seed: (self.context.random)(), ..source };
        let (source, not_before) = match (ending, retry_at) {
            (Ending::ContinuedAsNew(input), _) => {
                (Source { input: input.clone(), trigger: None, seed: (self.context.random)() }, None)
            }
            (_, Some(_)) => (ties.source.clone()?, retry_at),
            (_, None) => {
                let tick = terms.options.cron.as_ref()?.after(now).ok().filter(|at| is_in_time(run, *at))?;
                (with_new_seed(ties.source.clone()?), Some(tick))
            }
        };
        let retried = retry_at.is_some();
        let published = self.current_version(&run.organization, &run.workflow, terms.test).ok();
        let inherits = ties.inheriting
            || ties.unread_signals > 0
            || (retried && (ties.has_undone || run.changes != Changes::None));
        let scope = if retried { Keeps::Changes } else { Keeps::UnreadSignals };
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
            terms: None,
        };
        let terms = Terms {
            given: terms.given.clone(),
            first_run: Some(terms.first_run.unwrap_or(run.id)),
            previous_run: Some(run.id),
            chain_began: Some(chain_began),
            retries: if retried { terms.retries + 1 } else { 0 },
            not_before,
            parent: terms.parent,
            continues,
            has_continued: continues || (retried && terms.has_continued),
            keys: terms.keys.clone(),
            test: terms.test,
            lineage: terms.lineage.clone(),
            inherits: inherits.then_some(Inheritance { from: run.id, keeps: scope, resend: false }),
            ..Terms::default()
        };
        Some(Box::new(Successor { id: self.new_id(), acceptance, terms, memo: ties.memo.clone() }))
    }
}

/// Returns whether `at` is within the chain's `executionTimeout`.
fn is_in_time(run: &Run, at: Timestamp) -> bool {
    let terms = run.terms();
    terms.options.execution_timeout.is_none_or(|span| at < terms.chain_began.unwrap_or(run.started_at) + span.0)
}
