//! The routes that get and list runs.

use std::borrow::Cow;

use axum::Json;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};
use stepwell_model::messages::{ActionResult, GetRun};
use stepwell_model::{DerivedRuns, Page, Phase, Refusal, Run, Status, Target};
use stepwell_views::lists;
use stepwell_views::{RunView, raw};

use crate::http::request::auth::Caller;
use crate::http::request::filter;
use crate::http::request::input::{IngressState, Parameters, RunTarget, WaitParameter};
use crate::http::response::error::ApiResult;
use crate::incoming::invalid;
use crate::reads::with_timeout;
use crate::{Ingress, Tenant};

pub(crate) async fn get(
    State(ingress): IngressState,
    Caller { tenant, .. }: Caller,
    RunTarget(target): RunTarget,
    Parameters(wait): Parameters<WaitParameter>,
) -> ApiResult {
    let until = wait.until()?;
    let run = match target {
        Target::Run(id) => ingress.await_end(&tenant, id, until).await?,
        Target::WorkflowId(_) => {
            let mut run = ingress.run(&tenant, &target, None).await?;
            let mut next = until.map(|_| run.id);
            while let Some(id) = next {
                run = ingress.await_end(&tenant, id, until).await?;
                // A cron chain never ends, so a run that has completed ends the wait.
                let has_time = until.is_some_and(|until| tokio::time::Instant::now() < until);
                next = if run.status() != Status::Completed && has_time { run.state().next_run } else { None };
            }
            run
        }
    };
    let derived_runs = ingress.derived_runs(&tenant, &[&run]).await?.remove(0);
    let json = json_with_derived_runs(&ingress, &tenant, &run, None, derived_runs).await?;
    Ok(([(CONTENT_TYPE, "application/json")], json).into_response())
}

pub(crate) async fn json(
    ingress: &Ingress,
    tenant: &Tenant,
    run: &Run,
    created: Option<bool>,
) -> Result<String, Refusal> {
    json_with_derived_runs(ingress, tenant, run, created, DerivedRuns::default()).await
}

async fn json_with_derived_runs(
    ingress: &Ingress,
    tenant: &Tenant,
    run: &Run,
    created: Option<bool>,
    derived_runs: DerivedRuns,
) -> Result<String, Refusal> {
    let output = ingress.output(run).await?;
    let response = ingress.response(tenant, run).await?;
    let [raw_output, response] = [&output, &response].map(|json| json.as_deref().map(raw).transpose());
    let view = RunView {
        output: raw_output?.map(Cow::Borrowed),
        response: response?.map(Cow::Borrowed),
        created,
        ..RunView::of(run, &ingress.limits).with_derived_runs(derived_runs)
    };
    let mut json = Vec::with_capacity(1024 + output.as_ref().map_or(0, bytes::Bytes::len));
    serde_json::to_writer(&mut json, &view).expect("a view is plain data");
    Ok(String::from_utf8(json).expect("JSON is text"))
}

pub(crate) async fn render(
    ingress: &Ingress,
    tenant: &Tenant,
    run: &Run,
    created: Option<bool>,
) -> Result<Response, Refusal> {
    Ok(([(CONTENT_TYPE, "application/json")], json(ingress, tenant, run, created).await?).into_response())
}

/// Renders the run to which an action was applied.
pub(crate) async fn render_action_result(
    ingress: &Ingress,
    tenant: &Tenant,
    action_result: ActionResult,
) -> Result<Response, Refusal> {
    match action_result.run {
        Some(run) => render(ingress, tenant, &run, None).await,
        None => {
            render(
                ingress,
                tenant,
                &*ingress.await_end(tenant, action_result.idempotency_record.runs[0], None).await?,
                None,
            )
            .await
        }
    }
}

/// The parameters that a list accepts in addition to the fields of a filter.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct Search {
    #[schemars(with = "Option<usize>")]
    limit: Option<String>,
    cursor: Option<String>,
    /// A filter as text, such as `workflow = "refund" AND status = "failed"`.
    query: Option<String>,
}

pub(crate) async fn list(
    State(ingress): IngressState,
    Caller { tenant, .. }: Caller,
    Parameters(Search { limit, cursor, query }): Parameters<Search>,
    Parameters(mut fields): Parameters<Map<String, Value>>,
) -> ApiResult {
    fields.retain(|name, _| !matches!(name.as_str(), "limit" | "cursor" | "query"));
    let limit = limit.map(|limit| limit.parse().map_err(|_| invalid("limit must be a whole number"))).transpose()?;
    let filter = filter::parse(fields, query.as_deref())?;
    let from_store = !filter.is_for_open_runs();
    let mut page = ingress.runs(&tenant, tenant.requested_listing(limit, cursor.as_deref()).await?, filter).await?;
    if from_store {
        add_scheduler_details(&tenant, &mut page).await?;
    }
    let derived_runs = ingress.derived_runs(&tenant, &Vec::from_iter(&page.items)).await?;
    let runs = page
        .items
        .iter()
        .zip(derived_runs)
        .map(|(run, derived_runs)| RunView::of(run, &ingress.limits).with_derived_runs(derived_runs));
    let next_cursor = page.next.map(|cursor| cursor.to_string());
    Ok(Json(lists::Runs { runs: runs.collect(), next_cursor }).into_response())
}

/// Adds details that only the scheduler knows: why a ready run is waiting, and whether a task has a worker.
async fn add_scheduler_details(tenant: &Tenant, page: &mut Page<Run>) -> Result<(), Refusal> {
    let ready = page
        .items
        .iter_mut()
        .filter(|run| match &run.phase {
            Phase::Waiting(wait) => wait.on == stepwell_model::WaitingOn::Task,
            phase => matches!(phase, Phase::Ready | Phase::Queued(_) | Phase::Delayed(_)),
        })
        .map(|run| {
            let reply = tenant.link.send(GetRun {
                organization: run.organization.clone(),
                target: Target::Run(run.id),
                watch: None,
            });
            async {
                let current = reply.await?;
                run.blocked_reason = None;
                run.task = None;
                if let Some(current) = current {
                    run.blocked_reason = current.blocked_reason;
                    run.task = current.task;
                }
                anyhow::Ok(())
            }
        });
    with_timeout(futures_util::future::try_join_all(ready)).await.map(drop)
}
