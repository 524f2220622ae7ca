//! Executes batches, one page of runs at a time.
//!
//! The action on each run has its own idempotency key, so a page that is repeated after a crash changes nothing twice.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use stepwell_ambient::HashMap;
use stepwell_bus::retry_forever;
use stepwell_model::messages::{Action, ActionRequest, AdvanceBatch, BatchPage, Control, GetBatches, ResetOrRerun};
use stepwell_model::{
    BatchAction, BatchJob, BatchSpec, Code, Cursor, Digest, InheritanceScope, LookupRequest, LookupResult, Page,
    Refusal, Run, RunId, Status, Target,
};
use tokio_util::task::AbortOnDropHandle;

use crate::reads::with_timeout;
use crate::{Ingress, Tenant};

const POLL_INTERVAL: Duration = Duration::from_secs(1);
const PAGE_LENGTH_MAX: u32 = 250;
const CONCURRENT_RUNS_MAX: usize = 64;

/// A run that matches the filter, with either the lookup result for its idempotency key or the reason to skip it.
pub(crate) type Candidate = (Run, Result<LookupResult, &'static str>);

/// Works on each of an organization's batches that no other ingress is working on.
pub(crate) async fn serve(ingress: Arc<Ingress>, tenant: Tenant) {
    let mut working = HashMap::<RunId, AbortOnDropHandle<()>>::default();
    loop {
        let started = ingress.new_batch.notified();
        let organization = tenant.organization.clone();
        working.retain(|_, task| !task.is_finished());
        for job in tenant.link.send(GetBatches { organization, only_running: true }).await.unwrap_or_default() {
            let spawn = || AbortOnDropHandle::new(tokio::spawn(work(ingress.clone(), tenant.clone(), job.id)));
            working.entry(job.id).or_insert_with(spawn);
        }
        tokio::time::timeout(POLL_INTERVAL, started).await.ok();
    }
}

async fn work(ingress: Arc<Ingress>, tenant: Tenant, batch: RunId) {
    let mut page = None;
    loop {
        let advance = AdvanceBatch { organization: tenant.organization.clone(), batch, worker: ingress.bus.node, page };
        let Ok(Some(job)) = tenant.link.send(advance).await else { return };
        page = retry_forever("go on with a batch", || process_page(&ingress, &tenant, &job)).await;
    }
}

/// Applies the batch's action to its next page of runs. Returns `None` if the batch has been stopped.
async fn process_page(ingress: &Ingress, tenant: &Tenant, job: &BatchJob) -> Result<Option<BatchPage>, Refusal> {
    let started_at = tokio::time::Instant::now();
    let length = (job.spec.rate / 4).clamp(1, PAGE_LENGTH_MAX);
    let Page { items, next } = ingress.candidates(tenant, &job.spec, job.id, job.cursor, length as usize).await?;
    let runs = items.len() as u64;
    let acted_on = items.iter().filter(|(_, decision)| decision.is_ok()).count() as u32;
    let outcomes = stream::iter(items)
        .map(|candidate| process_run(ingress, tenant, job, candidate))
        .buffered(CONCURRENT_RUNS_MAX)
        .boxed();
    let last_skip = match outcomes.try_collect::<Vec<_>>().await {
        Err(refusal) if refusal.code == Code::BatchEnded => return Ok(None),
        skips => skips?.into_iter().flatten().next_back(),
    };
    tokio::time::sleep_until(started_at + Duration::from_secs(acted_on.into()) / job.spec.rate).await;
    Ok(Some(BatchPage { from: job.cursor, next, runs, last_skip }))
}

/// Applies the batch's action to one run, and returns the reason if the run was skipped. An error means that the page
/// must be retried.
async fn process_run(
    ingress: &Ingress,
    tenant: &Tenant,
    job: &BatchJob,
    (run, decision): Candidate,
) -> Result<Option<String>, Refusal> {
    let skip = |why: &str| Ok(Some(stepwell_model::shorten(format!("run {}: {why}", run.id), 400)));
    let lookup_result = match decision {
        Ok(lookup_result) => lookup_result,
        Err(why) => return skip(why),
    };
    let BatchSpec { action, version, reason, resend, .. } = &job.spec;
    let control = |control| Action::Control { target: Target::Run(run.id), control, reason: reason.clone() };
    let action = match action {
        BatchAction::Cancel => Ok(control(Control::Cancel)),
        BatchAction::Terminate => Ok(control(Control::Terminate)),
        BatchAction::Rerun => ingress.reset_or_rerun_action(tenant, &run, *version, None, *resend).await,
        BatchAction::Reset => {
            ingress.reset_or_rerun_action(tenant, &run, *version, Some(InheritanceScope::UpToFailure), *resend).await
        }
        BatchAction::Release => Ok(control(Control::Release)),
    };
    let submit = async {
        let action_request = tenant.action_request(job.by.clone(), Some(key(&job.spec, job.id, run.id)), action?);
        ingress.submit(tenant, ActionRequest { lookup_result, batch: Some(job.id), ..action_request }).await
    };
    match submit.await {
        Ok(_) => Ok(None),
        Err(refusal)
            if refusal.code.is_capacity_error()
                || matches!(refusal.code, Code::ConcurrencyLimit | Code::Unavailable | Code::BatchEnded) =>
        {
            Err(refusal)
        }
        Err(refusal) => skip(&refusal.message),
    }
}

fn key(spec: &BatchSpec, batch: RunId, run: RunId) -> Digest {
    match spec.action {
        BatchAction::Cancel | BatchAction::Terminate | BatchAction::Release => {
            Digest::from(batch).derive(&[run.0.as_bytes()])
        }
        BatchAction::Rerun | BatchAction::Reset => ResetOrRerun::record_key(run),
    }
}

/// Returns the reason to skip a run, if there is one. A filter can match more runs than its author meant, so a batch
/// repeats no work that may be in progress elsewhere or may have taken effect.
fn reason_to_skip(BatchSpec { action, filter, resend, .. }: &BatchSpec, run: &Run) -> Option<&'static str> {
    let is_unknown = run.has_unknown_effects() && !resend;
    // A reset does not resend a request whose effect is unknown, but it would fail at the same step again unless the
    // code now handles that case.
    let asks_for_unknown = filter.error_code.is_some() || filter.unknown_effects == Some(true);
    // Each reset of such a run would stop another executor.
    let stops_executors =
        run.error().is_some_and(|error| error.code == Code::WorkerStopped) && filter.error_code.is_none();
    let is_named = filter.workflow.is_some() || filter.parent_run_id.is_some() || filter.workflow_id.is_some();
    Some(match action {
        BatchAction::Cancel | BatchAction::Terminate => return (!run.is_open()).then_some("it has ended"),
        BatchAction::Release => return (!run.is_open() || !run.needs_release()).then_some("it needs no release"),
        _ if run.is_open() => "it is still open",
        _ if run.state().next_run.is_some() => "another run has taken its place",
        BatchAction::Reset if run.status() == Status::Completed => "it has completed",
        BatchAction::Reset if run.undo_in_doubt().is_some() && !resend => {
            "a step of it may or may not have been undone; reset it by itself"
        }
        BatchAction::Rerun if is_unknown => "it has unknown effects; pass resend to make its changes again",
        BatchAction::Reset if is_unknown && !asks_for_unknown => {
            "it has unknown effects; filter by unknownEffects to include it, or pass resend to send them again"
        }
        _ if stops_executors => "it may be what stops executors; name its errorCode in the filter to include it",
        _ if run.state().was_awaited && !is_named => "its parent would start it again; name its workflow to include it",
        _ => return None,
    })
}

impl Ingress {
    pub async fn candidates(
        &self,
        tenant: &Tenant,
        spec: &BatchSpec,
        batch: RunId,
        cursor: Option<Cursor>,
        length: usize,
    ) -> Result<Page<Candidate>, Refusal> {
        let Page { items, next } =
            self.runs(tenant, tenant.listing(length, cursor).await?, spec.filter.clone()).await?;
        let makes_new_runs = spec.action.makes_new_runs();
        let request_for = |run: &Run| LookupRequest {
            idempotency_records: vec![key(spec, batch, run.id)],
            runs: if makes_new_runs { vec![run.id] } else { Vec::new() },
            ..LookupRequest::default()
        };
        let requests: Vec<LookupRequest> = items.iter().map(request_for).collect();
        let found = with_timeout(self.look_up(tenant.link.shard(), &tenant.organization, &requests)).await?;
        let decide = |(run, lookup_result): (Run, LookupResult)| {
            let done =
                lookup_result.idempotency_records.iter().any(|(_, idempotency_record)| idempotency_record.is_some());
            let decision = if done {
                Err("it was reset or re-run before")
            } else if let Some(reason) = reason_to_skip(spec, &run) {
                Err(reason)
            } else if !self.retains_payload(&run) {
                Err("its payload has expired")
            } else {
                Ok(lookup_result)
            };
            (run, decision)
        };
        Ok(Page { items: items.into_iter().zip(found).map(decide).collect(), next })
    }
}
