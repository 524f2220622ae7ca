//! The views of one run's history.

use std::borrow::Cow;

use axum::Json;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stepwell_model::action::Target;
use stepwell_model::{Fact, MIB, Refusal};
use stepwell_views as views;
use stepwell_views::lists;

use crate::http::request::auth::Caller;
use crate::http::request::input::{Addressed, Parameters, Shared};
use crate::http::response::error::Answer;
use crate::{Ingress, Tenant};

/// A page of steps ends with the output that takes it past this.
const OUTPUT_BYTES_PER_PAGE: usize = 64 * MIB;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct From {
    #[serde(default)]
    pub cursor: u32,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct WhichSteps {
    /// How many to pass over.
    #[serde(default)]
    cursor: u32,
    limit: Option<std::num::NonZeroUsize>,
    /// With false, they come without their outputs.
    outputs: Option<bool>,
}

pub(crate) async fn steps(
    State(ingress): Shared,
    Caller { tenant, .. }: Caller,
    Addressed(target): Addressed,
    Parameters(from): Parameters<WhichSteps>,
) -> Answer {
    let run = ingress.run(&tenant, &target, None).await?;
    let history = ingress.history(&tenant, &run, 0).await?;
    let mut steps = views::steps(run.id, &history);
    let total = steps.len();
    steps.drain(..total.min(from.cursor as usize));
    let (mut outputs, mut bytes) = (Vec::new(), 0);
    for step in steps.iter().take(from.limit.map_or(usize::MAX, usize::from)) {
        if bytes >= OUTPUT_BYTES_PER_PAGE {
            break;
        }
        outputs.push(match step.value.filter(|_| from.outputs != Some(false)) {
            Some(value) => Some(ingress.resolve(&run.organization, value).await.inspect(|json| bytes += json.len())?),
            None => None,
        });
    }
    let next_cursor = (outputs.len() < steps.len()).then(|| (from.cursor as usize + outputs.len()).to_string());
    steps.truncate(outputs.len());
    for (step, output) in steps.iter_mut().zip(&outputs) {
        step.output = output.as_deref().map(views::raw).transpose()?.map(Cow::Borrowed);
    }
    Ok(Json(lists::Steps { steps, next_cursor }).into_response())
}

/// The facts from the cursor on, and the cursor for later ones unless the run has ended.
async fn facts(
    ingress: &Ingress,
    tenant: &Tenant,
    target: &Target,
    from: From,
) -> Result<(Vec<Fact>, Option<String>), Refusal> {
    let run = ingress.run(tenant, target, None).await?;
    let from = from.cursor.min(run.length);
    let facts = ingress.history(tenant, &run, from).await?;
    let next = run.is_open().then(|| (from as usize + facts.len()).to_string());
    Ok((facts, next))
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Timeline<'a> {
    events: Vec<views::TimelineEvent<'a>>,
    /// The `cursor` for what follows, if anything does.
    next_cursor: Option<String>,
}

pub(crate) async fn timeline(
    State(ingress): Shared,
    Caller { tenant, .. }: Caller,
    Addressed(target): Addressed,
    Parameters(from): Parameters<From>,
) -> Answer {
    let (facts, next_cursor) = facts(&ingress, &tenant, &target, from).await?;
    Ok(Json(Timeline { events: facts.iter().filter_map(views::timeline_event).collect(), next_cursor }).into_response())
}

pub(crate) async fn logs(
    State(ingress): Shared,
    Caller { tenant, .. }: Caller,
    Addressed(target): Addressed,
    Parameters(from): Parameters<From>,
) -> Answer {
    let (facts, next_cursor) = facts(&ingress, &tenant, &target, from).await?;
    Ok(Json(lists::Logs { logs: facts.iter().filter_map(views::log_line).collect(), next_cursor }).into_response())
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Requests<'a> {
    requests: Vec<views::RequestView<'a>>,
    /// The `cursor` for what follows, if anything does.
    next_cursor: Option<String>,
}

pub(crate) async fn egress(
    State(ingress): Shared,
    Caller { tenant, .. }: Caller,
    Addressed(target): Addressed,
    Parameters(from): Parameters<From>,
) -> Answer {
    let (facts, next_cursor) = facts(&ingress, &tenant, &target, from).await?;
    Ok(Json(Requests { requests: views::requests(&facts), next_cursor }).into_response())
}

pub(crate) async fn payload(
    State(ingress): Shared,
    Caller { tenant, .. }: Caller,
    Addressed(target): Addressed,
) -> Answer {
    let run = ingress.run(&tenant, &target, None).await?;
    Ok(([(CONTENT_TYPE, "application/json")], ingress.input(&tenant, &run).await?).into_response())
}
