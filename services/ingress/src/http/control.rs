//! Stopping a run, pausing it, and doing it again.

use axum::extract::State;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use stepwell_model::action::{Action, Control};
use stepwell_model::{
    Code, Fact, FactKind, Finish, INLINE_BYTES_MAX, Keeps, Name, Refusal, RunId, StepFact, StepId, VersionChoice,
    check_length,
};

use super::input::{Addressed, Parameters, WaitParameter, parse_object, remark};
use super::posted::Posted;
use super::{Answer, Shared, runs, start};
use crate::incoming::invalid;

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
    /// Run failed steps again even if they may have changed something. A step that is named always runs again.
    #[serde(default)]
    resend: bool,
    /// The named step has worked after all. It does not run again, and gives this.
    #[serde(default, deserialize_with = "even_null")]
    #[schemars(with = "Option<serde_json::Value>")]
    output: Option<Box<RawValue>>,
    #[serde(default)]
    version: VersionChoice,
}

fn even_null<'de, D: Deserializer<'de>>(value: D) -> Result<Option<Box<RawValue>>, D::Error> {
    Box::deserialize(value).map(Some)
}

pub(super) async fn reset(
    State(ingress): Shared,
    Addressed(target): Addressed,
    Parameters(wait): Parameters<WaitParameter>,
    posted: Posted,
) -> Answer {
    let (Reset { step, occurrence, resend, output, version }, tenant) =
        (parse_object(&posted.body)?, &posted.caller.tenant);
    let run = ingress.run(tenant, &target, None).await?;
    let keeps = match step {
        Some(name) => {
            let step = StepId { name, occurrence: occurrence.unwrap_or(1), undo: false };
            from_step(run.id, &ingress.history(tenant, &run, 0).await?, step, output)?
        }
        None if occurrence.is_some() || output.is_some() => {
            Err(invalid("occurrence and output have a meaning only with step"))?
        }
        None => Keeps::before_the_failure(resend),
    };
    let act = posted.act(ingress.redo(tenant, &run, version, Some(keeps)).await?);
    start::begin(&ingress, posted, act, wait.until()?).await
}

fn from_step(run: RunId, history: &[Fact], step: StepId, output: Option<Box<RawValue>>) -> Result<Keeps, Refusal> {
    let last_of = |wanted: &StepId| {
        history.iter().rev().find_map(|fact| match fact.kind.unwrapped() {
            FactKind::Step(step, fact) if step == wanted => Some(fact),
            _ => None,
        })
    };
    let name = &step.name;
    let missing = || format!("run {run} has no occurrence {} of a step {name:?}", step.occurrence);
    let last = last_of(&step).ok_or_else(|| Refusal::new(Code::StepNotFound, missing()))?;
    let Some(output) = output else { return Ok(Keeps::Results(Some(step))) };
    if !matches!(last, StepFact::Finished(Finish { outcome: Err(_), .. })) {
        Err(invalid(format!("only a step that has failed can be given an output, and {name:?} has not")))?;
    } else if matches!(
        last_of(&StepId { undo: true, ..step.clone() }),
        Some(StepFact::Finished(Finish { outcome: Ok(_), .. }))
    ) {
        Err(invalid(format!("step {name:?} was undone, so it must run again")))?;
    }
    check_length("output", output.get(), INLINE_BYTES_MAX).map_err(invalid)?;
    Ok(Keeps::Resolved(step, output.get().to_owned().into()))
}
