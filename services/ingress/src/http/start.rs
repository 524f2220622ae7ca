//! Starting runs: by a workflow's name, or by an event.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use stepwell_model::action::{Act, Action, start_key};
use stepwell_model::{Code, Document, Receipt, Refusal, Role, Run, StartOptions, Timestamp, check_event_name};
use tokio::time::Instant;

use super::error::invalid;
use super::input::{Parameters, Segment, WaitParameter, check_size, parse_object};
use super::posted::Posted;
use super::{Answer, Shared, runs};
use crate::Ingress;
use crate::incoming::{self, Incoming, Trigger};

pub(super) async fn start(
    State(ingress): Shared,
    Segment(workflow): Segment,
    Parameters(wait): Parameters<WaitParameter>,
    posted: Posted,
) -> Answer {
    let options: StartOptions = parse_object(&posted.body)?;
    if options.test && posted.caller.key.role < Role::Developer {
        Err(Refusal::new(Code::Forbidden, "a test run executes the draft, so it needs a key with the role developer"))?;
    }
    let key = posted.header("idempotency-key").or(options.idempotency_key.as_deref().map(str::as_bytes));
    let key = key.map(|key| start_key(&posted.caller.tenant.organization, &workflow, key).kept_apart(options.test));
    let launch = options.launch(workflow.into(), &posted.body, Timestamp::now()).map_err(invalid)?;
    check_size("the input", launch.input.value.inline_bytes(), &ingress.limits)?;
    let act = posted.act_with_key(key, Action::Start(Box::new(launch)));
    begin(&ingress, posted, act, wait.until()?).await
}

/// Answers with the run that the action gives.
pub(super) async fn begin(ingress: &Ingress, posted: Posted, act: Act, until: Option<Instant>) -> Answer {
    let tenant = posted.caller.tenant.clone();
    let begun = ingress.begin(&tenant, act, until).await?;
    drop(posted);
    let (created, run) = (begun.created(), ingress.await_answer(&tenant, begun, until).await?);
    Ok((status_of(&run), runs::render(ingress, &tenant, &run, created).await?).into_response())
}

pub(super) fn status_of(run: &Run) -> StatusCode {
    if run.is_open() { StatusCode::ACCEPTED } else { StatusCode::OK }
}

/// With no name in the path, it is a CloudEvent's type.
pub(super) async fn emit(State(ingress): Shared, Segment(name): Segment, posted: Posted) -> Answer {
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
    let trigger =
        Trigger { event: Some(event), headers, cloud_event: incoming.cloud_event.as_ref(), ..Trigger::default() };
    let action =
        Action::Emit { event: event.into(), body: Document::new(incoming.input.clone()), trigger: trigger.value() };
    let act = match incoming.key(&posted.caller.tenant.organization, event) {
        Some(key) => posted.act_with_key(Some(key), action),
        None => posted.act(action),
    };
    let receipt = ingress.submit(&posted.caller.tenant, act).await?.receipt;
    Ok((StatusCode::ACCEPTED, Json(outcome(&receipt))).into_response())
}

/// Of an event.
pub(super) fn outcome(receipt: &Receipt) -> serde_json::Value {
    serde_json::json!({ "runIds": receipt.runs, "woken": receipt.woken })
}
