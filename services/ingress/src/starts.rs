//! An action that may begin a run, and waiting for that run's answer.

use bytes::Bytes;
use stepwell_model::action::{Act, Acted};
use stepwell_model::command::Watch;
use stepwell_model::{FactKind, Finish, Refusal, Run, RunId, Status, StepFact};
use tokio::time::Instant;

use crate::waiters::Waiter;
use crate::{Ingress, Tenant};

pub(crate) struct Begun<'a> {
    id: RunId,
    acted: Acted,
    waiter: Option<Waiter<'a>>,
}

impl Begun<'_> {
    /// Whether its run is a new one. Nothing if it has no run.
    pub fn created(&self) -> Option<bool> {
        self.acted.receipt.runs.first().map(|_| self.acted.receipt.created)
    }
}

impl Ingress {
    /// `until` is given if the caller waits.
    pub async fn begin(&self, tenant: &Tenant, act: Act, until: Option<Instant>) -> Result<Begun<'_>, Refusal> {
        let (id, waiter) = (act.id, until.and_then(|_| self.waiters.add(act.id, Watch::Answer)));
        Ok(Begun { id, acted: self.submit(tenant, Act { watch: waiter.is_some(), ..act }).await?, waiter })
    }

    pub async fn await_answer(
        &self,
        tenant: &Tenant,
        begun: Begun<'_>,
        until: Option<Instant>,
    ) -> Result<Box<Run>, Refusal> {
        match begun.acted.run {
            Some(run) if run.id == begun.id || until.is_none() => {
                Ok(self.await_due(tenant, run, begun.waiter, until.unwrap_or_else(Instant::now)).await)
            }
            _ => {
                drop(begun.waiter);
                Box::pin(self.run_when(tenant, begun.acted.receipt.runs[0], Watch::Answer, until)).await
            }
        }
    }

    pub async fn output(&self, run: &Run) -> Result<Option<Bytes>, Refusal> {
        match run.output() {
            Some(output) => self.resolve(&run.organization, output).await.map(Some),
            None => Ok((run.status() == Status::Completed).then(|| "null".into())),
        }
    }

    /// The JSON of its first `respond` step.
    pub async fn response(&self, tenant: &Tenant, run: &Run) -> Result<Option<Bytes>, Refusal> {
        let Some(place) = run.ties().responded else { return Ok(None) };
        match Box::pin(self.page(tenant, run.id, place)).await?.first().map(|fact| fact.kind.unwrapped()) {
            Some(FactKind::Step(_, StepFact::Finished(Finish { outcome: Ok(Some(json)), .. }))) => {
                self.resolve(&run.organization, json).await.map(Some)
            }
            _ => Ok(None),
        }
    }
}
