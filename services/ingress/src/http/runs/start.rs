//! The routes that start runs, either by workflow name or with an event.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use stepwell_model::messages::{Action, ActionRequest};
use stepwell_model::{Code, Document, Refusal, Role, Run, StartOptions, Timestamp, check_event_name, start_key};
use stepwell_views::events::Emitted;
use tokio::time::Instant;

use super::read;
use crate::Ingress;
use crate::http::request::api_request::ApiRequest;
use crate::http::request::input::{IngressState, Parameters, Segment, WaitParameter, parse_object};
use crate::http::response::error::ApiResult;
use crate::incoming::{self, Incoming, TriggerInfo, check_size, invalid};

pub(crate) async fn start(
    State(ingress): IngressState,
    Segment(workflow): Segment,
    Parameters(wait): Parameters<WaitParameter>,
    request: ApiRequest,
) -> ApiResult {
    let action_request = start_request(&ingress, &request, &workflow, parse_object(&request.body)?)?;
    submit_and_respond(&ingress, request, action_request, wait.until()?).await
}

/// Builds the action request that starts a run. `options` must have been parsed from the request's body.
pub(crate) fn start_request(
    ingress: &Ingress,
    request: &ApiRequest,
    workflow: &str,
    options: StartOptions,
) -> Result<ActionRequest, Refusal> {
    if options.test && request.caller.key.role < Role::Developer {
        Err(Refusal::new(Code::Forbidden, "a test run executes the draft, so it needs a key with the role developer"))?;
    }
    if options.idempotency_key.as_deref().is_some_and(|key| key.trim().is_empty()) {
        return Err(Refusal::empty_key());
    }
    let raw_keys = [request.header("idempotency-key"), options.idempotency_key.as_deref().map(str::as_bytes)];
    let scoped = |key| start_key(&request.caller.tenant.organization, workflow, key).in_environment(options.test);
    let keys = raw_keys.map(|key| key.map(scoped)).into_iter().flatten();
    let spec = options.launch(workflow.into(), &request.body, Timestamp::now()).map_err(invalid)?;
    check_size("the input", spec.input.value.inline_bytes(), &ingress.limits)?;
    Ok(request.action_request_with_keys(keys, Action::Start(Box::new(spec))))
}

/// Submits the action request, and responds with the resulting run.
pub(crate) async fn submit_and_respond(
    ingress: &Ingress,
    request: ApiRequest,
    action_request: ActionRequest,
    until: Option<Instant>,
) -> ApiResult {
    let tenant = request.caller.tenant.clone();
    let submitted = ingress.submit_start(&tenant, action_request, until).await?;
    drop(request);
    let created = submitted.created();
    let run = ingress.await_result(&tenant, submitted, until).await?;
    Ok((status_of(&run), read::render(ingress, &tenant, &run, created).await?).into_response())
}

pub(crate) fn status_of(run: &Run) -> StatusCode {
    if run.is_open() { StatusCode::ACCEPTED } else { StatusCode::OK }
}

/// Publishes an event. If the path has no name, the CloudEvent's type is the event's name.
pub(crate) async fn emit(State(ingress): IngressState, Segment(name): Segment, request: ApiRequest) -> ApiResult {
    // Only some headers are kept, because the others can contain credentials.
    let headers = request.parts.headers.iter().map(|(name, value)| (name.as_str(), value.as_bytes()));
    let headers = incoming::headers(
        headers.filter(|(name, _)| name.starts_with("ce-") || matches!(*name, "content-type" | "traceparent")),
    );
    let incoming = Incoming::event(&headers, &request.body).await?;
    check_size("the body", incoming.input.len(), &ingress.limits)?;
    let event = Some(name.as_str()).filter(|name| !name.is_empty()).or(incoming.attribute("type"));
    let event = event.ok_or_else(|| invalid("post to /v1/events/NAME, or send a CloudEvent"))?;
    check_event_name(event).map_err(invalid)?;
    let trigger = TriggerInfo {
        event: Some(event),
        headers,
        cloud_event: incoming.cloud_event.as_ref(),
        ..TriggerInfo::default()
    };
    let action =
        Action::Emit { event: event.into(), body: Document::new(incoming.input.clone()), trigger: trigger.value() };
    let keys = [incoming.key(&request.caller.tenant.organization, event), request.key()];
    let action_request = request.action_request_with_keys(keys.into_iter().flatten(), action);
    let idempotency_record = ingress.submit(&request.caller.tenant, action_request).await?.idempotency_record;
    Ok((StatusCode::ACCEPTED, Json(Emitted::from(&idempotency_record))).into_response())
}
