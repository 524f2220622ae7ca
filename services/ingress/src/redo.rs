//! Resets and re-runs: what they start from, which only the old run's history has, and which were made of a run.

use stepwell_model::action::{Action, Redo, Wanted};
use stepwell_model::command::GetRedos;
use stepwell_model::{Keeps, Redos, Refusal, Run, RunId, Timestamp, VersionChoice};

use crate::reads::patiently;
use crate::{Ingress, Tenant};

impl Ingress {
    /// `keeps` is `None` for a re-run.
    pub async fn redo(
        &self,
        tenant: &Tenant,
        run: &Run,
        version: VersionChoice,
        keeps: Option<Keeps>,
        resend: bool,
    ) -> Result<Action, Refusal> {
        let (acceptance, memo) = self.beginning(tenant, run).await?;
        let ended_at = run.ended_at().unwrap_or_else(Timestamp::now);
        let redo = Redo { run: run.id, acceptance: *acceptance, memo, version, keeps, ended_at, resend };
        Ok(Action::Redo(Box::new(redo)))
    }

    /// The runs that were made from each of `runs`. A history ends with its run, so receipts have them.
    pub async fn redos(&self, tenant: &Tenant, runs: &[&Run]) -> Result<Vec<Redos>, Refusal> {
        let ended: Vec<RunId> = runs.iter().filter(|run| !run.is_open()).map(|run| run.id).collect();
        if ended.is_empty() {
            return Ok(vec![Redos::default(); runs.len()]);
        }
        // The scheduler is asked first, since it forgets only what the store has.
        let recent = patiently(tenant.link.send(GetRedos { runs: ended.clone() })).await?;
        let older = ended.iter().zip(&recent).filter(|(_, redos)| redos.is_none());
        let wanted: Vec<Wanted> =
            older.map(|(run, _)| Wanted { receipts: vec![Redo::mark(*run)], ..Wanted::default() }).collect();
        let stored = patiently(self.look_up(tenant.link.shard(), &tenant.organization, &wanted)).await?;

        let mut stored = stored.into_iter().map(|mut evidence| evidence.receipts.pop()?.1?.redos);
        let mut found = recent.into_iter().map(|recent| recent.or_else(|| stored.next().flatten()));
        let redos = runs.iter().map(|run| if run.is_open() { None } else { found.next().flatten() });
        Ok(redos.map(Option::unwrap_or_default).collect())
    }
}
