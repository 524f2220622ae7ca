//! A run's outbound requests, each listed from the moment at which it may have left.

use schemars::JsonSchema;
use serde::Serialize;
use stepwell_ambient::HashMap;
use stepwell_model::{EffectStatus, Fact, FactKind, RequestRecord, SideEffect, StepFact, StepId, Timestamp};

use crate::facts::Source;

const CUT_OFF: &str = "no answer was recorded before its executor stopped or its run ended";

#[serde_with::skip_serializing_none]
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "OutboundRequest")]
pub struct RequestView<'a> {
    /// Counts the run's requests from 1. A request that was in flight comes again on a later page, with its end.
    number: Option<u32>,
    at: Timestamp,
    method: &'a str,
    url: &'a str,
    /// No answer has come yet.
    in_flight: Option<bool>,
    status: Option<u16>,
    error: Option<&'a str>,
    /// What came of it, if it changes something.
    effect: Option<EffectStatus>,
    duration_ms: Option<u64>,
    request_bytes: Option<u64>,
    response_bytes: Option<u64>,
    #[serde(flatten)]
    source: Source<'a>,
}

/// In the order in which they began.
pub fn requests(history: &[Fact]) -> Vec<RequestView<'_>> {
    let mut requests = Vec::<RequestView>::new();
    let (mut in_flight, mut attempts) = (HashMap::<u32, usize>::default(), HashMap::<&StepId, u32>::default());
    for Fact { at, kind } in history {
        let (number, view) = match kind {
            FactKind::Step(step, StepFact::TryStarted { attempt }) => {
                attempts.insert(step, *attempt);
                continue;
            }
            // Earlier releases did not number a change, so there only the record of its end is shown.
            FactKind::Step(step, StepFact::EffectBegun(effect)) if effect.number > 0 => {
                (effect.number, RequestView::of_change(*at, Source::of(step, attempts.get(step).copied()), effect))
            }
            FactKind::Request(record) => (record.number, RequestView::of_record(*at, record)),
            FactKind::HolderLost | FactKind::Ended(_) => {
                in_flight.drain().for_each(|(_, index)| requests[index].cut_off());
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
    fn of_change(at: Timestamp, source: Source<'a>, effect: &'a SideEffect) -> Self {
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
            source: Source::of_try(&record.source),
        }
    }

    fn cut_off(&mut self) {
        self.in_flight = None;
        self.error = Some(CUT_OFF);
        self.effect = self.effect.map(|_| EffectStatus::Unknown);
    }
}
