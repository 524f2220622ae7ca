//! What a re-run or a reset starts from, which only the old run's history has.

use stepwell_model::action::{Action, Redo};
use stepwell_model::{Fact, FactKind, Keeps, Refusal, Run, VersionChoice};

use crate::reads::no_such_run;
use crate::{Ingress, Tenant};

impl Ingress {
    pub async fn redo(
        &self,
        tenant: &Tenant,
        run: &Run,
        version: VersionChoice,
        keeps: Option<Keeps>,
    ) -> Result<Action, Refusal> {
        let mut first = self.page(tenant, run.id, 0).await?.into_iter().map(|Fact { kind, .. }| kind);
        let Some(FactKind::Accepted(acceptance)) = first.next() else { return Err(no_such_run(run.id)) };
        // As the start set it. The code makes its own changes again.
        let memo = if let Some(FactKind::Memo(memo)) = first.next() { memo } else { Default::default() };
        Ok(Action::Redo(Box::new(Redo { run: run.id, acceptance: *acceptance, memo, version, keeps })))
    }
}
