//! Getting and listing runs.

use axum::Json;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};
use stepwell_bus::records;
use stepwell_model::command::{GetOpenRuns, GetRun};
use stepwell_model::query::{ListRuns, Page, RunFilter};
use stepwell_model::{Code, Name, Origin, Phase, Refusal, Run, RunId, Status, StatusGroup, Timestamp};

use super::auth::{Caller, Viewer};
use super::input::{Parameters, Segment, WaitParameter};
use super::{Answer, Shared};
use crate::reads::{no_such_run, patiently};
use crate::views::{RunView, raw};
use crate::{Ingress, Tenant};

pub(super) async fn get(
    State(ingress): Shared,
    Viewer(Caller { tenant, .. }): Viewer,
    Segment(id): Segment,
    Parameters(wait): Parameters<WaitParameter>,
) -> Answer {
    let (id, until) = (parse_id(&id)?, wait.until()?);
    let waiter = until.and_then(|_| ingress.waiters.add(id));
    let mut run = ingress.run(&tenant, id, waiter.is_some()).await?;
    if let Some(until) = until {
        run = ingress.await_end(&tenant, run, waiter, until).await;
    }
    Ok(render(&ingress, &run, None).await?)
}

fn parse_id(id: &str) -> Result<RunId, Refusal> {
    id.parse().map_err(|_| no_such_run(format_args!("{id:?}")))
}

pub(super) async fn find(ingress: &Ingress, tenant: &Tenant, id: &str) -> Result<Box<Run>, Refusal> {
    ingress.run(tenant, parse_id(id)?, false).await
}

pub(super) async fn render(ingress: &Ingress, run: &Run, created: Option<bool>) -> Result<Response, Refusal> {
    let output = match run.output() {
        Some(output) => Some(ingress.resolve(&run.organization, output).await?),
        None => (run.status() == Status::Completed).then(|| "null".into()),
    };
    Ok(Json(RunView { output: output.as_deref().map(raw).transpose()?, created, ..RunView::of(run) }).into_response())
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct ListParameters {
    status: Option<Status>,
    state: Option<StatusGroup>,
    workflow: Option<Name>,
    origin: Option<Origin>,
    workflow_id: Option<String>,
    version: Option<Name>,
    error_code: Option<Code>,
    since: Option<Timestamp>,
    until: Option<Timestamp>,
    limit: Option<usize>,
    cursor: Option<String>,
}

pub(super) async fn list(
    State(ingress): Shared,
    Viewer(Caller { tenant, .. }): Viewer,
    Parameters(given): Parameters<ListParameters>,
) -> Answer {
    #[derive(Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Listed<'a> {
        runs: Vec<RunView<'a>>,
        next_cursor: Option<String>,
    }
    let ListParameters { status, state, workflow, origin, workflow_id, version, error_code, since, until, .. } = given;
    let filter = RunFilter { status, state, workflow, origin, workflow_id, version, error_code, since, until };
    let listing = tenant.listing(given.limit, given.cursor.as_deref()).await?;
    let page = match filter.group().is_some_and(StatusGroup::is_open) {
        true => patiently(tenant.link.send(GetOpenRuns(ListRuns { listing, filter }))).await?,
        false => explained(&tenant, patiently(records::ask(&ingress.bus, ListRuns { listing, filter })).await?).await?,
    };
    let next_cursor = page.next.map(|cursor| cursor.to_string());
    Ok(Json(Listed { runs: page.items.iter().map(RunView::of).collect(), next_cursor }).into_response())
}

/// Only the scheduler knows why a ready run waits.
async fn explained(tenant: &Tenant, mut page: Page<Run>) -> Result<Page<Run>, Refusal> {
    let ready = page.items.iter_mut().filter(|run| run.phase == Phase::Ready).map(|run| {
        let asked = tenant.link.send(GetRun { organization: run.organization.clone(), run: run.id, watch: false });
        async { asked.await.map(|current| run.waiting_for = current.and_then(|current| current.waiting_for)) }
    });
    patiently(futures_util::future::try_join_all(ready)).await?;
    Ok(page)
}
