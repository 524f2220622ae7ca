//! Talking to a run's code: signals, updates and queries.

use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use schemars::JsonSchema;
use serde::Deserialize;
use stepwell_bus::subjects;
use stepwell_model::action::{Act, Action, Evidence, Target};
use stepwell_model::command::{GetOrganization, GetVersion, Inspect};
use stepwell_model::{
    Code, DEFAULT_POOL, Digest, FactKind, Failure, Refusal, Signal, Update, UpdateFact, Value, check_signal_name, codec,
};
use tokio::time::Instant;

use super::read;
use crate::http::request::auth::Caller;
use crate::http::request::input::{Addressed, Parameters, Segment, Shared, WAIT_MAX, WaitParameter};
use crate::http::request::posted::Posted;
use crate::http::response::error::Answer;
use crate::incoming::invalid;
use crate::reads::patiently;

fn value(json: Option<Bytes>) -> Response {
    ([(CONTENT_TYPE, "application/json")], json.unwrap_or("null".into())).into_response()
}

fn refusal(code: Code, failure: &Failure) -> Refusal {
    Refusal::new(code, failure.message.clone())
}

pub(crate) async fn signal(
    State(ingress): Shared,
    Addressed(target): Addressed,
    Segment(name): Segment,
    posted: Posted,
) -> Answer {
    check_signal_name(&name).map_err(invalid)?;
    let signal = Signal::new(name.into(), Value::Inline(posted.value(&ingress.limits)?));
    let acted = ingress.submit(&posted.caller.tenant, posted.act(Action::Signal(target, signal))).await?;
    Ok((StatusCode::ACCEPTED, read::render_acted(&ingress, &posted.caller.tenant, acted).await?).into_response())
}

pub(crate) async fn update(
    State(ingress): Shared,
    Addressed(target): Addressed,
    Segment(name): Segment,
    Parameters(wait): Parameters<WaitParameter>,
    posted: Posted,
) -> Answer {
    check_signal_name(&name).map_err(invalid)?;
    let (tenant, until) = (&posted.caller.tenant, wait.until()?.unwrap_or(Instant::now() + WAIT_MAX));
    let mut update =
        Update { id: Digest::random(), name: name.into(), body: Value::Inline(posted.value(&ingress.limits)?) };
    let mut act = posted.act(Action::Update(target.clone(), update.clone()));
    loop {
        // So that a repeat of the request waits for the same answer.
        update.id = act.key;
        let receipt = ingress
            .submit(tenant, Act { action: Action::Update(target.clone(), update.clone()), ..act.clone() })
            .await?
            .receipt;
        let (mut read, mut accepted) = (receipt.place + 1, false);
        let run = loop {
            let run = ingress.await_growth(tenant, receipt.runs[0], read, until).await?;
            for fact in ingress.history(tenant, &run, read).await? {
                read += 1;
                let FactKind::Update(fact) = fact.kind else { continue };
                match *fact {
                    UpdateFact::Accepted(begun) => accepted |= begun.id == update.id,
                    UpdateFact::Rejected(id, why) if id == update.id => {
                        Err(refusal(Code::UpdateRejected, &why).about(run.id))?
                    }
                    UpdateFact::Finished(id, outcome) if id == update.id => {
                        let answer = outcome.map_err(|why| refusal(Code::UpdateFailed, &why).about(run.id))?;
                        return Ok(value(Some(
                            ingress.resolve(&run.organization, &answer.unwrap_or_else(Value::null)).await?,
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
        // One that came during a hand-over goes to the next run.
        if accepted || run.ties().next_run.is_none() || matches!(target, Target::Run(_)) {
            let when = if accepted { "before the update's handler had returned" } else { "before it took the update" };
            let closed = Refusal::closed(run.id);
            Err(Refusal { message: format!("{} {when}", closed.message), ..closed })?;
        }
        (act.key, act.evidence) = (act.key.derive(&[b"next run"]), Evidence::default());
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Argument {
    input: Option<String>,
}

pub(crate) async fn query(
    State(ingress): Shared,
    Caller { tenant, .. }: Caller,
    Addressed(target): Addressed,
    Segment(name): Segment,
    Parameters(Argument { input }): Parameters<Argument>,
) -> Answer {
    input
        .as_ref()
        .map(|json| crate::incoming::parse_json::<&serde_json::value::RawValue>(json.as_bytes(), b""))
        .transpose()?;
    let run = ingress.run(&tenant, &target, None).await?;
    if !run.is_open() {
        ingress.beginning(&tenant, &run).await?;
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
        let answer =
            ingress.bus.nats.request(subjects::inspect(&pool).into(), codec::encode(&inspect), WAIT_MAX, Some(inbox));
        let answer = answer.await.map_err(|error| anyhow::anyhow!("no executor answered: {error}"))?;
        Ok(codec::decode::<Result<Option<Bytes>, Box<Failure>>>(&answer)?)
    };
    let code = |failure: &Failure| if failure.code == Code::QueryNotFound { failure.code } else { Code::QueryFailed };
    Ok(value(patiently(inspect).await?.map_err(|failure| refusal(code(&failure), &failure))?))
}
