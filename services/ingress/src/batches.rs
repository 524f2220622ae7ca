//! Executes batches, one page of runs at a time.
//!
//! The action on each run has its own idempotency key, so a page that is repeated after a crash changes nothing twice.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use stepwell_ambient::HashMap;
use stepwell_bus::persist;
use stepwell_model::messages::{Act, Action, AdvanceBatch, BatchPage, Control, GetBatches, Redo};
use stepwell_model::{
    BatchAction, BatchJob, BatchOrder, Code, Cursor, Digest, Evidence, Keeps, Page, Refusal, Run, RunId, Status,
    Target, Wanted,
};
use tokio_util::task::AbortOnDropHandle;

use crate::reads::with_timeout;
use crate::{Ingress, Tenant};

const POLL_INTERVAL: Duration = Duration::from_secs(1);
const PAGE_LENGTH_MAX: u32 = 250;
const CONCURRENT_RUNS_MAX: usize = 64;

/// A run that matches the filter, with either the lookup result for its idempotency key or the reason to skip it.
pub(crate) type Candidate = (Run, Result<Evidence, &'static str>);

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
        page = persist("go on with a batch", || process_page(&ingress, &tenant, &job)).await;
    }
}

/// Applies the batch's action to its next page of runs. Returns `None` if the batch has been stopped.
async fn process_page(ingress: &Ingress, tenant: &Tenant, job: &BatchJob) -> Result<Option<BatchPage>, Refusal> {
    let started_at = tokio::time::Instant::now();
    let length = (job.order.rate / 4).clamp(1, PAGE_LENGTH_MAX);
    let Page { items, next } = ingress.candidates(tenant, &job.order, job.id, job.cursor, length as usize).await?;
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
    tokio::time::sleep_until(started_at + Duration::from_secs(acted_on.into()) / job.order.rate).await;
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
    let evidence = match decision {
        Ok(evidence) => evidence,
        Err(why) => return skip(why),
    };
    let BatchOrder { action, version, reason, resend, .. } = &job.order;
    let control = |control| Action::Control { target: Target::Run(run.id), control, reason: reason.clone() };
    let action = match action {
        BatchAction::Cancel => Ok(control(Control::Cancel)),
        BatchAction::Terminate => Ok(control(Control::Terminate)),
        BatchAction::Rerun => ingress.reset_or_rerun_action(tenant, &run, *version, None, *resend).await,
        BatchAction::Reset => {
            ingress.reset_or_rerun_action(tenant, &run, *version, Some(Keeps::UpToFailure), *resend).await
        }
        BatchAction::Release => Ok(control(Control::Release)),
    };
    let submit = async {
        let action_request = tenant.action_request(job.by.clone(), Some(key(&job.order, job.id, run.id)), action?);
        ingress.submit(tenant, Act { evidence, batch: Some(job.id), ..action_request }).await
    };
    match submit.await {
        Ok(_) => Ok(None),
        Err(refusal)
            if refusal.code.is_about_room()
                || matches!(refusal.code, Code::ConcurrencyLimit | Code::Unavailable | Code::BatchEnded) =>
        {
            Err(refusal)
        }
        Err(refusal) => skip(&refusal.message),
    }
}

fn key(spec: &BatchOrder, batch: RunId, run: RunId) -> Digest {
    match spec.action {
        BatchAction::Cancel | BatchAction::Terminate | BatchAction::Release => {
            Digest::from(batch).derive(&[run.0.as_bytes()])
        }
        BatchAction::Rerun | BatchAction::Reset => Redo::mark(run),
    }
}

/// Returns the reason to skip a run, if there is one. A filter can match more runs than its author meant, so a batch
/// repeats no work that may be in progress elsewhere or may have taken effect.
fn reason_to_skip(BatchOrder { action, filter, resend, .. }: &BatchOrder, run: &Run) -> Option<&'static str> {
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
        _ if run.ties().next_run.is_some() => "another run has taken its place",
        BatchAction::Reset if run.status() == Status::Completed => "it has completed",
        BatchAction::Reset if run.undo_in_doubt().is_some() && !resend => {
            "a step of it may or may not have been undone; reset it by itself"
        }
        BatchAction::Rerun if is_unknown => "it has unknown effects; pass resend to make its changes again",
        BatchAction::Reset if is_unknown && !asks_for_unknown => {
            "it has unknown effects; filter by unknownEffects to include it, or pass resend to send them again"
        }
        _ if stops_executors => "it may be what stops executors; name its errorCode in the filter to include it",
        _ if run.ties().was_awaited && !is_named => "its parent would start it again; name its workflow to include it",
        _ => return None,
    })
}

impl Ingress {
    pub async fn candidates(
        &self,
        tenant: &Tenant,
        spec: &BatchOrder,
        batch: RunId,
        cursor: Option<Cursor>,
        length: usize,
    ) -> Result<Page<Candidate>, Refusal> {
        let Page { items, next } =
            self.runs(tenant, tenant.listing(length, cursor).await?, spec.filter.clone()).await?;
        let makes_new_runs = spec.action.makes_new_runs();
        let request_for = |run: &Run| Wanted {
            receipts: vec![key(spec, batch, run.id)],
            runs: if makes_new_runs { vec![run.id] } else { Vec::new() },
            ..Wanted::default()
        };
        let requests: Vec<Wanted> = items.iter().map(request_for).collect();
        let found = with_timeout(self.look_up(tenant.link.shard(), &tenant.organization, &requests)).await?;
        let decide = |(run, evidence): (Run, Evidence)| {
            let done = evidence.receipts.iter().any(|(_, receipt)| receipt.is_some());
            let decision = if done {
                Err("it was reset or re-run before")
            } else if let Some(reason) = reason_to_skip(spec, &run) {
                Err(reason)
            } else if !self.keeps_payload(&run) {
                Err("its payload has expired")
            } else {
                Ok(evidence)
            };
            (run, decision)
        };
        Ok(Page { items: items.into_iter().zip(found).map(decide).collect(), next })
    }
}
