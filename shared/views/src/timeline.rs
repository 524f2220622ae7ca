//! A run's timeline and logs, in which each entry shows one history event.

use std::borrow::Cow;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stepwell_model::{
    Answer, AttemptId, Awaited, Decision, Ending, HistoryEvent, HistoryEventKind, InboxMessage, Level, RunId,
    StepCommand, StepEvent, StepId, StepKind, StepResult, Timestamp, UpdateEvent, WaitingOn,
};

use crate::{ErrorView, Extensible};

/// The step attempt that an entry comes from.
#[serde_with::skip_serializing_none]
#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct Source<'a> {
    pub step: Option<Cow<'a, str>>,
    pub occurrence: Option<u32>,
    pub attempt: Option<u32>,
    pub undo: Option<bool>,
}

impl<'a> Source<'a> {
    pub(crate) fn of(step: &'a StepId, attempt: Option<u32>) -> Self {
        Self {
            step: Some(Cow::Borrowed(&step.name)),
            occurrence: Some(step.occurrence),
            attempt,
            undo: step.undo.then_some(true),
        }
    }

    pub(crate) fn of_attempt(id: &'a AttemptId) -> Self {
        Self::of(&id.step, Some(id.attempt))
    }
}

/// An entry in a run's timeline. Its `type` determines which other fields are present.
#[serde_with::skip_serializing_none]
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TimelineEvent<'a> {
    pub at: Timestamp,
    pub r#type: Cow<'a, str>,
    #[serde(flatten)]
    pub source: Source<'a>,
    pub kind: Option<Extensible<StepKind>>,
    /// The name of the signal or the update.
    pub name: Option<Cow<'a, str>>,
    pub update_id: Option<String>,
    /// The id of the child run or the next run.
    pub run_id: Option<RunId>,
    pub decision: Option<Extensible<Decision>>,
    pub by: Option<Cow<'a, str>>,
    pub executor: Option<String>,
    pub waiting_on: Option<Extensible<WaitingOn>>,
    pub until: Option<Timestamp>,
    pub duration_ms: Option<u64>,
    pub error: Option<ErrorView<'a>>,
}

/// Returns the timeline entry for a history event, or `None` if the timeline does not show the event.
pub fn timeline_event(HistoryEvent { at, kind }: &HistoryEvent) -> Option<TimelineEvent<'_>> {
    let entry = |r#type| TimelineEvent { at: *at, r#type: Cow::Borrowed(r#type), ..TimelineEvent::default() };
    let with_error = |r#type, error| TimelineEvent { error: Option::map(error, ErrorView::from), ..entry(r#type) };
    let of_step = |r#type, step| TimelineEvent { source: Source::of(step, None), ..entry(r#type) };
    Some(match kind {
        HistoryEventKind::Accepted(_) => entry("accepted"),
        HistoryEventKind::Claimed(holder) => {
            TimelineEvent { executor: Some(holder.executor.to_string()), ..entry("claimed") }
        }
        HistoryEventKind::Woken => entry("woken"),
        HistoryEventKind::HolderLost => entry("restarted"),
        HistoryEventKind::ClaimReleased => entry("handedBack"),
        HistoryEventKind::Queued(_) => entry("lined"),
        HistoryEventKind::Admitted => entry("admitted"),
        HistoryEventKind::Paused => entry("paused"),
        HistoryEventKind::Resumed => entry("resumed"),
        HistoryEventKind::SuccessorStarted(next) => TimelineEvent { run_id: Some(*next), ..entry("followed") },
        HistoryEventKind::Suspended(wait) => {
            TimelineEvent { waiting_on: Some(wait.on.into()), until: wait.until, ..entry("suspended") }
        }
        HistoryEventKind::Unwinding { ending, .. } => with_error("undoing", ending.error()),
        HistoryEventKind::Ended(ending) => with_error(ending_type(ending), ending.error()),
        HistoryEventKind::Step { step, event } => return step_entry(*at, step, event),
        HistoryEventKind::Inherited(inherited)
            if let HistoryEventKind::Step { step, event: StepEvent::Finished(_) } = &**inherited =>
        {
            of_step("stepKept", step)
        }
        HistoryEventKind::NeedsRelease(_) => entry("restored"),
        HistoryEventKind::Registered(pending) if let Awaited::Child { run, effects, .. } = &pending.what => {
            // A child run with side effects is registered again when it ends. The timeline shows it only once.
            if effects.as_ref().is_some_and(|report| report.has_effects) {
                return None;
            }
            TimelineEvent { run_id: Some(*run), ..of_step("childAwaited", &pending.step) }
        }
        HistoryEventKind::Registered(pending) if let Awaited::Task(task) = &pending.what => {
            let lease = task.lease.as_ref().filter(|lease| !lease.cancelled)?;
            TimelineEvent { by: Some(Cow::Borrowed(&lease.worker)), ..of_step("taskTaken", &pending.step) }
        }
        HistoryEventKind::MessageReceived(message) => match &**message {
            InboxMessage::Signal(signal) => {
                TimelineEvent { name: Some(Cow::Borrowed(&signal.name)), ..entry("signalReceived") }
            }
            InboxMessage::Answer { step, answer: Answer::RateSlot(at) } => {
                TimelineEvent { until: Some(*at), ..of_step("stepRateLimited", step) }
            }
            InboxMessage::Release => entry("released"),
            InboxMessage::Cancel(reason) => with_error("cancelRequested", Some(&**reason)),
            InboxMessage::Answer { step, answer: Answer::Decided(result) } => TimelineEvent {
                decision: Some(result.decision.into()),
                by: result.by.as_deref().map(Cow::Borrowed),
                ..of_step("approvalDecided", step)
            },
            _ => return None,
        },
        HistoryEventKind::Update(event) => match &**event {
            UpdateEvent::Accepted(update) => TimelineEvent {
                name: Some(Cow::Borrowed(&update.name)),
                update_id: Some(update.id.to_string()),
                ..entry("updateAccepted")
            },
            UpdateEvent::Finished { id, outcome } => {
                let r#type = if outcome.is_ok() { "updateCompleted" } else { "updateFailed" };
                TimelineEvent {
                    update_id: Some(id.to_string()),
                    ..with_error(r#type, outcome.as_ref().err().map(|error| &**error))
                }
            }
            UpdateEvent::Rejected { .. } => return None,
        },
        _ => return None,
    })
}

fn ending_type(ending: &Ending) -> &'static str {
    match ending {
        Ending::Completed(_) => "completed",
        Ending::ContinuedAsNew(_) => "continuedAsNew",
        Ending::Failed(_) => "failed",
        Ending::TimedOut(_) => "timedOut",
        Ending::Cancelled(_) => "cancelled",
        Ending::Terminated(_) => "terminated",
    }
}

fn step_entry<'a>(at: Timestamp, step: &'a StepId, event: &'a StepEvent) -> Option<TimelineEvent<'a>> {
    let entry = |r#type, attempt| TimelineEvent {
        at,
        r#type: Cow::Borrowed(r#type),
        source: Source::of(step, attempt),
        ..TimelineEvent::default()
    };
    Some(match event {
        StepEvent::AttemptStarted { attempt } => entry("stepStarted", Some(*attempt)),
        StepEvent::CommandIssued { command, .. } => {
            let kind = command.kind();
            let r#type = if matches!(**command, StepCommand::Sleep { .. }) { "stepSleeping" } else { "stepWaiting" };
            TimelineEvent {
                kind: Some(kind.into()),
                waiting_on: Some(kind.waits_on()?.into()),
                until: command.until(),
                ..entry(r#type, None)
            }
        }
        StepEvent::AttemptFailed { attempt, error, retry_at, .. } => TimelineEvent {
            until: Some(*retry_at),
            error: Some((&**error).into()),
            ..entry("stepRetrying", Some(*attempt))
        },
        StepEvent::Finished(StepResult { kind, attempt, started_at, outcome, .. }) => TimelineEvent {
            kind: Some((*kind).into()),
            duration_ms: Some(at.rounded_millis_since(*started_at)),
            error: outcome.as_ref().err().map(|error| (&**error).into()),
            ..entry(if outcome.is_ok() { "stepCompleted" } else { "stepFailed" }, Some(*attempt))
        },
        StepEvent::RateSlotRequested { .. }
        | StepEvent::EffectIntent { .. }
        | StepEvent::EffectRefused { .. }
        | StepEvent::Withdrawn
        | StepEvent::Undone { .. } => return None,
    })
}

/// A line that a run has logged.
#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "LogLine")]
pub struct LogView<'a> {
    pub at: Timestamp,
    pub level: Extensible<Level>,
    pub message: Cow<'a, str>,
    #[serde(flatten)]
    pub source: Source<'a>,
}

/// Returns the log line that a history event holds, or `None` for any other kind of event.
pub fn log_line(event: &HistoryEvent) -> Option<LogView<'_>> {
    let HistoryEventKind::Log(line) = &event.kind else { return None };
    let source = line.source.as_ref().map(Source::of_attempt).unwrap_or_default();
    Some(LogView { at: event.at, level: line.level.into(), message: Cow::Borrowed(&line.message), source })
}
