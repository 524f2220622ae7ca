//! Starting, reading and stopping batches.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use stepwell_model::action::Action;
use stepwell_model::command::GetBatches;
use stepwell_model::query::RunFilter;
use stepwell_model::{
    BatchAction, BatchJob, BatchOrder, BatchStatus, Code, Name, Refusal, RunId, Timestamp, VersionChoice,
};
use stepwell_views::set_fields;
use tokio::time::Instant;

use super::auth::Caller;
use super::input::{Segment, parse_object, remark};
use super::posted::Posted;
use super::{Answer, Shared, filter, lists};
use crate::incoming::invalid;
use crate::reads::patiently;
use crate::{Ingress, Tenant};

const RATE: u32 = 500;
/// A dry run counts for this long, and then says that there are more.
const COUNTING_TIME: Duration = Duration::from_secs(10);
const SAMPLE_LENGTH: usize = 10;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(rename = "BatchOrder")]
pub(super) struct Order {
    action: BatchAction,
    #[serde(default)]
    #[schemars(with = "RunFilter")]
    filter: Map<String, Value>,
    query: Option<String>,
    version: Option<VersionChoice>,
    rate: Option<std::num::NonZeroU32>,
    reason: Option<String>,
    /// Let a reset or a re-run repeat changes whose effect is unknown.
    #[serde(default)]
    resend: bool,
    #[serde(default)]
    dry_run: bool,
}

#[serde_with::skip_serializing_none]
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Batch {
    id: RunId,
    action: BatchAction,
    #[schemars(with = "RunFilter")]
    filter: Map<String, Value>,
    version: VersionChoice,
    rate: u32,
    reason: Option<String>,
    resend: bool,
    by: Name,
    status: BatchStatus,
    done: u64,
    skipped: u64,
    last_skip: Option<String>,
    started_at: Timestamp,
    finished_at: Option<Timestamp>,
}

/// What a batch would do.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Preview {
    dry_run: bool,
    action: BatchAction,
    count: u64,
    skipped: u64,
    skipped_because: BTreeMap<&'static str, u64>,
    /// Otherwise there are more than were counted.
    complete: bool,
    sample: Vec<RunId>,
}

pub(super) async fn start(State(ingress): Shared, posted: Posted) -> Answer {
    let (Order { action, filter, query, version, rate, reason, resend, dry_run }, tenant) =
        (parse_object(&posted.body)?, &posted.caller.tenant);
    let (filter, reason) = (filter::parse(filter, query.as_deref())?, remark("reason", reason)?);
    let is_redo = action.makes_new_runs();
    if filter == (RunFilter { include_test: filter.include_test, ..RunFilter::default() }) {
        Err(invalid("a batch needs a filter or a query, such as workflow = \"refund\" AND status = \"failed\""))?;
    } else if version.is_some() && !is_redo {
        Err(invalid("version has a meaning only for rerun and reset"))?;
    } else if resend && !is_redo {
        Err(invalid("resend has a meaning only for rerun and reset"))?;
    }
    let order = BatchOrder {
        action,
        filter,
        version: version.unwrap_or_default(),
        rate: rate.map_or(RATE, u32::from),
        reason,
        resend,
    };
    if dry_run {
        return Ok(Json(preview(&ingress, tenant, &order).await?).into_response());
    }
    let id = ingress.submit(tenant, posted.act(Action::StartBatch(Box::new(order)))).await?.receipt.runs[0];
    ingress.new_batch.notify_waiters();
    Ok((StatusCode::ACCEPTED, Json(find(tenant, &id.to_string()).await?)).into_response())
}

async fn preview(ingress: &Ingress, tenant: &Tenant, order: &BatchOrder) -> Result<Preview, Refusal> {
    let (began, batch) = (Instant::now(), RunId::generate());
    let (mut count, mut sample, mut skips, mut cursor) = (0, Vec::new(), BTreeMap::<&str, u64>::new(), None);
    loop {
        let page = ingress.candidates(tenant, order, batch, cursor, 1000).await?;
        for (run, verdict) in page.items {
            match verdict {
                Ok(_) => {
                    count += 1;
                    sample.extend((sample.len() < SAMPLE_LENGTH).then_some(run.id));
                }
                Err(why) => *skips.entry(why).or_default() += 1,
            }
        }
        cursor = page.next;
        if cursor.is_none() || began.elapsed() > COUNTING_TIME {
            let (action, skipped, complete) = (order.action, skips.values().sum(), cursor.is_none());
            return Ok(Preview { dry_run: true, action, count, skipped, skipped_because: skips, complete, sample });
        }
    }
}

fn describe(job: BatchJob) -> Batch {
    let BatchJob {
        id,
        order: BatchOrder { action, filter, version, rate, reason, resend },
        by,
        status,
        done,
        last_skip,
        started_at,
        ..
    } = job;
    let (filter, skipped) = (set_fields(&filter), job.looked_at.saturating_sub(done));
    let finished_at = (status != BatchStatus::Running).then_some(job.changed_at);
    Batch {
        id,
        action,
        filter,
        version,
        rate,
        reason,
        resend,
        by,
        status,
        done,
        skipped,
        last_skip,
        started_at,
        finished_at,
    }
}

async fn all(tenant: &Tenant) -> Result<Vec<BatchJob>, Refusal> {
    patiently(tenant.link.send(GetBatches { organization: tenant.organization.clone(), only_running: false })).await
}

fn not_found(id: &str) -> Refusal {
    Refusal::new(Code::BatchNotFound, format!("there is no batch {id}"))
}

async fn find(tenant: &Tenant, id: &str) -> Result<Batch, Refusal> {
    all(tenant).await?.into_iter().find(|job| id.parse() == Ok(job.id)).map(describe).ok_or_else(|| not_found(id))
}

pub(super) async fn list(Caller { tenant, .. }: Caller) -> Answer {
    Ok(Json(lists::Batches { batches: all(&tenant).await?.into_iter().map(describe).collect() }).into_response())
}

pub(super) async fn get(Caller { tenant, .. }: Caller, Segment(id): Segment) -> Answer {
    Ok(Json(find(&tenant, &id).await?).into_response())
}

pub(super) async fn stop(State(ingress): Shared, Segment(id): Segment, posted: Posted) -> Answer {
    let (tenant, batch) = (&posted.caller.tenant, id.parse().map_err(|_| not_found(&id))?);
    ingress.submit(tenant, posted.act(Action::StopBatch(batch))).await?;
    Ok(Json(find(tenant, &id).await?).into_response())
}
