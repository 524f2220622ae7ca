//! The views of one run's history.

use axum::Json;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use schemars::JsonSchema;
use serde::Deserialize;
use stepwell_model::action::Target;
use stepwell_model::{Fact, MIB, Refusal};
use stepwell_views as views;

use super::auth::Caller;
use super::input::{Addressed, Parameters};
use super::{Answer, Shared, lists};
use crate::{Ingress, Tenant};

/// A page of steps ends with the output that takes it past this.
const OUTPUT_BYTES_PER_PAGE: usize = 64 * MIB;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct From {
    #[serde(default)]
    pub cursor: u32,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct WhichSteps {
    /// How many to pass over.
    #[serde(default)]
    cursor: u32,
    limit: Option<std::num::NonZeroUsize>,
    /// With false, they come without their outputs.
    outputs: Option<bool>,
}

pub(super) async fn steps(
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
        step.output = output.as_deref().map(views::raw).transpose()?;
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

macro_rules! fact_lists {
    ($($handler:ident: $list:ident.$field:ident, $view:path;)*) => {$(
        pub(super) async fn $handler(
            State(ingress): Shared,
            Caller { tenant, .. }: Caller,
            Addressed(target): Addressed,
            Parameters(from): Parameters<From>,
        ) -> Answer {
            let (facts, next_cursor) = facts(&ingress, &tenant, &target, from).await?;
            Ok(Json(lists::$list { $field: facts.iter().filter_map($view).collect(), next_cursor }).into_response())
        }
    )*};
}

fact_lists! {
    timeline: Timeline.events, views::timeline_event;
    logs: Logs.logs, views::log_line;
}

pub(super) async fn egress(
    State(ingress): Shared,
    Caller { tenant, .. }: Caller,
    Addressed(target): Addressed,
    Parameters(from): Parameters<From>,
) -> Answer {
    let (facts, next_cursor) = facts(&ingress, &tenant, &target, from).await?;
    Ok(Json(lists::Requests { requests: views::requests(&facts), next_cursor }).into_response())
}

pub(super) async fn payload(
    State(ingress): Shared,
    Caller { tenant, .. }: Caller,
    Addressed(target): Addressed,
) -> Answer {
    let run = ingress.run(&tenant, &target, None).await?;
    Ok(([(CONTENT_TYPE, "application/json")], ingress.input(&tenant, &run).await?).into_response())
}
