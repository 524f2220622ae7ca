//! The routes that start, read and stop batches.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use stepwell_model::messages::{Action, GetBatches};
use stepwell_model::{BatchJob, BatchSpec, Code, Refusal, RunFilter, RunId};
use stepwell_views::batches::{BatchPreview, BatchRequest, BatchView};
use stepwell_views::lists;
use tokio::time::Instant;

use crate::http::request::api_request::ApiRequest;
use crate::http::request::auth::Caller;
use crate::http::request::filter;
use crate::http::request::input::{IngressState, Segment, check_remark, parse_object};
use crate::http::response::error::ApiResult;
use crate::incoming::invalid;
use crate::reads::with_timeout;
use crate::{Ingress, Tenant};

const RATE: u32 = 500;
/// A dry run counts runs for at most this long, and then reports that its count is incomplete.
const COUNTING_TIME: Duration = Duration::from_secs(10);
const SAMPLE_LENGTH: usize = 10;

pub(crate) async fn start(State(ingress): IngressState, request: ApiRequest) -> ApiResult {
    let BatchRequest { action, filter, query, version, rate, reason, resend, dry_run } = parse_object(&request.body)?;
    let tenant = &request.caller.tenant;
    let filter = filter::parse(filter, query.as_deref())?;
    let reason = check_remark("reason", reason)?;
    let makes_new_runs = action.makes_new_runs();
    if filter == (RunFilter { include_test: filter.include_test, ..RunFilter::default() }) {
        Err(invalid("a batch needs a filter or a query, such as workflow = \"refund\" AND status = \"failed\""))?;
    } else if version.is_some() && !makes_new_runs {
        Err(invalid("version has a meaning only for rerun and reset"))?;
    } else if resend && !makes_new_runs {
        Err(invalid("resend has a meaning only for rerun and reset"))?;
    }
    let spec = BatchSpec {
        action,
        filter,
        version: version.unwrap_or_default(),
        rate: rate.map_or(RATE, u32::from),
        reason,
        resend,
    };
    if dry_run {
        return Ok(Json(preview(&ingress, tenant, &spec).await?).into_response());
    }
    let id = ingress
        .submit(tenant, request.action_request(Action::StartBatch(Box::new(spec))))
        .await?
        .idempotency_record
        .runs[0];
    ingress.new_batch.notify_waiters();
    Ok((StatusCode::ACCEPTED, Json(find(tenant, &id.to_string()).await?)).into_response())
}

async fn preview(ingress: &Ingress, tenant: &Tenant, spec: &BatchSpec) -> Result<BatchPreview, Refusal> {
    let started_at = Instant::now();
    let batch = RunId::generate();
    let mut count = 0;
    let mut sample = Vec::new();
    let mut skips = BTreeMap::<&str, u64>::new();
    let mut cursor = None;
    loop {
        let page = ingress.candidates(tenant, spec, batch, cursor, 1000).await?;
        for (run, decision) in page.items {
            match decision {
                Ok(_) => {
                    count += 1;
                    if sample.len() < SAMPLE_LENGTH {
                        sample.push(run.id);
                    }
                }
                Err(why) => *skips.entry(why).or_default() += 1,
            }
        }
        cursor = page.next;
        if cursor.is_none() || started_at.elapsed() > COUNTING_TIME {
            let action = spec.action;
            let skipped = skips.values().sum();
            let complete = cursor.is_none();
            let skipped_because = skips.into_iter().map(|(why, count)| (why.to_owned(), count)).collect();
            return Ok(BatchPreview { dry_run: true, action, count, skipped, skipped_because, complete, sample });
        }
    }
}

async fn all(tenant: &Tenant) -> Result<Vec<BatchJob>, Refusal> {
    with_timeout(tenant.link.send(GetBatches { organization: tenant.organization.clone(), only_running: false })).await
}

fn not_found(id: &str) -> Refusal {
    Refusal::new(Code::BatchNotFound, format!("there is no batch {id}"))
}

async fn find(tenant: &Tenant, id: &str) -> Result<BatchView, Refusal> {
    all(tenant)
        .await?
        .into_iter()
        .find(|job| id.parse() == Ok(job.id))
        .map(BatchView::from)
        .ok_or_else(|| not_found(id))
}

pub(crate) async fn list(Caller { tenant, .. }: Caller) -> ApiResult {
    Ok(Json(lists::Batches { batches: all(&tenant).await?.into_iter().map(BatchView::from).collect() }).into_response())
}

pub(crate) async fn get(Caller { tenant, .. }: Caller, Segment(id): Segment) -> ApiResult {
    Ok(Json(find(&tenant, &id).await?).into_response())
}

pub(crate) async fn stop(State(ingress): IngressState, Segment(id): Segment, request: ApiRequest) -> ApiResult {
    let tenant = &request.caller.tenant;
    let batch = id.parse().map_err(|_| not_found(&id))?;
    ingress.submit(tenant, request.action_request(Action::StopBatch(batch))).await?;
    Ok(Json(find(tenant, &id).await?).into_response())
}
