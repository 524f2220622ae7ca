//! Builds resets and reruns from the old run's history, and finds the runs that were derived from a run.

use stepwell_model::messages::{Action, GetRedos, Redo};
use stepwell_model::{Keeps, Redos, Refusal, Run, RunId, Timestamp, VersionChoice, Wanted};

use crate::reads::with_timeout;
use crate::{Ingress, Tenant};

impl Ingress {
    /// Builds the action that resets or reruns `run`. `scope` is `None` for a rerun.
    pub async fn reset_or_rerun_action(
        &self,
        tenant: &Tenant,
        run: &Run,
        version: VersionChoice,
        scope: Option<Keeps>,
        resend: bool,
    ) -> Result<Action, Refusal> {
        let (acceptance, memo) = self.acceptance_and_memo(tenant, run).await?;
        let ended_at = run.ended_at().unwrap_or_else(Timestamp::now);
        let request = Redo { run: run.id, acceptance: *acceptance, memo, version, keeps: scope, ended_at, resend };
        Ok(Action::Redo(Box::new(request)))
    }

    /// Returns the derived runs of each of `runs`. Idempotency records list them, because nothing is added to a history
    /// after its run has ended.
    pub async fn redos(&self, tenant: &Tenant, runs: &[&Run]) -> Result<Vec<Redos>, Refusal> {
        let ended: Vec<RunId> = runs.iter().filter(|run| !run.is_open()).map(|run| run.id).collect();
        if ended.is_empty() {
            return Ok(vec![Redos::default(); runs.len()]);
        }
        // The scheduler is asked first, because it forgets a record only after the store has it.
        let recent = with_timeout(tenant.link.send(GetRedos { runs: ended.clone() })).await?;
        let older = ended.iter().zip(&recent).filter(|(_, redos)| redos.is_none());
        let requests: Vec<Wanted> =
            older.map(|(run, _)| Wanted { receipts: vec![Redo::mark(*run)], ..Wanted::default() }).collect();
        let stored = with_timeout(self.look_up(tenant.link.shard(), &tenant.organization, &requests)).await?;

        let mut stored = stored.into_iter().map(|mut evidence| evidence.receipts.pop()?.1?.redos);
        let mut found = recent.into_iter().map(|recent| recent.or_else(|| stored.next().flatten()));
        let redos = runs.iter().map(|run| if run.is_open() { None } else { found.next().flatten() });
        Ok(redos.map(Option::unwrap_or_default).collect())
    }
}
