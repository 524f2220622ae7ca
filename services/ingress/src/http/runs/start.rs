//! Starting runs: by a workflow's name, or by an event.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use stepwell_model::action::{Act, Action, start_key};
use stepwell_model::{Code, Document, Refusal, Role, Run, StartOptions, Timestamp, check_event_name};
use stepwell_views::events::Emitted;
use tokio::time::Instant;

use super::read;
use crate::Ingress;
use crate::http::request::input::{Parameters, Segment, Shared, WaitParameter, parse_object};
use crate::http::request::posted::Posted;
use crate::http::response::error::Answer;
use crate::incoming::{self, Incoming, TriggerInfo, check_size, invalid};

pub(crate) async fn start(
    State(ingress): Shared,
    Segment(workflow): Segment,
    Parameters(wait): Parameters<WaitParameter>,
    posted: Posted,
) -> Answer {
    let act = starting(&ingress, &posted, &workflow, parse_object(&posted.body)?)?;
    begin(&ingress, posted, act, wait.until()?).await
}

/// The options were read from the request's body.
pub(crate) fn starting(
    ingress: &Ingress,
    posted: &Posted,
    workflow: &str,
    options: StartOptions,
) -> Result<Act, Refusal> {
    if options.test && posted.caller.key.role < Role::Developer {
        Err(Refusal::new(Code::Forbidden, "a test run executes the draft, so it needs a key with the role developer"))?;
    }
    if options.idempotency_key.as_deref().is_some_and(|key| key.trim().is_empty()) {
        return Err(Refusal::empty_key());
    }
    let given = [posted.header("idempotency-key"), options.idempotency_key.as_deref().map(str::as_bytes)];
    let scoped = |key| start_key(&posted.caller.tenant.organization, workflow, key).kept_apart(options.test);
    let keys = given.map(|key| key.map(scoped)).into_iter().flatten();
    let launch = options.launch(workflow.into(), &posted.body, Timestamp::now()).map_err(invalid)?;
    check_size("the input", launch.input.value.inline_bytes(), &ingress.limits)?;
    Ok(posted.act_with_keys(keys, Action::Start(Box::new(launch))))
}

/// Answers with the run that the action gives.
pub(crate) async fn begin(ingress: &Ingress, posted: Posted, act: Act, until: Option<Instant>) -> Answer {
    let tenant = posted.caller.tenant.clone();
    let begun = ingress.begin(&tenant, act, until).await?;
    drop(posted);
    let (created, run) = (begun.created(), ingress.await_answer(&tenant, begun, until).await?);
    Ok((status_of(&run), read::render(ingress, &tenant, &run, created).await?).into_response())
}

pub(crate) fn status_of(run: &Run) -> StatusCode {
    if run.is_open() { StatusCode::ACCEPTED } else { StatusCode::OK }
}

/// With no name in the path, it is a CloudEvent's type.
pub(crate) async fn emit(State(ingress): Shared, Segment(name): Segment, posted: Posted) -> Answer {
    // Not all headers, since those of a request hold credentials.
    let headers = posted.parts.headers.iter().map(|(name, value)| (name.as_str(), value.as_bytes()));
    let headers = incoming::headers(
        headers.filter(|(name, _)| name.starts_with("ce-") || matches!(*name, "content-type" | "traceparent")),
    );
    let incoming = Incoming::event(&headers, &posted.body).await?;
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
    let keys = [incoming.key(&posted.caller.tenant.organization, event), posted.key()];
    let act = posted.act_with_keys(keys.into_iter().flatten(), action);
    let receipt = ingress.submit(&posted.caller.tenant, act).await?.receipt;
    Ok((StatusCode::ACCEPTED, Json(Emitted::from(&receipt))).into_response())
}
