//! Starting, reading and stopping batches.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use stepwell_model::action::Action;
use stepwell_model::command::GetBatches;
use stepwell_model::query::RunFilter;
use stepwell_model::{BatchJob, BatchOrder, Code, Refusal, RunId};
use stepwell_views::batches::{BatchPreview, BatchRequest, BatchView};
use stepwell_views::lists;
use tokio::time::Instant;

use crate::http::request::auth::Caller;
use crate::http::request::filter;
use crate::http::request::input::{Segment, Shared, parse_object, remark};
use crate::http::request::posted::Posted;
use crate::http::response::error::Answer;
use crate::incoming::invalid;
use crate::reads::patiently;
use crate::{Ingress, Tenant};

const RATE: u32 = 500;
/// A dry run counts for this long, and then says that there are more.
const COUNTING_TIME: Duration = Duration::from_secs(10);
const SAMPLE_LENGTH: usize = 10;

pub(crate) async fn start(State(ingress): Shared, posted: Posted) -> Answer {
    let (BatchRequest { action, filter, query, version, rate, reason, resend, dry_run }, tenant) =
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

async fn preview(ingress: &Ingress, tenant: &Tenant, order: &BatchOrder) -> Result<BatchPreview, Refusal> {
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
            let skipped_because = skips.into_iter().map(|(why, count)| (why.to_owned(), count)).collect();
            return Ok(BatchPreview { dry_run: true, action, count, skipped, skipped_because, complete, sample });
        }
    }
}

async fn all(tenant: &Tenant) -> Result<Vec<BatchJob>, Refusal> {
    patiently(tenant.link.send(GetBatches { organization: tenant.organization.clone(), only_running: false })).await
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

pub(crate) async fn list(Caller { tenant, .. }: Caller) -> Answer {
    Ok(Json(lists::Batches { batches: all(&tenant).await?.into_iter().map(BatchView::from).collect() }).into_response())
}

pub(crate) async fn get(Caller { tenant, .. }: Caller, Segment(id): Segment) -> Answer {
    Ok(Json(find(&tenant, &id).await?).into_response())
}

pub(crate) async fn stop(State(ingress): Shared, Segment(id): Segment, posted: Posted) -> Answer {
    let (tenant, batch) = (&posted.caller.tenant, id.parse().map_err(|_| not_found(&id))?);
    ingress.submit(tenant, posted.act(Action::StopBatch(batch))).await?;
    Ok(Json(find(tenant, &id).await?).into_response())
}
