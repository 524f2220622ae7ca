//! Stopping a run, pausing it, and doing it again.

use axum::extract::State;
use schemars::JsonSchema;
use serde::Deserialize;
use stepwell_model::action::{Action, Control};
use stepwell_model::{Code, FactKind, Keeps, Name, Refusal, StepId, VersionChoice};

use super::error::invalid;
use super::input::{Addressed, Parameters, WaitParameter, parse_object, remark};
use super::posted::Posted;
use super::{Answer, Shared, runs, start};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Why {
    reason: Option<String>,
}

pub(super) async fn control(
    control: Control,
    State(ingress): Shared,
    Addressed(target): Addressed,
    posted: Posted,
) -> Answer {
    let (Why { reason }, tenant) = (parse_object(&posted.body)?, &posted.caller.tenant);
    let acted = ingress.submit(tenant, posted.act(Action::Control(target, control, remark("reason", reason)?))).await?;
    Ok(runs::render_acted(&ingress, tenant, acted).await?)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Rerun {
    #[serde(default)]
    version: VersionChoice,
}

pub(super) async fn rerun(
    State(ingress): Shared,
    Addressed(target): Addressed,
    Parameters(wait): Parameters<WaitParameter>,
    posted: Posted,
) -> Answer {
    let (Rerun { version }, tenant) = (parse_object(&posted.body)?, &posted.caller.tenant);
    let act = posted.act(ingress.redo(tenant, &*ingress.run(tenant, &target, None).await?, version, None).await?);
    start::begin(&ingress, posted, act, wait.until()?).await
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Reset {
    step: Option<Name>,
    occurrence: Option<u32>,
    #[serde(default)]
    version: VersionChoice,
}

pub(super) async fn reset(
    State(ingress): Shared,
    Addressed(target): Addressed,
    Parameters(wait): Parameters<WaitParameter>,
    posted: Posted,
) -> Answer {
    let (Reset { step, occurrence, version }, tenant) = (parse_object(&posted.body)?, &posted.caller.tenant);
    let run = ingress.run(tenant, &target, None).await?;
    let step = step.map(|name| StepId { name, occurrence: occurrence.unwrap_or(1), undo: false });
    if let Some(wanted) = &step {
        let history = ingress.history(tenant, &run, 0).await?;
        if !history.iter().any(|fact| matches!(fact.kind.unwrapped(), FactKind::Step(step, _) if step == wanted)) {
            let message = format!("run {} has no occurrence {} of a step {:?}", run.id, wanted.occurrence, wanted.name);
            Err(Refusal::new(Code::StepNotFound, message))?;
        }
    } else if occurrence.is_some() {
        Err(invalid("occurrence has a meaning only with step"))?;
    }
    let act = posted.act(ingress.redo(tenant, &run, version, Some(Keeps::Results(step))).await?);
    start::begin(&ingress, posted, act, wait.until()?).await
}
