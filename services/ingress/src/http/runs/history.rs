//! The routes that show a run's history.

use std::borrow::Cow;

use axum::Json;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stepwell_model::{HistoryEvent, MIB, Refusal, Target};
use stepwell_views as views;
use stepwell_views::lists;

use crate::http::request::auth::Caller;
use crate::http::request::input::{IngressState, Parameters, RunTarget};
use crate::http::response::error::ApiResult;
use crate::{Ingress, Tenant};

/// A page of steps ends once its outputs reach this size.
const OUTPUT_BYTES_PER_PAGE: usize = 64 * MIB;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct HistoryCursor {
    #[serde(default)]
    pub cursor: u32,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct StepsQuery {
    /// The number of steps to skip.
    #[serde(default)]
    cursor: u32,
    limit: Option<std::num::NonZeroUsize>,
    /// If this is false, the steps are returned without their outputs.
    outputs: Option<bool>,
}

pub(crate) async fn steps(
    State(ingress): IngressState,
    Caller { tenant, .. }: Caller,
    RunTarget(target): RunTarget,
    Parameters(from): Parameters<StepsQuery>,
) -> ApiResult {
    let run = ingress.run(&tenant, &target, None).await?;
    let history = ingress.history(&tenant, &run, 0).await?;
    let mut steps = views::steps(run.id, &history);
    let total = steps.len();
    steps.drain(..total.min(from.cursor as usize));
    let mut outputs = Vec::new();
    let mut bytes = 0;
    for step in steps.iter().take(from.limit.map_or(usize::MAX, usize::from)) {
        if bytes >= OUTPUT_BYTES_PER_PAGE {
            break;
        }
        if from.outputs != Some(false)
            && let Some(value) = step.value
        {
            let json = ingress.resolve(&run.organization, value).await?;
            bytes += json.len();
            outputs.push(Some(json));
        } else {
            outputs.push(None);
        }
    }
    let next_cursor = (outputs.len() < steps.len()).then(|| (from.cursor as usize + outputs.len()).to_string());
    steps.truncate(outputs.len());
    for (step, output) in steps.iter_mut().zip(&outputs) {
        step.output = output.as_deref().map(views::raw).transpose()?.map(Cow::Borrowed);
    }
    Ok(Json(lists::Steps { steps, next_cursor }).into_response())
}

/// Returns the history events from the cursor onwards, and the cursor for later events unless the run has ended.
async fn events(
    ingress: &Ingress,
    tenant: &Tenant,
    target: &Target,
    from: HistoryCursor,
) -> Result<(Vec<HistoryEvent>, Option<String>), Refusal> {
    let run = ingress.run(tenant, target, None).await?;
    let from = from.cursor.min(run.length);
    let events = ingress.history(tenant, &run, from).await?;
    let next = run.is_open().then(|| (from as usize + events.len()).to_string());
    Ok((events, next))
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Timeline<'a> {
    events: Vec<views::TimelineEvent<'a>>,
    /// The `cursor` of the next page, if there can be one.
    next_cursor: Option<String>,
}

pub(crate) async fn timeline(
    State(ingress): IngressState,
    Caller { tenant, .. }: Caller,
    RunTarget(target): RunTarget,
    Parameters(from): Parameters<HistoryCursor>,
) -> ApiResult {
    let (history_events, next_cursor) = events(&ingress, &tenant, &target, from).await?;
    Ok(Json(Timeline { events: history_events.iter().filter_map(views::timeline_event).collect(), next_cursor })
        .into_response())
}

pub(crate) async fn logs(
    State(ingress): IngressState,
    Caller { tenant, .. }: Caller,
    RunTarget(target): RunTarget,
    Parameters(from): Parameters<HistoryCursor>,
) -> ApiResult {
    let (events, next_cursor) = events(&ingress, &tenant, &target, from).await?;
    Ok(Json(lists::Logs { logs: events.iter().filter_map(views::log_line).collect(), next_cursor }).into_response())
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Requests<'a> {
    requests: Vec<views::RequestView<'a>>,
    /// The `cursor` of the next page, if there can be one.
    next_cursor: Option<String>,
}

pub(crate) async fn egress(
    State(ingress): IngressState,
    Caller { tenant, .. }: Caller,
    RunTarget(target): RunTarget,
    Parameters(from): Parameters<HistoryCursor>,
) -> ApiResult {
    let (events, next_cursor) = events(&ingress, &tenant, &target, from).await?;
    Ok(Json(Requests { requests: views::requests(&events), next_cursor }).into_response())
}

pub(crate) async fn payload(
    State(ingress): IngressState,
    Caller { tenant, .. }: Caller,
    RunTarget(target): RunTarget,
) -> ApiResult {
    let run = ingress.run(&tenant, &target, None).await?;
    Ok(([(CONTENT_TYPE, "application/json")], ingress.input(&tenant, &run).await?).into_response())
}
