//! The views of one run's history.

use axum::Json;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use serde::ser::SerializeMap;
use serde::{Deserialize, Serialize};
use stepwell_model::action::Target;
use stepwell_model::{Fact, MIB, Refusal};

use super::auth::Caller;
use super::input::{Addressed, Parameters};
use super::{Answer, Shared};
use crate::views;
use crate::{Ingress, Tenant};

/// A page of steps ends with the output that takes it past this.
const OUTPUT_BYTES_PER_PAGE: usize = 64 * MIB;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct From {
    #[serde(default)]
    pub cursor: u32,
}

/// `{ <name>: items, nextCursor }`
struct Listed<T>(&'static str, T, Option<usize>);

impl<T: Serialize> Serialize for Listed<T> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(Some(2))?;
        map.serialize_entry(self.0, &self.1)?;
        map.serialize_entry("nextCursor", &self.2.map(|cursor| cursor.to_string()))?;
        map.end()
    }
}

pub(super) async fn steps(
    State(ingress): Shared,
    Caller { tenant, .. }: Caller,
    Addressed(target): Addressed,
    Parameters(from): Parameters<From>,
) -> Answer {
    let run = ingress.run(&tenant, &target, None).await?;
    let history = ingress.history(&tenant, &run, 0).await?;
    let mut steps = views::steps(run.id, &history);
    let total = steps.len();
    steps.drain(..total.min(from.cursor as usize));
    let (mut outputs, mut bytes) = (Vec::new(), 0);
    for step in &steps {
        if bytes >= OUTPUT_BYTES_PER_PAGE {
            break;
        }
        outputs.push(match step.value {
            Some(value) => Some(ingress.resolve(&run.organization, value).await.inspect(|json| bytes += json.len())?),
            None => None,
        });
    }
    let next = (outputs.len() < steps.len()).then_some(from.cursor as usize + outputs.len());
    steps.truncate(outputs.len());
    for (step, output) in steps.iter_mut().zip(&outputs) {
        step.output = output.as_deref().map(views::raw).transpose()?;
    }
    Ok(Json(Listed("steps", steps, next)).into_response())
}

/// The facts from the cursor on, and the cursor for later ones unless the run has ended.
async fn facts(
    ingress: &Ingress,
    tenant: &Tenant,
    target: &Target,
    from: From,
) -> Result<(Vec<Fact>, Option<usize>), Refusal> {
    let run = ingress.run(tenant, target, None).await?;
    let from = from.cursor.min(run.length);
    let facts = ingress.history(tenant, &run, from).await?;
    let next = run.is_open().then_some(from as usize + facts.len());
    Ok((facts, next))
}

macro_rules! fact_lists {
    ($($handler:ident: $name:literal, $view:path;)*) => {$(
        pub(super) async fn $handler(
            State(ingress): Shared,
            Caller { tenant, .. }: Caller,
            Addressed(target): Addressed,
            Parameters(from): Parameters<From>,
        ) -> Answer {
            let (facts, next) = facts(&ingress, &tenant, &target, from).await?;
            Ok(Json(Listed($name, facts.iter().filter_map($view).collect::<Vec<_>>(), next)).into_response())
        }
    )*};
}

fact_lists! {
    timeline: "events", views::timeline_event;
    logs: "logs", views::log_line;
    egress: "requests", views::request;
}

pub(super) async fn payload(
    State(ingress): Shared,
    Caller { tenant, .. }: Caller,
    Addressed(target): Addressed,
) -> Answer {
    let run = ingress.run(&tenant, &target, None).await?;
    Ok(([(CONTENT_TYPE, "application/json")], ingress.input(&tenant, &run).await?).into_response())
}
