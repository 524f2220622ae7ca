//! Single facts: the entries of a run's timeline, logs and recorded requests.

use serde::Serialize;
use stepwell_model::{Ending, Fact, FactKind, Level, StepFact, StepId, Timestamp, TryId, WaitingOn};

use super::ErrorView;

#[serde_with::skip_serializing_none]
#[derive(Default, Serialize)]
struct Source<'a> {
    step: Option<&'a str>,
    occurrence: Option<u32>,
    attempt: Option<u32>,
}

impl<'a> Source<'a> {
    fn of(step: &'a StepId, attempt: Option<u32>) -> Self {
        Self { step: Some(&step.name), occurrence: Some(step.occurrence), attempt }
    }

    fn of_try(id: &'a TryId) -> Self {
        Self::of(&id.step, Some(id.attempt))
    }
}

#[serde_with::skip_serializing_none]
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct TimelineEvent<'a> {
    at: Timestamp,
    r#type: &'static str,
    #[serde(flatten)]
    source: Source<'a>,
    executor: Option<String>,
    waiting_on: Option<WaitingOn>,
    until: Option<Timestamp>,
    duration_ms: Option<u64>,
    error: Option<ErrorView<'a>>,
}

pub(crate) fn timeline_event(Fact { at, kind }: &Fact) -> Option<TimelineEvent<'_>> {
    let event = |r#type| TimelineEvent { at: *at, r#type, ..TimelineEvent::default() };
    Some(match kind {
        FactKind::Accepted(_) => event("accepted"),
        FactKind::Claimed(holder) => TimelineEvent { executor: Some(holder.executor.to_string()), ..event("claimed") },
        FactKind::Woken => event("woken"),
        FactKind::HolderLost => event("restarted"),
        FactKind::HandedBack => event("handedBack"),
        FactKind::Suspended(wait) => {
            TimelineEvent { waiting_on: Some(wait.on), until: wait.until, ..event("suspended") }
        }
        FactKind::Ended(Ending::Completed(_)) => event("completed"),
        FactKind::Ended(Ending::Failed(error)) => TimelineEvent { error: Some((&**error).into()), ..event("failed") },
        FactKind::Ended(Ending::Terminated(error)) => {
            TimelineEvent { error: Some((&**error).into()), ..event("terminated") }
        }
        FactKind::Step(step, fact) => {
            let event = |r#type, attempt| TimelineEvent { source: Source::of(step, attempt), ..event(r#type) };
            match fact {
                StepFact::TryStarted { attempt } => event("stepStarted", Some(*attempt)),
                StepFact::SleepStarted { until } => {
                    TimelineEvent { until: Some(*until), ..event("stepSleeping", None) }
                }
                StepFact::TryFailed { attempt, error, retry_at, .. } => TimelineEvent {
                    until: Some(*retry_at),
                    error: Some((&**error).into()),
                    ..event("stepRetrying", Some(*attempt))
                },
                StepFact::Finished { attempt, started_at, outcome, .. } => TimelineEvent {
                    duration_ms: Some(at.rounded_millis_since(*started_at)),
                    error: outcome.as_ref().err().map(|error| (&**error).into()),
                    ..event(if outcome.is_ok() { "stepCompleted" } else { "stepFailed" }, Some(*attempt))
                },
                StepFact::EffectBegun { .. } | StepFact::EffectRefused { .. } => return None,
            }
        }
        FactKind::Log(_) | FactKind::Request(_) => return None,
    })
}

#[derive(Serialize)]
pub(crate) struct LogView<'a> {
    at: Timestamp,
    level: Level,
    message: &'a str,
    #[serde(flatten)]
    source: Source<'a>,
}

pub(crate) fn log_line(fact: &Fact) -> Option<LogView<'_>> {
    let FactKind::Log(line) = &fact.kind else { return None };
    let source = line.source.as_ref().map(Source::of_try).unwrap_or_default();
    Some(LogView { at: fact.at, level: line.level, message: &line.message, source })
}

#[serde_with::skip_serializing_none]
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct RequestView<'a> {
    at: Timestamp,
    method: &'a str,
    url: &'a str,
    status: Option<u16>,
    error: Option<&'a str>,
    duration_ms: u64,
    request_bytes: u64,
    response_bytes: u64,
    #[serde(flatten)]
    source: Source<'a>,
}

pub(crate) fn request(fact: &Fact) -> Option<RequestView<'_>> {
    let FactKind::Request(record) = &fact.kind else { return None };
    Some(RequestView {
        at: record.started_at,
        method: &record.method,
        url: &record.url,
        status: record.status,
        error: record.error.as_deref(),
        duration_ms: fact.at.rounded_millis_since(record.started_at),
        request_bytes: record.request_bytes,
        response_bytes: record.response_bytes,
        source: Source::of_try(&record.source),
    })
}
