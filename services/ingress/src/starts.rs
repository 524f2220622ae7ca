//! Submits an action that may start a run, and waits for that run's result.

use bytes::Bytes;
use stepwell_model::messages::{ActionRequest, ActionResult, Watch};
use stepwell_model::{HistoryEventKind, Refusal, Run, RunId, Status, StepEvent, StepResult};
use tokio::time::Instant;

use crate::waiters::Waiter;
use crate::{Ingress, Tenant};

/// An action that the scheduler has applied, with the waiter for its run if the caller waits.
pub(crate) struct SubmittedStart<'a> {
    id: RunId,
    action_result: ActionResult,
    waiter: Option<Waiter<'a>>,
}

impl SubmittedStart<'_> {
    /// Returns whether the action created its run, or `None` if the action has no run.
    pub fn created(&self) -> Option<bool> {
        self.action_result.idempotency_record.runs.first().map(|_| self.action_result.idempotency_record.created)
    }
}

impl Ingress {
    /// Submits an action that may start a run. `until` is set if the caller waits for the result.
    pub async fn submit_start(
        &self,
        tenant: &Tenant,
        action_request: ActionRequest,
        until: Option<Instant>,
    ) -> Result<SubmittedStart<'_>, Refusal> {
        let id = action_request.id;
        let waiter = if until.is_some() { self.waiters.add(id, Watch::Answer) } else { None };
        let action_result = self.submit(tenant, ActionRequest { watch: waiter.is_some(), ..action_request }).await?;
        Ok(SubmittedStart { id, action_result, waiter })
    }

    pub async fn await_result(
        &self,
        tenant: &Tenant,
        submitted: SubmittedStart<'_>,
        until: Option<Instant>,
    ) -> Result<Box<Run>, Refusal> {
        match submitted.action_result.run {
            Some(run) if run.id == submitted.id || until.is_none() => {
                Ok(self.await_due(tenant, run, submitted.waiter, until.unwrap_or_else(Instant::now)).await)
            }
            _ => {
                drop(submitted.waiter);
                Box::pin(self.watch_run(
                    tenant,
                    submitted.action_result.idempotency_record.runs[0],
                    Watch::Answer,
                    until,
                ))
                .await
            }
        }
    }

    pub async fn output(&self, run: &Run) -> Result<Option<Bytes>, Refusal> {
        match run.output() {
            Some(output) => self.resolve(&run.organization, output).await.map(Some),
            None => Ok((run.status() == Status::Completed).then(|| "null".into())),
        }
    }

    /// Returns the JSON of the run's first `respond` step.
    pub async fn response(&self, tenant: &Tenant, run: &Run) -> Result<Option<Bytes>, Refusal> {
        let Some(index) = run.state().responded else { return Ok(None) };
        match Box::pin(self.page(tenant, run.id, index)).await?.first().map(|event| event.kind.original()) {
            Some(HistoryEventKind::Step {
                event: StepEvent::Finished(StepResult { outcome: Ok(Some(json)), .. }),
                ..
            }) => self.resolve(&run.organization, json).await.map(Some),
            _ => Ok(None),
        }
    }
}
