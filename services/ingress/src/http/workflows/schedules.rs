//! The routes that read, pause and fire schedules.

use axum::Json;
use axum::extract::State;
use axum::response::IntoResponse;
use schemars::JsonSchema;
use serde::Deserialize;
use stepwell_model::messages::{Action, GetSchedules, ScheduleChange};
use stepwell_model::{Name, Refusal, Schedule, ScheduleId};
use stepwell_views::ScheduleView;
use stepwell_views::lists;

use crate::Tenant;
use crate::http::request::api_request::ApiRequest;
use crate::http::request::auth::Caller;
use crate::http::request::input::{IngressState, NoFields, Parameters, Segments, WaitParameter, parse_object};
use crate::http::response::error::ApiResult;
use crate::http::runs::start;
use crate::reads::with_timeout;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Filter {
    workflow: Option<Name>,
}

pub(crate) async fn list(Caller { tenant, .. }: Caller, Parameters(filter): Parameters<Filter>) -> ApiResult {
    let mut from = id_of(&tenant, filter.workflow.clone().unwrap_or_default(), Name::default());
    let mut all = Vec::new();
    loop {
        let mut page = page(&tenant, from).await?;
        page.retain(|schedule| filter.workflow.as_ref().is_none_or(|workflow| *workflow == schedule.workflow));
        let Some(last) = page.last() else { break };
        from = ScheduleId { name: format!("{}\0", last.rule.name).into(), ..last.id() };
        all.extend(page);
    }
    Ok(Json(lists::Schedules { schedules: all.iter().map(ScheduleView::from).collect() }).into_response())
}

pub(crate) async fn get(Caller { tenant, .. }: Caller, Segments(workflow, name): Segments) -> ApiResult {
    show(&tenant, id_of(&tenant, workflow, name)).await
}

pub(crate) async fn set_paused<const PAUSED: bool>(
    State(ingress): IngressState,
    Segments(workflow, name): Segments,
    request: ApiRequest,
) -> ApiResult {
    let NoFields {} = parse_object(&request.body)?;
    let tenant = &request.caller.tenant;
    let id = id_of(tenant, workflow.clone(), name.clone());
    let change = if PAUSED { ScheduleChange::Pause } else { ScheduleChange::Resume };
    ingress.submit(tenant, request.action_request(Action::Schedule { workflow, name, change })).await?;
    show(tenant, id).await
}

pub(crate) async fn fire(
    State(ingress): IngressState,
    Segments(workflow, name): Segments,
    Parameters(wait): Parameters<WaitParameter>,
    request: ApiRequest,
) -> ApiResult {
    let NoFields {} = parse_object(&request.body)?;
    let action_request = request.action_request(Action::Schedule { workflow, name, change: ScheduleChange::Fire });
    start::submit_and_respond(&ingress, request, action_request, wait.until()?).await
}

fn id_of(tenant: &Tenant, workflow: Name, name: Name) -> ScheduleId {
    ScheduleId { organization: tenant.organization.clone(), workflow, name }
}

async fn show(tenant: &Tenant, id: ScheduleId) -> ApiResult {
    let page = page(tenant, id.clone()).await?;
    let schedule = page.first().filter(|schedule| schedule.id() == id).ok_or_else(|| id.not_found())?;
    Ok(Json(ScheduleView::from(schedule)).into_response())
}

async fn page(tenant: &Tenant, from: ScheduleId) -> Result<Vec<Schedule>, Refusal> {
    with_timeout(tenant.link.send(GetSchedules(from))).await
}
