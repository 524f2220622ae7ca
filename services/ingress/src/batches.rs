//! Working through batches, a page of runs at a time.
//!
//! Each run's action has a key of its own, so a page that is done again after a crash changes nothing twice.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use stepwell_ambient::HashMap;
use stepwell_bus::persist;
use stepwell_model::action::{Act, Action, Control, Evidence, Redo, Target, Wanted};
use stepwell_model::command::{AdvanceBatch, BatchPage, GetBatches};
use stepwell_model::query::{Cursor, Page};
use stepwell_model::{BatchAction, BatchJob, BatchOrder, Code, Digest, Keeps, Refusal, Run, RunId, Status};
use tokio_util::task::AbortOnDropHandle;

use crate::reads::patiently;
use crate::{Ingress, Tenant};

const LOOK_EVERY: Duration = Duration::from_secs(1);
const PAGE_LENGTH_MAX: u32 = 250;
const RUNS_AT_ONCE: usize = 64;

/// A run that matches, with what the store knows of its key or else why it is left alone.
pub(crate) type Candidate = (Run, Result<Evidence, &'static str>);

/// Takes up each of an organization's batches that no other ingress works on.
pub(crate) async fn serve(ingress: Arc<Ingress>, tenant: Tenant) {
    let mut working = HashMap::<RunId, AbortOnDropHandle<()>>::default();
    loop {
        let (started, organization) = (ingress.new_batch.notified(), tenant.organization.clone());
        working.retain(|_, task| !task.is_finished());
        for job in tenant.link.send(GetBatches { organization, only_running: true }).await.unwrap_or_default() {
            let spawn = || AbortOnDropHandle::new(tokio::spawn(work(ingress.clone(), tenant.clone(), job.id)));
            working.entry(job.id).or_insert_with(spawn);
        }
        tokio::time::timeout(LOOK_EVERY, started).await.ok();
    }
}

async fn work(ingress: Arc<Ingress>, tenant: Tenant, batch: RunId) {
    let mut page = None;
    loop {
        let advance = AdvanceBatch { organization: tenant.organization.clone(), batch, worker: ingress.bus.node, page };
        let Ok(Some(job)) = tenant.link.send(advance).await else { return };
        page = persist("go on with a batch", || do_page(&ingress, &tenant, &job)).await;
    }
}

/// Gives nothing if the batch has been stopped.
async fn do_page(ingress: &Ingress, tenant: &Tenant, job: &BatchJob) -> Result<Option<BatchPage>, Refusal> {
    let (began, length) = (tokio::time::Instant::now(), (job.order.rate / 4).clamp(1, PAGE_LENGTH_MAX));
    let Page { items, next } = ingress.candidates(tenant, &job.order, job.id, job.cursor, length as usize).await?;
    let (runs, acted_on) = (items.len() as u64, items.iter().filter(|(_, verdict)| verdict.is_ok()).count() as u32);
    let outcomes =
        stream::iter(items).map(|candidate| do_run(ingress, tenant, job, candidate)).buffered(RUNS_AT_ONCE).boxed();
    let last_skip = match outcomes.try_collect::<Vec<_>>().await {
        Err(refusal) if refusal.code == Code::BatchEnded => return Ok(None),
        skips => skips?.into_iter().flatten().next_back(),
    };
    tokio::time::sleep_until(began + Duration::from_secs(acted_on.into()) / job.order.rate).await;
    Ok(Some(BatchPage { from: job.cursor, next, runs, last_skip }))
}

/// Gives why the run was left alone, if it was. Fails if the page must be tried again.
async fn do_run(
    ingress: &Ingress,
    tenant: &Tenant,
    job: &BatchJob,
    (run, verdict): Candidate,
) -> Result<Option<String>, Refusal> {
    let skip = |why: &str| Ok(Some(stepwell_model::shorten(format!("run {}: {why}", run.id), 400)));
    let evidence = match verdict {
        Ok(evidence) => evidence,
        Err(why) => return skip(why),
    };
    let BatchOrder { action, version, reason, resend, .. } = &job.order;
    let control = |control| Action::Control(Target::Run(run.id), control, reason.clone());
    let action = match action {
        BatchAction::Cancel => Ok(control(Control::Cancel)),
        BatchAction::Terminate => Ok(control(Control::Terminate)),
        BatchAction::Rerun => ingress.redo(tenant, &run, *version, None, *resend).await,
        BatchAction::Reset => ingress.redo(tenant, &run, *version, Some(Keeps::UpToFailure), *resend).await,
        BatchAction::Release => Ok(control(Control::Release)),
    };
    let submit = async {
        let act = tenant.act(job.by.clone(), Some(key(&job.order, job.id, run.id)), action?);
        ingress.submit(tenant, Act { evidence, batch: Some(job.id), ..act }).await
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

fn key(order: &BatchOrder, batch: RunId, run: RunId) -> Digest {
    match order.action {
        BatchAction::Cancel | BatchAction::Terminate | BatchAction::Release => {
            Digest::from(batch).derive(&[run.0.as_bytes()])
        }
        BatchAction::Rerun | BatchAction::Reset => Redo::mark(run),
    }
}

/// A filter is a blunt tool, so nothing is done again that may be under way elsewhere or may have taken effect.
fn reason_to_skip(BatchOrder { action, filter, resend, .. }: &BatchOrder, run: &Run) -> Option<&'static str> {
    let is_unknown = run.has_unknown_effects() && !resend;
    // A reset sends no such change again, but would only fail in the same place unless the code deals with it now.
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
        order: &BatchOrder,
        batch: RunId,
        cursor: Option<Cursor>,
        length: usize,
    ) -> Result<Page<Candidate>, Refusal> {
        let Page { items, next } =
            self.runs(tenant, tenant.listing(length, cursor).await?, order.filter.clone()).await?;
        let is_redo = order.action.makes_new_runs();
        let wanted_for = |run: &Run| Wanted {
            receipts: vec![key(order, batch, run.id)],
            runs: if is_redo { vec![run.id] } else { Vec::new() },
            ..Wanted::default()
        };
        let wanted: Vec<Wanted> = items.iter().map(wanted_for).collect();
        let found = patiently(self.look_up(tenant.link.shard(), &tenant.organization, &wanted)).await?;
        let judge = |(run, evidence): (Run, Evidence)| {
            let done = evidence.receipts.iter().any(|(_, receipt)| receipt.is_some());
            let why = done.then_some("it was reset or re-run before").or(reason_to_skip(order, &run));
            let why = why.or((!self.keeps_payload(&run)).then_some("its payload has expired"));
            (run, why.map_or(Ok(evidence), Err))
        };
        Ok(Page { items: items.into_iter().zip(found).map(judge).collect(), next })
    }
}
