//! Builds resets and reruns from the old run's history, and finds the runs that were derived from a run.

use stepwell_model::messages::{Action, GetDerivedRuns, ResetOrRerun};
use stepwell_model::{DerivedRuns, InheritanceScope, LookupRequest, Refusal, Run, RunId, Timestamp, VersionChoice};

use crate::reads::with_timeout;
use crate::{Ingress, Tenant};

impl Ingress {
    /// Builds the action that resets or reruns `run`. `scope` is `None` for a rerun.
    pub async fn reset_or_rerun_action(
        &self,
        tenant: &Tenant,
        run: &Run,
        version: VersionChoice,
        scope: Option<InheritanceScope>,
        resend: bool,
    ) -> Result<Action, Refusal> {
        let (acceptance, memo) = self.acceptance_and_memo(tenant, run).await?;
        let ended_at = run.ended_at().unwrap_or_else(Timestamp::now);
        let request = ResetOrRerun { run: run.id, acceptance: *acceptance, memo, version, scope, ended_at, resend };
        Ok(Action::ResetOrRerun(Box::new(request)))
    }

    /// Returns the derived runs of each of `runs`. Idempotency records list them, because nothing is added to a history
    /// after its run has ended.
    pub async fn derived_runs(&self, tenant: &Tenant, runs: &[&Run]) -> Result<Vec<DerivedRuns>, Refusal> {
        let ended: Vec<RunId> = runs.iter().filter(|run| !run.is_open()).map(|run| run.id).collect();
        if ended.is_empty() {
            return Ok(vec![DerivedRuns::default(); runs.len()]);
        }
        // The scheduler is asked first, because it forgets a record only after the store has it.
        let recent = with_timeout(tenant.link.send(GetDerivedRuns { runs: ended.clone() })).await?;
        let older = ended.iter().zip(&recent).filter(|(_, derived_runs)| derived_runs.is_none());
        let requests: Vec<LookupRequest> = older
            .map(|(run, _)| LookupRequest {
                idempotency_records: vec![ResetOrRerun::record_key(*run)],
                ..LookupRequest::default()
            })
            .collect();
        let stored = with_timeout(self.look_up(tenant.link.shard(), &tenant.organization, &requests)).await?;

        let mut stored =
            stored.into_iter().map(|mut lookup_result| lookup_result.idempotency_records.pop()?.1?.derived_runs);
        let mut found = recent.into_iter().map(|recent| recent.or_else(|| stored.next().flatten()));
        let derived_runs = runs.iter().map(|run| if run.is_open() { None } else { found.next().flatten() });
        Ok(derived_runs.map(Option::unwrap_or_default).collect())
    }
}
