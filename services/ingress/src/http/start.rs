//! Starting runs: by a workflow's name, or by an event.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use stepwell_model::action::{Act, Action, start_key};
use stepwell_model::command::Watch;
use stepwell_model::{Document, StartOptions, Timestamp, check_event_name, trigger_of};
use tokio::time::Instant;

use super::error::invalid;
use super::input::{Parameters, Segment, WaitParameter, check_size, parse_object};
use super::posted::Posted;
use super::{Answer, Shared, runs};
use crate::Ingress;

pub(super) async fn start(
    State(ingress): Shared,
    Segment(workflow): Segment,
    Parameters(wait): Parameters<WaitParameter>,
    posted: Posted,
) -> Answer {
    let options: StartOptions = parse_object(&posted.body)?;
    let key = posted.header("idempotency-key").or(options.idempotency_key.as_deref().map(str::as_bytes));
    let key = key.map(|key| start_key(&posted.caller.tenant.organization, &workflow, key));
    let launch = options.launch(workflow.into(), &posted.body, Timestamp::now()).map_err(invalid)?;
    check_size("the input", launch.input.value.inline_bytes(), &ingress.limits)?;
    let act = posted.act_with_key(key, Action::Start(Box::new(launch)));
    begin(&ingress, posted, act, wait.until()?).await
}

/// Answers with the run that the action gives.
pub(super) async fn begin(ingress: &Ingress, posted: Posted, act: Act, until: Option<Instant>) -> Answer {
    let (tenant, id) = (posted.caller.tenant.clone(), act.id);
    let waiter = until.and_then(|_| ingress.waiters.add(id, Watch::End));
    let acted = ingress.submit(&tenant, Act { watch: waiter.is_some(), ..act }).await?;
    drop(posted);
    let run = match acted.run {
        Some(run) if run.id == id || until.is_none() => {
            ingress.await_end(&tenant, run, waiter, until.unwrap_or_else(Instant::now)).await
        }
        _ => {
            drop(waiter);
            Box::pin(ingress.run_by(&tenant, acted.receipt.runs[0], until)).await?
        }
    };
    let status = if run.is_open() { StatusCode::ACCEPTED } else { StatusCode::OK };
    Ok((status, runs::render(ingress, &run, Some(acted.receipt.created)).await?).into_response())
}

pub(super) async fn emit(State(ingress): Shared, Segment(event): Segment, posted: Posted) -> Answer {
    check_event_name(&event).map_err(invalid)?;
    // Not all headers, since those of a request hold credentials.
    let headers =
        posted.parts.headers.iter().filter(|(name, _)| matches!(name.as_str(), "content-type" | "traceparent"));
    let headers: BTreeMap<_, _> = headers
        .map(|(name, value)| (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into_owned()))
        .collect();
    let (body, trigger) = (Document::new(posted.value(&ingress.limits)?), trigger_of(&event, &headers));
    let act = posted.act(Action::Emit { event: event.into(), body, trigger });
    let receipt = ingress.submit(&posted.caller.tenant, act).await?.receipt;
    Ok((StatusCode::ACCEPTED, Json(serde_json::json!({ "runIds": receipt.runs, "woken": receipt.woken })))
        .into_response())
}
