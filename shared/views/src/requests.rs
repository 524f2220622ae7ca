//! A run's outbound requests. A request is listed from the moment at which it may have been sent.

use schemars::JsonSchema;
use serde::Serialize;
use stepwell_ambient::HashMap;
use stepwell_model::{
    EffectStatus, HistoryEvent, HistoryEventKind, RequestRecord, SideEffect, StepEvent, StepId, Timestamp,
};

use crate::timeline::Source;

const INTERRUPTED: &str = "no answer was recorded before its executor stopped or its run ended";

/// An HTTP request that a run has sent or may have sent.
#[serde_with::skip_serializing_none]
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "OutboundRequest")]
pub struct RequestView<'a> {
    /// The request's number within the run, starting at 1. A request that was in flight appears again on a later page,
    /// with the same number and its result.
    number: Option<u32>,
    at: Timestamp,
    method: &'a str,
    url: &'a str,
    /// True if no response has been received yet.
    in_flight: Option<bool>,
    status: Option<u16>,
    error: Option<&'a str>,
    /// The outcome of the request's side effect. It is absent if the request has no side effect.
    effect: Option<EffectStatus>,
    duration_ms: Option<u64>,
    request_bytes: Option<u64>,
    response_bytes: Option<u64>,
    #[serde(flatten)]
    source: Source<'a>,
}

/// Returns a run's outbound requests in the order in which they started.
pub fn requests(history: &[HistoryEvent]) -> Vec<RequestView<'_>> {
    let mut requests = Vec::<RequestView>::new();
    // This maps the number of each request in flight to its index in `requests`.
    let mut in_flight = HashMap::<u32, usize>::default();
    let mut attempts = HashMap::<&StepId, u32>::default();
    for HistoryEvent { at, kind } in history {
        let (number, view) = match kind {
            HistoryEventKind::Step { step, event: StepEvent::AttemptStarted { attempt } } => {
                attempts.insert(step, *attempt);
                continue;
            }
            // Earlier releases did not number effect intents, so their requests are shown only once they end.
            HistoryEventKind::Step { step, event: StepEvent::EffectIntent(effect) } if effect.number > 0 => (
                effect.number,
                RequestView::of_effect_intent(*at, Source::of(step, attempts.get(step).copied()), effect),
            ),
            HistoryEventKind::Request(record) => (record.number, RequestView::of_record(*at, record)),
            HistoryEventKind::HolderLost | HistoryEventKind::Ended(_) => {
                for (_, index) in in_flight.drain() {
                    requests[index].mark_interrupted();
                }
                continue;
            }
            _ => continue,
        };
        if let Some(index) = in_flight.remove(&number) {
            requests[index] = view;
            continue;
        }
        if view.in_flight.is_some() {
            in_flight.insert(number, requests.len());
        }
        requests.push(view);
    }
    requests
}

impl<'a> RequestView<'a> {
    fn of_effect_intent(at: Timestamp, source: Source<'a>, effect: &'a SideEffect) -> Self {
        let (method, url) = effect.method_and_url().unwrap_or_default();
        Self {
            number: Some(effect.number),
            at,
            method,
            url,
            in_flight: Some(true),
            status: None,
            error: None,
            effect: Some(EffectStatus::InFlight),
            duration_ms: None,
            request_bytes: None,
            response_bytes: None,
            source,
        }
    }

    fn of_record(at: Timestamp, record: &'a RequestRecord) -> Self {
        let has_ended = !record.is_start;
        Self {
            number: Some(record.number).filter(|number| *number > 0),
            at: record.started_at,
            method: &record.method,
            url: &record.url,
            in_flight: record.is_start.then_some(true),
            status: record.status,
            error: record.error.as_deref(),
            effect: record.effect,
            duration_ms: has_ended.then(|| at.rounded_millis_since(record.started_at)),
            request_bytes: Some(record.request_bytes),
            response_bytes: has_ended.then_some(record.response_bytes),
            source: Source::of_attempt(&record.source),
        }
    }

    fn mark_interrupted(&mut self) {
        self.in_flight = None;
        self.error = Some(INTERRUPTED);
        self.effect = self.effect.map(|_| EffectStatus::Unknown);
    }
}
