//! The routes that set up a workflow's test runs, by pinning outputs or listening for a real trigger.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::response::IntoResponse;
use bytes::Bytes;
use stepwell_model::messages::{GetPins, WorkflowChange};
use stepwell_model::{Code, PINS_BYTES_MAX, Refusal, check_step_name};
use stepwell_views::deployments::{ListenRequest, Listener, Pins};
use stepwell_views::raw;

use super::manage::{WorkflowPresenter, change_workflow};
use crate::http::request::api_request::ApiRequest;
use crate::http::request::auth::Caller;
use crate::http::request::input::{IngressState, Segment, Segments, parse_object};
use crate::http::response::error::ApiResult;
use crate::incoming::invalid;
use crate::reads::with_timeout;

const LISTEN_TIME: Duration = Duration::from_secs(600);
const LISTEN_TIME_MAX: Duration = Duration::from_secs(24 * 3600);

pub(crate) async fn listen(
    State(ingress): IngressState,
    presenter: WorkflowPresenter,
    Segment(name): Segment,
    request: ApiRequest,
) -> ApiResult {
    let time = parse_object::<ListenRequest>(&request.body)?.timeout.map_or(LISTEN_TIME, |span| span.0);
    if time.is_zero() || time > LISTEN_TIME_MAX {
        Err(invalid("timeout must be above zero, and at most 24h"))?;
    }
    // The run id comes from the idempotency record, because the trigger may already have arrived.
    let run =
        change_workflow(&ingress, &request, &name, WorkflowChange::Listen(Some(time))).await?.runs.first().copied();
    let workflow = request.caller.tenant.workflow(&name).await?;
    Ok(Json(Listener { run_id: run, workflow: presenter.view(&workflow) }).into_response())
}

pub(crate) async fn stop_listening(
    State(ingress): IngressState,
    presenter: WorkflowPresenter,
    Segment(name): Segment,
    request: ApiRequest,
) -> ApiResult {
    change_workflow(&ingress, &request, &name, WorkflowChange::Listen(None)).await?;
    presenter.show(&name).await
}

pub(crate) async fn pins(Caller { tenant, .. }: Caller, Segment(name): Segment) -> ApiResult {
    let pins = with_timeout(
        tenant.link.send(GetPins { organization: tenant.organization.clone(), workflow: name.as_str().into() }),
    )
    .await?;
    let pins = pins.ok_or_else(|| Refusal::no_such_workflow(&name))?;
    let outputs = pins
        .iter()
        .map(|(step, json)| Ok((step.as_str().into(), Cow::Borrowed(raw(json)?))))
        .collect::<Result<BTreeMap<_, _>, Refusal>>()?;
    Ok(Json(Pins { pins: outputs }).into_response())
}

pub(crate) async fn set_pin<const PINNED: bool>(
    State(ingress): IngressState,
    Segments(name, step): Segments,
    request: ApiRequest,
) -> ApiResult {
    check_step_name(&step).map_err(invalid)?;
    let json = if PINNED { Some(request.value(&ingress.limits)?) } else { None };
    if let Some(bytes) = json.as_ref().map(Bytes::len).filter(|bytes| *bytes > PINS_BYTES_MAX) {
        Err(Refusal::new(
            Code::PayloadTooLarge,
            format!("limit pinnedBytes={PINS_BYTES_MAX} was reached by {bytes} bytes"),
        ))?;
    }
    change_workflow(&ingress, &request, &name, WorkflowChange::Pin { step: step.into(), output: json }).await?;
    pins(request.caller, Segment(name.into())).await
}
