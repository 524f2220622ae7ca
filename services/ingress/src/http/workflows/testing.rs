//! What is set up for a workflow's test runs: pinned outputs, and listening for a real trigger.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::response::IntoResponse;
use bytes::Bytes;
use stepwell_model::command::GetPins;
use stepwell_model::{Code, PINS_BYTES_MAX, Refusal, WorkflowOrder, check_step_name};
use stepwell_views::deployments::{ListenRequest, Listener, Pins};
use stepwell_views::raw;

use super::manage::{Audience, order};
use crate::http::request::auth::Caller;
use crate::http::request::input::{Segment, Segments, Shared, parse_object};
use crate::http::request::posted::Posted;
use crate::http::response::error::Answer;
use crate::incoming::invalid;
use crate::reads::patiently;

const LISTEN_TIME: Duration = Duration::from_secs(600);
const LISTEN_TIME_MAX: Duration = Duration::from_secs(24 * 3600);

pub(crate) async fn listen(
    State(ingress): Shared,
    audience: Audience,
    Segment(name): Segment,
    posted: Posted,
) -> Answer {
    let time = parse_object::<ListenRequest>(&posted.body)?.timeout.map_or(LISTEN_TIME, |span| span.0);
    if time.is_zero() || time > LISTEN_TIME_MAX {
        Err(invalid("timeout must be above zero, and at most 24h"))?;
    }
    // From the receipt, since the trigger may have come already.
    let run = order(&ingress, &posted, &name, WorkflowOrder::Listen(Some(time))).await?.runs.first().copied();
    let workflow = posted.caller.tenant.workflow(&name).await?;
    Ok(Json(Listener { run_id: run, workflow: audience.view(&workflow) }).into_response())
}

pub(crate) async fn stop_listening(
    State(ingress): Shared,
    audience: Audience,
    Segment(name): Segment,
    posted: Posted,
) -> Answer {
    order(&ingress, &posted, &name, WorkflowOrder::Listen(None)).await?;
    audience.show(&name).await
}

pub(crate) async fn pins(Caller { tenant, .. }: Caller, Segment(name): Segment) -> Answer {
    let pins = patiently(tenant.link.send(GetPins(tenant.organization.clone(), name.as_str().into()))).await?;
    let pins = pins.ok_or_else(|| Refusal::no_such_workflow(&name))?;
    let outputs = pins
        .iter()
        .map(|(step, json)| Ok((step.as_str().into(), Cow::Borrowed(raw(json)?))))
        .collect::<Result<BTreeMap<_, _>, Refusal>>()?;
    Ok(Json(Pins { pins: outputs }).into_response())
}

pub(crate) async fn set_pin<const PINNED: bool>(
    State(ingress): Shared,
    Segments(name, step): Segments,
    posted: Posted,
) -> Answer {
    check_step_name(&step).map_err(invalid)?;
    let json = PINNED.then(|| posted.value(&ingress.limits)).transpose()?;
    if let Some(bytes) = json.as_ref().map(Bytes::len).filter(|bytes| *bytes > PINS_BYTES_MAX) {
        Err(Refusal::new(
            Code::PayloadTooLarge,
            format!("limit pinnedBytes={PINS_BYTES_MAX} was reached by {bytes} bytes"),
        ))?;
    }
    order(&ingress, &posted, &name, WorkflowOrder::Pin(step.into(), json)).await?;
    pins(posted.caller, Segment(name.into())).await
}
