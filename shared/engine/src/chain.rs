//! The run that follows another: by continue-as-new, a workflow retry or a tick of its cron.

use stepwell_model::{Acceptance, Cancel, Ending, Inheritance, Keeps, Memo, Run, RunId, Source, Terms, Timestamp};

use crate::Decider;

pub(crate) struct Successor {
    pub id: RunId,
    pub acceptance: Acceptance,
    pub terms: Terms,
    pub memo: Memo,
}

impl Decider<'_> {
    pub(crate) fn next_link(&self, run: &Run, ending: &Ending) -> Option<Box<Successor>> {
        let (terms, ties, now) = (run.terms(), run.ties(), self.context.now);
        let chain_began = terms.chain_began.unwrap_or(run.started_at);
        let in_time = |at: &Timestamp| terms.options.execution_timeout.is_none_or(|span| *at < chain_began + span.0);
        let failed = match ending {
            Ending::ContinuedAsNew(_) => false,
            _ if ties.cancel != Cancel::NotAsked => return None,
            Ending::Completed(_) => false,
            // To try again could repeat a change that nobody knows of.
            Ending::Failed(error) => !error.code.leaves_doubt(),
            Ending::TimedOut(_) => true,
            Ending::Cancelled(_) | Ending::Terminated(_) => return None,
        };
        let pause = terms.options.retry.filter(|_| failed).and_then(|retry| retry.pause_after(terms.retries + 1));
        let retry_at = pause.map(|pause| now + pause).filter(in_time);
        let afresh = |source: Source| Source { seed: (self.context.random)(), ..source };
        let (source, not_before) = match (ending, retry_at) {
            (Ending::ContinuedAsNew(input), _) => {
                (Source { input: input.clone(), trigger: None, seed: (self.context.random)() }, None)
            }
            (_, Some(_)) => (ties.source.clone()?, retry_at),
            (_, None) => {
                let tick = terms.options.cron.as_ref()?.after(now).ok().filter(in_time)?;
                (afresh(ties.source.clone()?), Some(tick))
            }
        };
        let (retried, published) =
            (retry_at.is_some(), self.current_version(&run.organization, &run.workflow, terms.test).ok());
        let inherits = ties.inheriting || ties.unread_signals > 0 || (retried && ties.has_undone);
        let keeps = if retried { Keeps::Undos } else { Keeps::UnreadSignals };
        let acceptance = Acceptance {
            organization: run.organization.clone(),
            workflow: run.workflow.clone(),
            version: published.filter(|_| !retried).map_or(&run.version, |version| &version.id).clone(),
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
            continues: matches!(ending, Ending::ContinuedAsNew(_)),
            keys: terms.keys.clone(),
            test: terms.test,
            lineage: terms.lineage.clone(),
            inherits: inherits.then_some(Inheritance { from: run.id, keeps }),
            ..Terms::default()
        };
        Some(Box::new(Successor { id: self.new_id(), acceptance, terms, memo: ties.memo.clone() }))
    }
}
