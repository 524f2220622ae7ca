//! The types that the API accepts and returns.

use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::Error;

/// A run of a workflow, as it was when the API returned it.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Run {
    pub id: String,
    pub workflow: String,
    pub status: String,
    pub state: String,
    pub workflow_id: Option<String>,
    output: Option<Box<RawValue>>,
    pub error: Option<Failure>,
    /// Why an open run is not moving, in words for a person.
    pub waiting_reason: Option<String>,
    pub waiting_for: Option<String>,
    pub waiting_on: Option<String>,
    pub next_run_id: Option<String>,
    pub started_at: String,
    pub finished_at: Option<String>,
}

impl Run {
    /// Returns the output of a run that has ended, or [`Error::RunFailed`] if the run has not completed.
    pub fn output<T: DeserializeOwned>(self) -> Result<T, Error> {
        if self.status != "completed" {
            return Err(Error::RunFailed(Box::new(self)));
        }
        Ok(serde_json::from_str(self.output.as_deref().map_or("null", RawValue::get))?)
    }
}

/// The error that a run ended with.
#[derive(Clone, Debug, Deserialize)]
pub struct Failure {
    pub code: String,
    pub name: String,
    pub message: String,
    pub stack: Option<String>,
}

/// A run's request for a person's decision, made with `step.approval`.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Approval {
    pub id: String,
    pub run_id: String,
    pub name: String,
    pub status: String,
    pub message: Option<String>,
    pub data: Option<Value>,
}

/// Identifies the run that a request is for.
#[derive(Clone, Copy, Debug)]
pub enum Target<'a> {
    /// The run with this id.
    Run(&'a str),
    /// The latest run with this workflow id.
    WorkflowId(&'a str),
}

impl<'a> From<&'a Run> for Target<'a> {
    fn from(run: &'a Run) -> Self {
        Self::Run(&run.id)
    }
}

impl<'a> Target<'a> {
    pub(crate) fn path(self, rest: &[&'a str]) -> Vec<&'a str> {
        match self {
            Self::Run(id) => [&["runs", id], rest].concat(),
            Self::WorkflowId(id) => [&["workflow-ids", id], rest].concat(),
        }
    }
}

#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct StartOptions {
    pub workflow_id: Option<String>,
    /// Starts that use the same key within 24 hours return the same run.
    pub idempotency_key: Option<String>,
    pub conflict_policy: Option<ConflictPolicy>,
    pub reuse_policy: Option<ReusePolicy>,
    pub memo: Option<Value>,
    /// A signal, as `{ "name": …, "body": … }`, for the open run with the workflow id or else for the new run.
    pub signal: Option<Value>,
    #[serde(serialize_with = "as_text")]
    pub delay: Option<Duration>,
    pub cron: Option<String>,
    pub timezone: Option<String>,
    pub retry: Option<RetryPolicy>,
    #[serde(serialize_with = "as_text")]
    pub execution_timeout: Option<Duration>,
    #[serde(serialize_with = "as_text")]
    pub run_timeout: Option<Duration>,
    pub priority: Option<i32>,
    /// Whether to start a test run, which runs the workflow's draft.
    pub test: bool,
}

/// What a start does when an open run has the same workflow id.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ConflictPolicy {
    Fail,
    UseExisting,
    TerminateExisting,
}

/// Whether a start may reuse a workflow id that only closed runs have.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ReusePolicy {
    AllowDuplicate,
    AllowDuplicateFailedOnly,
    RejectDuplicate,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RetryPolicy {
    #[serde(serialize_with = "as_text")]
    pub initial_interval: Option<Duration>,
    pub backoff_coefficient: Option<f64>,
    #[serde(serialize_with = "as_text")]
    pub maximum_interval: Option<Duration>,
    pub maximum_attempts: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Filter<'a> {
    pub workflow: Option<&'a str>,
    pub workflow_id: Option<&'a str>,
    pub status: Option<&'a str>,
    pub state: Option<&'a str>,
    pub query: Option<&'a str>,
    pub include_test: bool,
}

pub(crate) fn as_text<S: Serializer>(duration: &Option<Duration>, serializer: S) -> Result<S::Ok, S::Error> {
    duration.map(|duration| format!("{}ms", duration.as_millis())).serialize(serializer)
}
