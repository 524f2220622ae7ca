//! A run.

use serde::Serialize;
use serde_json::value::RawValue;
use stepwell_model::{Origin, Phase, Run, RunId, Status, StatusGroup, Timestamp, WaitingFor, WaitingOn};

use super::ErrorView;

#[serde_with::skip_serializing_none]
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct RunView<'a> {
    pub id: RunId,
    pub workflow: &'a str,
    pub version: &'a str,
    pub status: Status,
    pub state: StatusGroup,
    pub output: Option<&'a RawValue>,
    pub error: Option<ErrorView<'a>>,
    pub workflow_id: Option<&'a str>,
    /// In the answer to a start: whether it began this run.
    pub created: Option<bool>,
    pub origin: Origin,
    pub origin_ref: &'a str,
    pub waiting_for: Option<WaitingFor>,
    pub waiting_on: Option<WaitingOn>,
    pub sleeping_until: Option<Timestamp>,
    pub restarts: u32,
    pub started_at: Timestamp,
    pub first_started_at: Option<Timestamp>,
    pub claimed_at: Option<Timestamp>,
    pub finished_at: Option<Timestamp>,
    pub duration_ms: Option<u64>,
}

impl<'a> RunView<'a> {
    /// Without the output, which may have to be fetched.
    pub fn of(run: &'a Run) -> Self {
        let wait = if let Phase::Waiting(wait) = run.phase { Some(wait) } else { None };
        let finished_at = if let Phase::Ended { at, .. } = run.phase { Some(at) } else { None };
        Self {
            id: run.id,
            workflow: &run.workflow,
            version: &run.version,
            status: run.status(),
            state: run.status().group(),
            output: None,
            error: run.error().map(ErrorView::from),
            workflow_id: run.workflow_id.as_deref(),
            created: None,
            origin: run.origin,
            origin_ref: &run.origin_ref,
            waiting_for: run.waiting_for,
            waiting_on: wait.map(|wait| wait.on),
            sleeping_until: wait.and_then(|wait| wait.until),
            restarts: run.restarts,
            started_at: run.started_at,
            first_started_at: run.first_started_at,
            claimed_at: run.claimed_at,
            finished_at,
            duration_ms: finished_at.map(|at| at.rounded_millis_since(run.first_started_at.unwrap_or(at))),
        }
    }
}
