//! What a re-run or a reset starts from, which only the old run's history has.

use stepwell_model::action::{Action, Redo};
use stepwell_model::{Keeps, Refusal, Run, Timestamp, VersionChoice};

use crate::{Ingress, Tenant};

impl Ingress {
    pub async fn redo(
        &self,
        tenant: &Tenant,
        run: &Run,
        version: VersionChoice,
        keeps: Option<Keeps>,
    ) -> Result<Action, Refusal> {
        let (acceptance, memo) = self.beginning(tenant, run).await?;
        let ended_at = run.ended_at().unwrap_or_else(Timestamp::now);
        Ok(Action::Redo(Box::new(Redo { run: run.id, acceptance: *acceptance, memo, version, keeps, ended_at })))
    }
}
