//! A run's steps, which are derived from its history.

use std::borrow::Cow;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use stepwell_ambient::HashMap;
use stepwell_model::{
    Answer, Awaited, Code, EffectStatus, Effects, HistoryEvent, HistoryEventId, HistoryEventKind, InboxMessage, RunId,
    StepCommand, StepEffects, StepEvent, StepId, StepKind, StepResult, Timestamp, Value,
};

use crate::json::null_as_some;
use crate::{ErrorView, Extensible};

/// A step of a run, with all its attempts combined.
#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Step")]
pub struct StepView<'a> {
    pub name: Cow<'a, str>,
    pub occurrence: u32,
    pub kind: Extensible<StepKind>,
    pub status: Extensible<StepStatus>,
    pub attempts: u32,
    #[serde(skip)]
    pub value: Option<&'a Value>,
    #[serde(default, deserialize_with = "null_as_some")]
    pub output: Option<Cow<'a, RawValue>>,
    /// The error with which the step failed. While the step is being retried, this is the last attempt's error.
    pub error: Option<ErrorView<'a>>,
    pub recovery: Option<Extensible<Recovery>>,
    /// True if the step did not execute, because the test run used a pinned output.
    pub pinned: Option<bool>,
    /// The number of times that the run had restarted when the step last executed, plus one.
    pub run_attempt: u32,
    pub started_at: Timestamp,
    pub finished_at: Option<Timestamp>,
    pub duration_ms: Option<u64>,
    pub next_try_at: Option<Timestamp>,
    pub sleeping_until: Option<Timestamp>,
    pub child_run_id: Option<RunId>,
    pub approval_id: Option<String>,
    /// The task queue of a task. `queue`, `worker` and `progress` describe the task's latest attempt.
    pub queue: Option<Cow<'a, str>>,
    pub worker: Option<Cow<'a, str>>,
    #[serde(default, deserialize_with = "null_as_some")]
    pub progress: Option<Cow<'a, RawValue>>,
    /// The outcome of the step's side effects. It is absent if the step has started no side effect.
    pub effect: Option<Extensible<StepEffect>>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum StepStatus {
    Running,
    Retrying,
    Sleeping,
    Waiting,
    Completed,
    Failed,
    /// The run was cancelled, or it ended before the step finished.
    Cancelled,
}

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Recovery {
    Replayed,
    Rerun,
    Unknown,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum StepEffect {
    Applied,
    Unknown,
    Undone,
}

impl StepEffect {
    fn of(effects: &StepEffects) -> Option<Self> {
        if effects.is_undone() {
            Some(Self::Undone)
        } else if effects.unknown().next().is_some() {
            Some(Self::Unknown)
        } else {
            effects.side_effects().any(|effect| effect.status == EffectStatus::Applied).then_some(Self::Applied)
        }
    }
}

/// Returns a run's steps in the order in which they started.
pub fn steps(run: RunId, history: &[HistoryEvent]) -> Vec<StepView<'_>> {
    let mut steps = Vec::<StepView>::new();
    let mut indexes = HashMap::<&StepId, usize>::default();
    let mut run_attempt = 1;
    let mut ended = false;
    let mut pins = None;
    for HistoryEvent { at, kind } in history {
        match kind.original() {
            HistoryEventKind::Step { event: StepEvent::Undone { .. } | StepEvent::EffectIntent(_), .. } => {}
            HistoryEventKind::Step { step: id, event } => {
                let index = *indexes.entry(id).or_insert_with(|| {
                    steps.push(StepView::new(id, *at, run_attempt));
                    steps.len() - 1
                });
                steps[index].apply(*at, event, run_attempt);
                if let (HistoryEventKind::Inherited(_), StepEvent::Finished(_)) = (kind, event) {
                    steps[index].recovery.get_or_insert(Recovery::Replayed.into());
                }
            }
            HistoryEventKind::Registered(pending)
                if let Some(step) = indexes.get(&pending.step).map(|index| &mut steps[*index]) =>
            {
                match pending.what {
                    Awaited::Child { run, .. } => step.child_run_id = Some(run),
                    Awaited::Approval { index, .. } => {
                        step.approval_id = Some(HistoryEventId { run, index }.to_string())
                    }
                    Awaited::Task(ref task) => {
                        step.queue = Some(task.queue.as_str().into());
                        step.worker = task.lease.as_ref().map(|lease| lease.worker.as_str().into());
                        step.status =
                            if task.lease.is_some() { StepStatus::Running } else { StepStatus::Waiting }.into();
                    }
                    Awaited::Event(_) => {}
                }
            }
            HistoryEventKind::MessageReceived(message)
                if let InboxMessage::Answer { step, answer: Answer::RateSlot(slot_at) } = &**message =>
            {
                if let Some(&index) = indexes.get(step) {
                    steps[index].next_try_at = Some(*slot_at);
                }
            }
            HistoryEventKind::Progress { step, json } => {
                if let Some(&index) = indexes.get(step) {
                    steps[index].progress = crate::raw(json).ok().map(Cow::Borrowed);
                }
            }
            HistoryEventKind::Pinned(pinned) => pins = Some(pinned),
            HistoryEventKind::HolderLost => run_attempt += 1,
            HistoryEventKind::Ended(_) => ended = true,
            _ => {}
        }
    }
    let effects = Effects::of_history(history);
    for (id, index) in indexes {
        let step = &mut steps[index];
        step.effect = StepEffect::of(effects.of(id)).map(Extensible::from);
        step.pinned = pins.is_some_and(|pins| pins.contains_key(&*step.name)).then_some(true);
        if step.finished_at.is_some() && step.run_attempt < run_attempt {
            step.recovery.get_or_insert(Recovery::Replayed.into());
        } else if step.finished_at.is_none() && ended {
            let effects = effects.of(id);
            let may_have_worked = effects.unrepeatable().is_some() || effects.unknown().next().is_some();
            if step.status == StepStatus::Running && may_have_worked {
                step.recovery = Some(Recovery::Unknown.into());
            }
            step.status = StepStatus::Cancelled.into();
            step.next_try_at = None;
            step.sleeping_until = None;
        }
    }
    steps.sort_by_key(|step| step.started_at);
    steps
}

impl<'a> StepView<'a> {
    fn new(id: &'a StepId, at: Timestamp, run_attempt: u32) -> Self {
        Self {
            name: Cow::Borrowed(&id.name),
            occurrence: id.occurrence,
            kind: if id.undo { StepKind::Undo } else { StepKind::Run }.into(),
            status: StepStatus::Running.into(),
            attempts: 0,
            value: None,
            output: None,
            error: None,
            recovery: None,
            pinned: None,
            run_attempt,
            started_at: at,
            finished_at: None,
            duration_ms: None,
            next_try_at: None,
            sleeping_until: None,
            child_run_id: None,
            approval_id: None,
            queue: None,
            worker: None,
            progress: None,
            effect: None,
        }
    }

    fn apply(&mut self, at: Timestamp, event: &'a StepEvent, run_attempt: u32) {
        match event {
            StepEvent::AttemptStarted { attempt } => self.record_attempt(*attempt, at, run_attempt),
            StepEvent::AttemptFailed { attempt, started_at, error, retry_at, .. } => {
                self.record_attempt(*attempt, *started_at, run_attempt);
                self.status = StepStatus::Retrying.into();
                self.next_try_at = Some(*retry_at);
                self.error = Some((&**error).into());
                if error.code == Code::WorkerStopped {
                    self.recovery = Some(Recovery::Rerun.into());
                }
            }
            StepEvent::CommandIssued { command, .. } => {
                self.kind = command.kind().into();
                self.attempts = if let StepCommand::Task(spec) = &**command { spec.attempt } else { 1 };
                self.sleeping_until = command.until();
                self.next_try_at = None;
                self.status = match command.kind() {
                    StepKind::Sleep => StepStatus::Sleeping,
                    kind if kind.waits_on().is_some() => StepStatus::Waiting,
                    _ => StepStatus::Running,
                }
                .into();
            }
            StepEvent::Finished(StepResult { kind, attempt, started_at, outcome, .. }) => {
                self.record_attempt(*attempt, *started_at, run_attempt);
                self.kind = (*kind).into();
                self.finished_at = Some(at);
                self.sleeping_until = None;
                self.duration_ms = Some(at.rounded_millis_since(self.started_at));
                self.status = match outcome {
                    Ok(_) => StepStatus::Completed,
                    Err(error) if error.code == Code::Cancelled => StepStatus::Cancelled,
                    Err(_) => StepStatus::Failed,
                }
                .into();
                self.value = outcome.as_ref().ok().and_then(Option::as_ref);
                self.error = outcome.as_ref().err().map(|error| (&**error).into());
                if outcome.as_ref().is_err_and(|error| error.code == Code::OutcomeUnknown) {
                    self.recovery = Some(Recovery::Unknown.into());
                }
                if kind.waits_on().is_some() {
                    self.run_attempt = run_attempt;
                }
            }
            StepEvent::RateSlotRequested { .. } if self.attempts == 0 => self.status = StepStatus::Waiting.into(),
            _ => {}
        }
    }

    fn record_attempt(&mut self, attempt: u32, started_at: Timestamp, run_attempt: u32) {
        if attempt > self.attempts {
            // If a new attempt starts while the previous attempt is still running, a crash interrupted that attempt.
            if self.attempts > 0 && self.status == StepStatus::Running {
                self.recovery = Some(Recovery::Rerun.into());
            }
            self.attempts = attempt;
            self.run_attempt = run_attempt;
            self.status = StepStatus::Running.into();
            self.next_try_at = None;
            self.started_at = self.started_at.min(started_at);
        }
    }
}
