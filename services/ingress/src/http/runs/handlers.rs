//! The routes that reach a run's code: signals, updates and queries.

use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use schemars::JsonSchema;
use serde::Deserialize;
use stepwell_bus::subjects;
use stepwell_model::messages::{Action, ActionRequest, GetOrganization, GetVersion, Inspect};
use stepwell_model::{
    Code, DEFAULT_POOL, Digest, Failure, HistoryEventKind, LookupResult, Refusal, Signal, Target, Update, UpdateEvent,
    Value, check_signal_name, codec,
};
use tokio::time::Instant;

use super::read;
use crate::http::request::api_request::ApiRequest;
use crate::http::request::auth::Caller;
use crate::http::request::input::{IngressState, Parameters, RunTarget, Segment, WAIT_MAX, WaitParameter};
use crate::http::response::error::ApiResult;
use crate::incoming::invalid;
use crate::reads::with_timeout;

fn value(json: Option<Bytes>) -> Response {
    ([(CONTENT_TYPE, "application/json")], json.unwrap_or("null".into())).into_response()
}

fn refusal(code: Code, failure: &Failure) -> Refusal {
    Refusal::new(code, failure.message.clone())
}

pub(crate) async fn signal(
    State(ingress): IngressState,
    RunTarget(target): RunTarget,
    Segment(name): Segment,
    request: ApiRequest,
) -> ApiResult {
    check_signal_name(&name).map_err(invalid)?;
    let signal = Signal::new(name.into(), Value::Inline(request.value(&ingress.limits)?));
    let action_result =
        ingress.submit(&request.caller.tenant, request.action_request(Action::Signal { target, signal })).await?;
    Ok((StatusCode::ACCEPTED, read::render_action_result(&ingress, &request.caller.tenant, action_result).await?)
        .into_response())
}

pub(crate) async fn update(
    State(ingress): IngressState,
    RunTarget(target): RunTarget,
    Segment(name): Segment,
    Parameters(wait): Parameters<WaitParameter>,
    request: ApiRequest,
) -> ApiResult {
    check_signal_name(&name).map_err(invalid)?;
    let tenant = &request.caller.tenant;
    let until = wait.until()?.unwrap_or(Instant::now() + WAIT_MAX);
    let mut update =
        Update { id: Digest::random(), name: name.into(), body: Value::Inline(request.value(&ingress.limits)?) };
    let mut action_request = request.action_request(Action::Update { target: target.clone(), update: update.clone() });
    loop {
        // The idempotency key is the update's id, so that a retry of the request waits for the same result.
        update.id = action_request.key;
        let idempotency_record = ingress
            .submit(
                tenant,
                ActionRequest {
                    action: Action::Update { target: target.clone(), update: update.clone() },
                    ..action_request.clone()
                },
            )
            .await?
            .idempotency_record;
        let mut read = idempotency_record.index + 1;
        let mut accepted = false;
        let run = loop {
            let run = ingress.await_new_events(tenant, idempotency_record.runs[0], read, until).await?;
            for event in ingress.history(tenant, &run, read).await? {
                read += 1;
                let HistoryEventKind::Update(event) = event.kind else { continue };
                match *event {
                    UpdateEvent::Accepted(other) if other.id == update.id => accepted = true,
                    UpdateEvent::Rejected { id, error: why } if id == update.id => {
                        Err(refusal(Code::UpdateRejected, &why).about(run.id))?
                    }
                    UpdateEvent::Finished { id, outcome } if id == update.id => {
                        let reply = outcome.map_err(|why| refusal(Code::UpdateFailed, &why).about(run.id))?;
                        return Ok(value(Some(
                            ingress.resolve(&run.organization, &reply.unwrap_or_else(Value::null)).await?,
                        )));
                    }
                    _ => {}
                }
            }
            if !run.is_open() {
                break run;
            } else if Instant::now() >= until || ingress.stopping.is_cancelled() {
                return Ok((StatusCode::ACCEPTED, read::render(&ingress, tenant, &run, None).await?).into_response());
            }
        };
        // An update that arrived while the run was handing over to its successor is sent to that successor.
        if accepted || run.state().next_run.is_none() || matches!(target, Target::Run(_)) {
            let when = if accepted { "before the update's handler had returned" } else { "before it took the update" };
            let closed = Refusal::closed(run.id);
            Err(Refusal { message: format!("{} {when}", closed.message), ..closed })?;
        }
        action_request.key = action_request.key.derive(&[b"next run"]);
        action_request.lookup_result = LookupResult::default();
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Argument {
    input: Option<String>,
}

pub(crate) async fn query(
    State(ingress): IngressState,
    Caller { tenant, .. }: Caller,
    RunTarget(target): RunTarget,
    Segment(name): Segment,
    Parameters(Argument { input }): Parameters<Argument>,
) -> ApiResult {
    if let Some(json) = &input {
        crate::incoming::parse_json::<&serde_json::value::RawValue>(json.as_bytes(), b"")?;
    }
    let run = ingress.run(&tenant, &target, None).await?;
    if !run.is_open() {
        ingress.acceptance_and_memo(&tenant, &run).await?;
    }
    let inspect = async {
        let get = GetVersion {
            organization: run.organization.clone(),
            workflow: run.workflow.clone(),
            version: run.version.clone(),
        };
        let version = tenant.link.send(get).await?.ok_or_else(|| anyhow::anyhow!("the run's version is gone"))?;
        let inspect =
            Inspect { shard: tenant.link.shard(), run: run.id, code: version.code, name: name.into(), argument: input };
        let pool = tenant.link.send(GetOrganization(run.organization.clone())).await?.pool.unwrap_or(DEFAULT_POOL);
        let inbox = format!("{}.{}", subjects::INSPECTED, Digest::random());
        let reply =
            ingress.bus.nats.request(subjects::inspect(&pool).into(), codec::encode(&inspect), WAIT_MAX, Some(inbox));
        let reply = reply.await.map_err(|error| anyhow::anyhow!("no executor answered: {error}"))?;
        Ok(codec::decode::<Result<Option<Bytes>, Box<Failure>>>(&reply)?)
    };
    let code = |failure: &Failure| if failure.code == Code::QueryNotFound { failure.code } else { Code::QueryFailed };
    Ok(value(with_timeout(inspect).await?.map_err(|failure| refusal(code(&failure), &failure))?))
}
