//! The routes that stop, pause, rerun and reset a run.

use axum::extract::State;
use serde_json::value::RawValue;
use stepwell_context::effects_repeated_by_reset;
use stepwell_model::messages::{Action, Control};
use stepwell_model::{
    Code, Effects, HistoryEvent, HistoryEventKind, INLINE_BYTES_MAX, InheritanceScope, Refusal, RunId, StepEvent,
    StepId, StepResult, check_length,
};
use stepwell_views::control::{ControlRequest, RerunRequest, ResetRequest};

use super::{read, start};
use crate::http::request::api_request::ApiRequest;
use crate::http::request::input::{IngressState, Parameters, RunTarget, WaitParameter, check_remark, parse_object};
use crate::http::response::error::ApiResult;
use crate::incoming::invalid;

/// The maximum number of side effects that a refusal lists.
const LISTED_EFFECTS_MAX: usize = 5;

pub(crate) async fn control(
    control: Control,
    State(ingress): IngressState,
    RunTarget(target): RunTarget,
    request: ApiRequest,
) -> ApiResult {
    let ControlRequest { reason } = parse_object(&request.body)?;
    let tenant = &request.caller.tenant;
    let action_result = ingress
        .submit(
            tenant,
            request.action_request(Action::Control { target, control, reason: check_remark("reason", reason)? }),
        )
        .await?;
    Ok(read::render_action_result(&ingress, tenant, action_result).await?)
}

pub(crate) async fn rerun(
    State(ingress): IngressState,
    RunTarget(target): RunTarget,
    Parameters(wait): Parameters<WaitParameter>,
    request: ApiRequest,
) -> ApiResult {
    let RerunRequest { resend, version } = parse_object(&request.body)?;
    let tenant = &request.caller.tenant;
    let run = ingress.run(tenant, &target, None).await?;
    let action_request =
        request.action_request(ingress.reset_or_rerun_action(tenant, &run, version, None, resend).await?);
    drop(run);
    start::submit_and_respond(&ingress, request, action_request, wait.until()?).await
}

pub(crate) async fn reset(
    State(ingress): IngressState,
    RunTarget(target): RunTarget,
    Parameters(wait): Parameters<WaitParameter>,
    request: ApiRequest,
) -> ApiResult {
    let ResetRequest { step, occurrence, resend, output, version } = parse_object(&request.body)?;
    let tenant = &request.caller.tenant;
    let run = ingress.run(tenant, &target, None).await?;
    let scope = match step {
        Some(name) => {
            let step = StepId { name, occurrence: occurrence.unwrap_or(1), undo: false };
            from_step(run.id, &ingress.history(tenant, &run, 0).await?, step, output, resend)?
        }
        None if occurrence.is_some() || output.is_some() => {
            Err(invalid("occurrence and output have a meaning only with step"))?
        }
        None => InheritanceScope::UpToFailure,
    };
    let action_request =
        request.action_request(ingress.reset_or_rerun_action(tenant, &run, version, Some(scope), resend).await?);
    start::submit_and_respond(&ingress, request, action_request, wait.until()?).await
}

fn from_step(
    run: RunId,
    history: &[HistoryEvent],
    step: StepId,
    output: Option<Box<RawValue>>,
    resend: bool,
) -> Result<InheritanceScope, Refusal> {
    let name = &step.name;
    let last = history.iter().rev().find_map(|event| match event.kind.original() {
        HistoryEventKind::Step { step: other, event } if *other == step => Some(event),
        _ => None,
    });
    let missing = || format!("run {run} has no occurrence {} of a step {name:?}", step.occurrence);
    let last = last.ok_or_else(|| Refusal::new(Code::StepNotFound, missing()))?;
    let Some(output) = output else {
        let repeated = effects_repeated_by_reset(history, run, &step, LISTED_EFFECTS_MAX);
        if resend || repeated.is_empty() {
            return Ok(InheritanceScope::Results(Some(step)));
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
        StepEvent::Finished(StepResult { outcome, .. }) => outcome.is_err() || is_in_doubt,
        _ => effects.of(&step).side_effects().next().is_some(),
    };
    if effects.of(&step).is_undone() {
        Err(invalid(format!("step {name:?} was undone, so it must run again")))?;
    } else if !can_have_worked {
        Err(invalid(format!(
            "only a step that has failed or was cut off can be given an output, and {name:?} has not"
        )))?;
    }
    check_length("output", output.get(), INLINE_BYTES_MAX).map_err(invalid)?;
    Ok(InheritanceScope::Resolved { step, output: output.get().to_owned().into() })
}
