//! `POST /v1/workflows/{name}/runs`

use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde::Deserialize;
use serde_json::value::RawValue;
use stepwell_bus::{blobs, records};
use stepwell_model::command::{Start, Started};
use stepwell_model::query::{FindStarts, ReadProgress, ReadRun};
use stepwell_model::{Digest, Origin, RunId, Shard, Trace, Value};

use super::auth::{Caller, Operator};
use super::error::invalid;
use super::input::{Parameters, Segment, WaitParameter, check_size, parse_object, too_large};
use super::{Answer, Shared, runs};
use crate::reads::patiently;
use crate::{Ingress, Tenant};

const ASK_AGAIN: std::time::Duration = std::time::Duration::from_millis(100);
const WORKFLOW_ID_BYTES_MAX: usize = 1000;
/// For what a body holds besides its input.
const ENVELOPE_BYTES: usize = 64 * 1024;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, expecting = "an object such as {\"input\": …}")]
struct StartBody<'a> {
    #[serde(borrow)]
    input: Option<&'a RawValue>,
    workflow_id: Option<String>,
}

pub(super) async fn start(
    State(ingress): Shared,
    Operator(Caller { tenant, key_id, .. }): Operator,
    Segment(workflow): Segment,
    Parameters(wait): Parameters<WaitParameter>,
    request: Request,
) -> Answer {
    let (until, limits) = (wait.until()?, &ingress.limits);
    let start_key =
        request.headers().get("idempotency-key").filter(|value| !value.is_empty()).map(|value| {
            Digest::of(&[b"start", tenant.organization.as_bytes(), workflow.as_bytes(), value.as_bytes()])
        });
    let trace = request.headers().get("traceparent").and_then(|value| Trace::parse(value.to_str().ok()?));
    let oversized = |bytes| too_large("the body", bytes, limits);
    let (body, budget) =
        ingress.bodies.read(request.into_body(), limits.value_bytes + ENVELOPE_BYTES, oversized).await?;
    let StartBody { input, workflow_id } = parse_object(&body)?;
    if workflow_id.as_ref().is_some_and(|id| id.is_empty() || id.len() > WORKFLOW_ID_BYTES_MAX) {
        Err(invalid(format!("workflowId must have 1 to {WORKFLOW_ID_BYTES_MAX} bytes")))?;
    }
    let input = input.map_or_else(Value::null, |input| Value::Inline(body.slice_ref(input.get().as_bytes())));
    check_size("the input", input.inline_bytes(), limits)?;

    let id = RunId::generate();
    let mut waiter = until.and_then(|_| ingress.waiters.add(id));
    let start = Start {
        run: id,
        organization: tenant.organization.clone(),
        workflow: workflow.into(),
        workflow_id,
        origin: Origin::Api,
        origin_ref: key_id,
        input,
        seed: Digest::random(),
        start_key,
        checked: tenant.link.seen(),
        trace,
        watch: waiter.is_some(),
    };
    let started = patiently(submit(&ingress, &tenant, start)).await?;
    drop((body, budget));
    let mut run = match started {
        Started::Created(run) => run,
        Started::Repeated(first) => {
            waiter = until.and_then(|_| ingress.waiters.add(first));
            Box::pin(ingress.run(&tenant, first, waiter.is_some())).await?
        }
        Started::Refused(refusal) => Err(refusal)?,
        Started::CheckStore | Started::Later => unreachable!("`submit` asks again"),
    };
    if let Some(until) = until {
        run = ingress.await_end(&tenant, run, waiter, until).await;
    }
    let status = if run.is_open() { StatusCode::ACCEPTED } else { StatusCode::OK };
    Ok((status, runs::render(&ingress, &run, Some(run.id == id)).await?).into_response())
}

async fn submit(ingress: &Ingress, tenant: &Tenant, mut start: Start) -> anyhow::Result<Started> {
    blobs::offload(&ingress.bus, &start.organization, &mut start.input).await;
    // A key may be a day old. A run id is new, and needs a look only if its command was delayed.
    let mut look = start.start_key.is_some();
    loop {
        if look && let Some(first) = Box::pin(find_in_store(ingress, tenant.link.shard(), &mut start)).await? {
            return Ok(Started::Repeated(first));
        }
        match tenant.link.send(start.clone()).await? {
            Started::CheckStore => look = true,
            Started::Later => {
                look = false;
                tokio::time::sleep(ASK_AGAIN).await;
            }
            started => return Ok(started),
        }
    }
}

async fn find_in_store(ingress: &Ingress, shard: Shard, start: &mut Start) -> anyhow::Result<Option<RunId>> {
    if let Some(key) = start.start_key {
        let found = records::ask(&ingress.bus, FindStarts(shard, vec![key])).await?;
        start.checked = found.checked;
        return Ok(found.runs.into_iter().flatten().next());
    }
    start.checked = records::ask(&ingress.bus, ReadProgress(shard)).await?.checkpoint.position;
    Ok(records::ask(&ingress.bus, ReadRun(start.run)).await?.map(|run| run.id))
}
