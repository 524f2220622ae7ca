//! Starting, reading and stopping batches.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use stepwell_model::action::Action;
use stepwell_model::command::GetBatches;
use stepwell_model::query::RunFilter;
use stepwell_model::{BatchAction, BatchJob, BatchOrder, BatchStatus, Code, Refusal, RunId, VersionChoice};

use super::auth::Caller;
use super::error::invalid;
use super::input::{Segment, parse_object, remark};
use super::posted::Posted;
use super::{Answer, Shared, filter};
use crate::reads::patiently;
use crate::{Ingress, Tenant};

const RATE: u32 = 500;
/// A dry run counts for this long, and then says that there are more.
const COUNTING_TIME: Duration = Duration::from_secs(10);
const SAMPLE_LENGTH: usize = 10;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Order {
    action: BatchAction,
    #[serde(default)]
    filter: Map<String, Value>,
    query: Option<String>,
    version: Option<VersionChoice>,
    rate: Option<std::num::NonZeroU32>,
    reason: Option<String>,
    #[serde(default)]
    dry_run: bool,
}

pub(super) async fn start(State(ingress): Shared, posted: Posted) -> Answer {
    let (Order { action, filter, query, version, rate, reason, dry_run }, tenant) =
        (parse_object(&posted.body)?, &posted.caller.tenant);
    let (filter, reason) = (filter::parse(filter, query.as_deref())?, remark("reason", reason)?);
    if filter == (RunFilter { include_test: filter.include_test, ..RunFilter::default() }) {
        Err(invalid("a batch needs a filter or a query, such as workflow = \"refund\" AND status = \"failed\""))?;
    } else if version.is_some() && matches!(action, BatchAction::Cancel | BatchAction::Terminate) {
        Err(invalid("version has a meaning only for rerun and reset"))?;
    }
    let order =
        BatchOrder { action, filter, version: version.unwrap_or_default(), rate: rate.map_or(RATE, u32::from), reason };
    if dry_run {
        return Ok(Json(preview(&ingress, tenant, &order).await?).into_response());
    }
    let id = ingress.submit(tenant, posted.act(Action::StartBatch(Box::new(order)))).await?.receipt.runs[0];
    ingress.new_batch.notify_waiters();
    Ok((StatusCode::ACCEPTED, Json(find(tenant, &id.to_string()).await?)).into_response())
}

async fn preview(ingress: &Ingress, tenant: &Tenant, order: &BatchOrder) -> Result<Value, Refusal> {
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
            let skipped: u64 = skips.values().sum();
            return Ok(json!({
                "dryRun": true, "action": order.action, "count": count, "skipped": skipped, "skippedBecause": skips,
                "complete": cursor.is_none(), "sample": sample,
            }));
        }
    }
}

fn describe(job: &BatchJob) -> Value {
    let BatchOrder { action, filter, version, rate, reason } = &job.order;
    let without_nulls = |mut object: Value| {
        object.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
        object
    };
    without_nulls(json!({
        "id": job.id, "action": action, "filter": without_nulls(json!(filter)), "version": version, "rate": rate,
        "reason": reason, "by": job.by, "status": job.status, "done": job.done,
        "skipped": job.looked_at.saturating_sub(job.done), "lastSkip": job.last_skip, "startedAt": job.started_at,
        "finishedAt": (job.status != BatchStatus::Running).then_some(job.changed_at),
    }))
}

async fn all(tenant: &Tenant) -> Result<Vec<BatchJob>, Refusal> {
    patiently(tenant.link.send(GetBatches { organization: tenant.organization.clone(), only_running: false })).await
}

fn not_found(id: &str) -> Refusal {
    Refusal::new(Code::BatchNotFound, format!("there is no batch {id}"))
}

async fn find(tenant: &Tenant, id: &str) -> Result<Value, Refusal> {
    all(tenant).await?.iter().find(|job| id.parse() == Ok(job.id)).map(describe).ok_or_else(|| not_found(id))
}

pub(super) async fn list(Caller { tenant, .. }: Caller) -> Answer {
    Ok(Json(json!({ "batches": all(&tenant).await?.iter().map(describe).collect::<Vec<_>>() })).into_response())
}

pub(super) async fn get(Caller { tenant, .. }: Caller, Segment(id): Segment) -> Answer {
    Ok(Json(find(&tenant, &id).await?).into_response())
}

pub(super) async fn stop(State(ingress): Shared, Segment(id): Segment, posted: Posted) -> Answer {
    let (tenant, batch) = (&posted.caller.tenant, id.parse().map_err(|_| not_found(&id))?);
    ingress.submit(tenant, posted.act(Action::StopBatch(batch))).await?;
    Ok(Json(find(tenant, &id).await?).into_response())
}
