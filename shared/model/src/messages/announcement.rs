//! The message that announces the end of a run to subscribers.

use bytes::Bytes;
use serde::Serialize;
use serde_json::value::RawValue;

use crate::{Code, Run, RunId, Status, Timestamp, Value};

#[serde_with::skip_serializing_none]
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Announcement<'a> {
    id: RunId,
    workflow: &'a str,
    version: &'a str,
    workflow_id: Option<&'a str>,
    status: Status,
    finished_at: Timestamp,
    next_run_id: Option<RunId>,
    /// The run's output, which is left out if it travels by reference.
    output: Option<&'a RawValue>,
    error: Option<AnnouncedError<'a>>,
}

#[derive(Serialize)]
struct AnnouncedError<'a> {
    code: Code,
    name: &'a str,
    message: &'a str,
}

impl Run {
    /// Returns the announcement as JSON text, or `None` if the run is still open or is a test run.
    pub fn announcement(&self) -> Option<Bytes> {
        if self.is_test() {
            return None;
        }
        let finished_at = self.ended_at()?;
        let output =
            if let Some(Value::Inline(json)) = self.output() { serde_json::from_slice(json).ok() } else { None };
        let announcement = Announcement {
            id: self.id,
            workflow: &self.workflow,
            version: &self.version,
            workflow_id: self.workflow_id.as_deref(),
            status: self.status(),
            finished_at,
            next_run_id: self.state().next_run,
            output,
            error: self.error().map(|error| AnnouncedError {
                code: error.code,
                name: &error.name,
                message: &error.message,
            }),
        };
        Some(serde_json::to_vec(&announcement).expect("it is plain data").into())
    }
}
