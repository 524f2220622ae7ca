//! A run as the API shows it.

use std::borrow::Cow;
use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use stepwell_model::{
    CancelState, Decision, DerivedRuns, Limits, Origin, Phase, Run, RunId, Status, StatusGroup, StepKind, TaskState,
    Timestamp, WaitingFor, WaitingOn,
};

use crate::json::null_as_some;
use crate::{ErrorView, Extensible, raw, waiting};

/// A run, which is one execution of a workflow.
#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Run")]
pub struct RunView<'a> {
    pub id: RunId,
    pub workflow: Cow<'a, str>,
    pub version: Cow<'a, str>,
    pub status: Extensible<Status>,
    pub state: Extensible<StatusGroup>,
    #[serde(default, deserialize_with = "null_as_some")]
    pub output: Option<Cow<'a, RawValue>>,
    /// The value of the run's first `respond` step.
    #[serde(default, deserialize_with = "null_as_some")]
    pub response: Option<Cow<'a, RawValue>>,
    pub error: Option<ErrorView<'a>>,
    pub environment: Cow<'a, str>,
    pub workflow_id: Option<Cow<'a, str>>,
    /// Whether the request created a new run. Only the response to a start request has this field.
    pub created: Option<bool>,
    pub origin: Extensible<Origin>,
    pub origin_ref: Cow<'a, str>,
    pub memo: Option<BTreeMap<Cow<'a, str>, Cow<'a, RawValue>>>,
    /// A sentence that says what an open run is waiting for. The wording may change, so programs should use the other
    /// fields.
    pub waiting_reason: Option<String>,
    pub waiting_for: Option<Extensible<WaitingFor>>,
    pub waiting_limit: Option<u32>,
    pub waiting_key: Option<Cow<'a, str>>,
    pub line_position: Option<u32>,
    pub priority: Option<i32>,
    pub waiting_on: Option<Extensible<WaitingOn>>,
    pub waiting_step: Option<Cow<'a, str>>,
    pub task: Option<Cow<'a, TaskState>>,
    pub sleeping_until: Option<Timestamp>,
    pub scheduled_at: Option<Timestamp>,
    pub cron: Option<Cow<'a, str>>,
    pub decision: Option<Extensible<Decision>>,
    pub cancel_requested: Option<bool>,
    pub failed_undos: Option<u32>,
    /// The side effects whose outcome is unknown: they may or may not have happened.
    pub unknown_effects: Option<Vec<UnknownEffect<'a>>>,
    /// True if the run was restored from a backup. Until it is released, it performs no side effect that could be a
    /// duplicate.
    pub needs_release: Option<bool>,
    /// The number of signals that the workflow has not read. It is absent if they were passed to the next run.
    pub unread_signals: Option<u32>,
    pub attempt: u32,
    pub first_run_id: RunId,
    pub original_run_id: RunId,
    pub previous_run_id: Option<RunId>,
    pub next_run_id: Option<RunId>,
    /// The id of the run that was created by resetting this run.
    pub reset_run_id: Option<RunId>,
    /// The id of the latest rerun of this run.
    pub rerun_run_id: Option<RunId>,
    pub parent_run_id: Option<RunId>,
    pub restarts: u32,
    pub history_length: u32,
    pub history_bytes: u64,
    pub continue_as_new_suggested: Option<bool>,
    pub started_at: Timestamp,
    pub first_started_at: Option<Timestamp>,
    pub claimed_at: Option<Timestamp>,
    pub finished_at: Option<Timestamp>,
    pub duration_ms: Option<u64>,
    pub timing: Timing,
}

/// A side effect that may or may not have happened. An entry with no fields stands for side effects that the run's
/// history cannot identify, for example after `PROGRESS_UNKNOWN`.
#[serde_with::skip_serializing_none]
#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct UnknownEffect<'a> {
    pub step: Option<Cow<'a, str>>,
    pub occurrence: Option<u32>,
    pub kind: Option<Extensible<StepKind>>,
    /// The HTTP method of the request. A task has neither `method` nor `url`.
    pub method: Option<Cow<'a, str>>,
    pub url: Option<Cow<'a, str>>,
}

impl<'a> UnknownEffect<'a> {
    fn all_of(run: &'a Run) -> Vec<Self> {
        let named = run.unknown_effects().map(|(step, effect)| Self {
            step: Some(Cow::Borrowed(&step.name)),
            occurrence: Some(step.occurrence),
            kind: Some(if step.undo { StepKind::Undo } else { effect.kind.unwrap_or(StepKind::Run) }.into()),
            method: effect.method_and_url().map(|(method, _)| method.into()),
            url: effect.method_and_url().map(|(_, url)| url.into()),
        });
        let mut effects: Vec<Self> = named.collect();
        if run.has_unnamed_effects() {
            effects.push(Self::default());
        }
        effects
    }
}

/// The reduced view of a run that a webhook's caller receives, because that caller has no API key.
#[serde_with::skip_serializing_none]
#[derive(Serialize)]
pub struct BriefRunView<'a> {
    id: RunId,
    workflow: &'a str,
    status: Status,
    state: StatusGroup,
    created: bool,
    output: Option<&'a RawValue>,
    error: Option<ErrorView<'a>>,
}

impl<'a> BriefRunView<'a> {
    pub fn of(run: &'a Run, created: bool, output: Option<&'a RawValue>) -> Self {
        let error = run.error().map(ErrorView::without_stacks);
        Self {
            id: run.id,
            workflow: &run.workflow,
            status: run.status(),
            state: run.status().group(),
            created,
            output,
            error,
        }
    }
}

/// How a run spent its time. `stepsMs`, `waitsMs` and `startupMs` add up to the run's duration, or to its duration so
/// far.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Timing {
    pub steps_ms: u64,
    pub waits_ms: u64,
    pub startup_ms: u64,
    pub in_line_ms: u64,
}

impl<'a> RunView<'a> {
    pub fn with_derived_runs(self, derived_runs: DerivedRuns) -> Self {
        Self { reset_run_id: derived_runs.reset, rerun_run_id: derived_runs.rerun, ..self }
    }

    /// Returns the view of a run without `output` and `response`, which the caller may have to fetch first.
    pub fn of(run: &'a Run, limits: &Limits) -> Self {
        let parameters = run.parameters();
        let run_state = run.state();
        let size = run.size;
        let wait = if let Phase::Waiting(wait) = &run.phase { Some(wait) } else { None };
        let finished_at = if let Phase::Ended { at, .. } = run.phase { Some(at) } else { None };
        let end = finished_at.unwrap_or_else(Timestamp::now);
        let queued_until = run.first_started_at.unwrap_or(end);
        // The duration of an awaited child counts from its acceptance, because its parent has waited since then.
        let duration = end.rounded_millis_since(if run_state.was_awaited { run.started_at } else { queued_until });
        let spent = run.spent_until(end);
        let millis = |micros: u64| micros.saturating_add(500) / 1000;
        let waits_ms = millis(spent.waiting).min(duration);
        let steps_ms = millis(spent.in_steps).min(duration - waits_ms);
        let in_line_ms = queued_until.rounded_millis_since(run.due_since());
        let memo = run_state
            .memo
            .iter()
            .filter_map(|(name, json)| Some((name.as_str().into(), Cow::Borrowed(raw(json).ok()?))));
        let waiting_key = match run.blocked_reason.map(|blocked_reason| blocked_reason.reason) {
            Some(WaitingFor::Workflow) => Some(parameters.queue_keys.concurrency.as_str()),
            Some(WaitingFor::Throttle) => Some(parameters.queue_keys.throttle.as_str()),
            _ => None,
        };
        let has_unread_signals = run_state.unread_signals > 0 && run_state.next_run.is_none();
        let mut view = Self {
            id: run.id,
            workflow: Cow::Borrowed(&run.workflow),
            version: Cow::Borrowed(&run.version),
            status: run.status().into(),
            state: run.status().group().into(),
            output: None,
            response: None,
            environment: parameters.environment().into(),
            error: run.error().map(ErrorView::from),
            workflow_id: run.workflow_id.as_deref().map(Cow::Borrowed),
            created: None,
            origin: run.origin.into(),
            origin_ref: Cow::Borrowed(&run.origin_ref),
            memo: (!run_state.memo.is_empty()).then(|| memo.collect()),
            waiting_reason: None,
            waiting_for: run.blocked_reason.map(|blocked_reason| blocked_reason.reason.into()),
            waiting_limit: run.blocked_reason.and_then(|blocked_reason| blocked_reason.limit),
            waiting_key: waiting_key.filter(|key| !key.is_empty()).map(Cow::Borrowed),
            line_position: run.blocked_reason.and_then(|blocked_reason| blocked_reason.position),
            priority: parameters.options.priority,
            waiting_on: wait.map(|wait| wait.on.into()),
            waiting_step: wait.map(|wait| wait.step.as_str().into()),
            task: run.task.as_deref().map(Cow::Borrowed),
            sleeping_until: wait.and_then(|wait| wait.until),
            scheduled_at: parameters.not_before,
            cron: parameters.options.cron.as_ref().map(|cron| cron.expression.as_str().into()),
            decision: run_state.decision.map(Extensible::from),
            cancel_requested: (run_state.cancel != CancelState::NotRequested).then_some(true),
            failed_undos: (run_state.failed_undos > 0).then_some(run_state.failed_undos),
            unknown_effects: Some(UnknownEffect::all_of(run)).filter(|effects| !effects.is_empty()),
            needs_release: (run.is_open() && run.needs_release()).then_some(true),
            unread_signals: has_unread_signals.then_some(run_state.unread_signals),
            attempt: parameters.retries + 1,
            first_run_id: parameters.first_run.unwrap_or(run.id),
            original_run_id: parameters.original_run.unwrap_or(run.id),
            previous_run_id: parameters.previous_run,
            next_run_id: run_state.next_run,
            reset_run_id: None,
            rerun_run_id: None,
            parent_run_id: parameters.parent,
            restarts: run.restarts,
            history_length: size.events,
            history_bytes: size.bytes,
            continue_as_new_suggested: limits
                .suggests_continuing(size.events, size.bytes, run_state.signals, run_state.updates)
                .then_some(true),
            started_at: run.started_at,
            first_started_at: run.first_started_at,
            claimed_at: run.claimed_at,
            finished_at,
            duration_ms: finished_at.map(|_| duration),
            timing: Timing { steps_ms, waits_ms, startup_ms: duration - waits_ms - steps_ms, in_line_ms },
        };
        view.waiting_reason = waiting::reason(&view);
        view
    }
}
