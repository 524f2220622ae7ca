//! Stopping a run, pausing it, and doing it again.

use axum::extract::State;
use serde_json::value::RawValue;
use stepwell_context::changes_repeated_by_reset;
use stepwell_model::action::{Action, Control};
use stepwell_model::{
    Code, Effects, Fact, FactKind, Finish, INLINE_BYTES_MAX, Keeps, Refusal, RunId, StepFact, StepId, check_length,
};
use stepwell_views::control::{ControlRequest, RerunRequest, ResetRequest};

use super::{read, start};
use crate::http::request::input::{Addressed, Parameters, Shared, WaitParameter, parse_object, remark};
use crate::http::request::posted::Posted;
use crate::http::response::error::Answer;
use crate::incoming::invalid;

/// How many changes a refusal names.
const NAMED_CHANGES_MAX: usize = 5;

pub(crate) async fn control(
    control: Control,
    State(ingress): Shared,
    Addressed(target): Addressed,
    posted: Posted,
) -> Answer {
    let (ControlRequest { reason }, tenant) = (parse_object(&posted.body)?, &posted.caller.tenant);
    let acted = ingress.submit(tenant, posted.act(Action::Control(target, control, remark("reason", reason)?))).await?;
    Ok(read::render_acted(&ingress, tenant, acted).await?)
}

pub(crate) async fn rerun(
    State(ingress): Shared,
    Addressed(target): Addressed,
    Parameters(wait): Parameters<WaitParameter>,
    posted: Posted,
) -> Answer {
    let (RerunRequest { resend, version }, tenant) = (parse_object(&posted.body)?, &posted.caller.tenant);
    let act =
        posted.act(ingress.redo(tenant, &*ingress.run(tenant, &target, None).await?, version, None, resend).await?);
    start::begin(&ingress, posted, act, wait.until()?).await
}

pub(crate) async fn reset(
    State(ingress): Shared,
    Addressed(target): Addressed,
    Parameters(wait): Parameters<WaitParameter>,
    posted: Posted,
) -> Answer {
    let (ResetRequest { step, occurrence, resend, output, version }, tenant) =
        (parse_object(&posted.body)?, &posted.caller.tenant);
    let run = ingress.run(tenant, &target, None).await?;
    let keeps = match step {
        Some(name) => {
            let step = StepId { name, occurrence: occurrence.unwrap_or(1), undo: false };
            from_step(run.id, &ingress.history(tenant, &run, 0).await?, step, output, resend)?
        }
        None if occurrence.is_some() || output.is_some() => {
            Err(invalid("occurrence and output have a meaning only with step"))?
        }
        None => Keeps::UpToFailure,
    };
    let act = posted.act(ingress.redo(tenant, &run, version, Some(keeps), resend).await?);
    start::begin(&ingress, posted, act, wait.until()?).await
}

fn from_step(
    run: RunId,
    history: &[Fact],
    step: StepId,
    output: Option<Box<RawValue>>,
    resend: bool,
) -> Result<Keeps, Refusal> {
    let name = &step.name;
    let last = history.iter().rev().find_map(|fact| match fact.kind.unwrapped() {
        FactKind::Step(other, fact) if *other == step => Some(fact),
        _ => None,
    });
    let missing = || format!("run {run} has no occurrence {} of a step {name:?}", step.occurrence);
    let last = last.ok_or_else(|| Refusal::new(Code::StepNotFound, missing()))?;
    let Some(output) = output else {
        let repeated = changes_repeated_by_reset(history, run, &step, NAMED_CHANGES_MAX);
        if resend || repeated.is_empty() {
            return Ok(Keeps::Results(Some(step)));
        }
        let message = format!(
            "a reset from step {name:?} would make changes again that have no Idempotency-Key: {}. Pass `resend` to \
             do so, reset from a later step, or give the `output` of a step that has worked",
            repeated.join("; ")
        );
        return Err(Refusal::new(Code::WouldRepeatChange, message).about(run));
    };
    let effects = Effects::of_history(history);
    let is_in_doubt = effects.undo_in_doubt(&step).is_some();
    let can_have_worked = match last {
        StepFact::Finished(Finish { outcome, .. }) => outcome.is_err() || is_in_doubt,
        _ => effects.of(&step).changes().next().is_some(),
    };
    if effects.of(&step).is_undone() {
        Err(invalid(format!("step {name:?} was undone, so it must run again")))?;
    } else if !can_have_worked {
        Err(invalid(format!(
            "only a step that has failed or was cut off can be given an output, and {name:?} has not"
        )))?;
    }
    check_length("output", output.get(), INLINE_BYTES_MAX).map_err(invalid)?;
    Ok(Keeps::Resolved(step, output.get().to_owned().into()))
}
