//! Sends the spans of traced runs to an OTLP collector. Each run has a span, with a child span for each step attempt.

use std::time::Duration;

use reqwest::Url;
use serde_json::{Value, json};
use stepwell_model::{
    AttemptId, Failure, HistoryEvent, HistoryEventKind, Run, SpanId, StepEvent, StepResult, Timestamp, Trace, label,
};
use stepwell_store::Batch;
use tokio::sync::mpsc;

const SPANS_PER_REQUEST: usize = 512;
/// Spans beyond this number are dropped, so that a slow collector does not delay recording.
const SPANS_WAITING_MAX: usize = 16 * 1024;

pub(crate) struct Exporter(mpsc::Sender<Value>);

impl Exporter {
    pub fn start(endpoint: Url) -> anyhow::Result<Self> {
        let url = format!("{}/v1/traces", endpoint.as_str().trim_end_matches('/').trim_end_matches("/v1/traces"));
        let client = reqwest::Client::builder().timeout(Duration::from_secs(10)).build()?;
        let (sender, mut waiting) = mpsc::channel(SPANS_WAITING_MAX);
        tokio::spawn(async move {
            let mut spans = Vec::new();
            while waiting.recv_many(&mut spans, SPANS_PER_REQUEST).await > 0 {
                let resource = json!({ "attributes": attributes([("service.name", "stepwell".to_owned())]) });
                let scope = json!({ "scope": { "name": "stepwell" }, "spans": std::mem::take(&mut spans) });
                let body = json!({ "resourceSpans": [{ "resource": resource, "scopeSpans": [scope] }] });
                if let Err(error) =
                    client.post(&url).json(&body).send().await.and_then(reqwest::Response::error_for_status)
                {
                    tracing::warn!("dropped some spans: {:#}", anyhow::Error::new(error.without_url()));
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
            }
        });
        Ok(Self(sender))
    }

    pub fn export(&self, batch: &Batch) {
        for change in &batch.runs {
            let Some(trace) = change.run.trace.filter(|trace| trace.sampled) else { continue };
            for span in change.events.iter().filter_map(|event| span(trace, &change.run, event)) {
                self.0.try_send(span).ok();
            }
        }
    }
}

/// Returns the span that this history event ends, if it ends a run or a step attempt.
fn span(trace: Trace, run: &Run, event: &HistoryEvent) -> Option<Value> {
    let root = SpanId::of_run(run.id);
    let describe = |name: &str, id: SpanId, parent: SpanId, start_time: Timestamp, error: Option<&Failure>, detail| {
        let nanos = |time: Timestamp| format!("{}000", time.0);
        json!({
            "traceId": trace.id(),
            "spanId": id.to_string(),
            "parentSpanId": parent.to_string(),
            "name": name,
            "kind": 1,
            "startTimeUnixNano": nanos(start_time),
            "endTimeUnixNano": nanos(event.at),
            "attributes": attributes([("stepwell.run.id", run.id.to_string()), ("stepwell.workflow", run.workflow.to_string()), detail]),
            // Only the error code is sent, because a message may contain users' data.
            "status": error.map_or(json!({}), |error| json!({ "code": 2, "message": label(error.code) })),
        })
    };
    let (step, attempt, start_time, error) = match &event.kind {
        HistoryEventKind::Ended(_) => {
            let status = ("stepwell.run.status", label(run.status()));
            return Some(describe(&run.workflow, root, trace.parent, run.started_at, run.error(), status));
        }
        HistoryEventKind::Step { step, event: StepEvent::AttemptFailed { attempt, started_at, error, .. } } => {
            (step, attempt, started_at, Some(error))
        }
        HistoryEventKind::Step {
            step,
            event: StepEvent::Finished(StepResult { attempt, started_at, outcome, .. }),
        } => (step, attempt, started_at, outcome.as_ref().err()),
        _ => return None,
    };
    let id = SpanId::of_attempt(run.id, &AttemptId { step: step.clone(), attempt: *attempt });
    Some(describe(
        &step.name,
        id,
        root,
        *start_time,
        error.map(|error| &**error),
        ("stepwell.step.attempt", attempt.to_string()),
    ))
}

fn attributes<const N: usize>(pairs: [(&str, String); N]) -> Value {
    pairs.into_iter().map(|(key, value)| json!({ "key": key, "value": { "stringValue": value } })).collect()
}
