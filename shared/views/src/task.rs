//! A task as its worker receives it.

use bytes::Bytes;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::value::RawValue;
use stepwell_model::messages::TakenTask;
use stepwell_model::{AttemptId, Refusal, RunId, SpanId, TaskSpec, Timestamp};

use crate::raw;

/// A task's spec together with its fetched input.
pub struct FetchedTask {
    pub spec: Box<TaskSpec>,
    pub input: Bytes,
}

/// A task that a worker has leased for one attempt.
#[serde_with::skip_serializing_none]
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Task")]
pub struct TaskView<'a> {
    /// The id of this attempt's lease.
    id: String,
    name: &'a str,
    queue: &'a str,
    input: &'a RawValue,
    attempt: u32,
    /// A key that is the same for every attempt of the task.
    idempotency_key: &'a str,
    /// The last progress that an earlier attempt reported.
    progress: Option<&'a RawValue>,
    /// The longest time that the worker may go without sending a heartbeat.
    heartbeat_ms: u64,
    deadline: Timestamp,
    run_id: RunId,
    workflow: &'a str,
    workflow_id: Option<&'a str>,
    environment: &'static str,
    traceparent: Option<String>,
}

impl<'a> TaskView<'a> {
    pub fn of(task: &'a TakenTask, FetchedTask { spec, input }: &'a FetchedTask) -> Result<Self, Refusal> {
        Ok(Self {
            id: task.id.to_string(),
            name: &task.step.name,
            queue: &spec.queue,
            input: raw(input)?,
            attempt: spec.attempt,
            idempotency_key: &spec.idempotency_key,
            progress: spec.progress.as_deref().map(raw).transpose()?,
            heartbeat_ms: spec.heartbeat.as_millis().try_into().unwrap_or(u64::MAX),
            deadline: task.deadline,
            run_id: task.id.run,
            workflow: &task.workflow,
            workflow_id: task.workflow_id.as_deref(),
            environment: if task.test { "test" } else { "production" },
            traceparent: task.trace.map(|trace| {
                trace.header(SpanId::of_attempt(
                    task.id.run,
                    &AttemptId { step: task.step.clone(), attempt: spec.attempt },
                ))
            }),
        })
    }
}
