//! A task, as its worker gets it.

use bytes::Bytes;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::value::RawValue;
use stepwell_model::task::{TakenTask, TaskOrder};
use stepwell_model::{Refusal, RunId, SpanId, Timestamp, TryId};

use crate::raw;

/// A task's order, with its input fetched.
pub struct Given {
    pub order: Box<TaskOrder>,
    pub input: Bytes,
}

#[serde_with::skip_serializing_none]
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Task")]
pub struct TaskView<'a> {
    /// Of this try's lease.
    id: String,
    name: &'a str,
    queue: &'a str,
    input: &'a RawValue,
    attempt: u32,
    /// The same on every try.
    idempotency_key: &'a str,
    /// What an earlier try last reported.
    progress: Option<&'a RawValue>,
    /// How long its worker may be silent.
    heartbeat_ms: u64,
    deadline: Timestamp,
    run_id: RunId,
    workflow: &'a str,
    workflow_id: Option<&'a str>,
    environment: &'static str,
    traceparent: Option<String>,
}

impl<'a> TaskView<'a> {
    pub fn of(task: &'a TakenTask, Given { order, input }: &'a Given) -> Result<Self, Refusal> {
        Ok(Self {
            id: task.id.to_string(),
            name: &task.step.name,
            queue: &order.queue,
            input: raw(input)?,
            attempt: order.attempt,
            idempotency_key: &order.idempotency_key,
            progress: order.progress.as_deref().map(raw).transpose()?,
            heartbeat_ms: order.heartbeat.as_millis().try_into().unwrap_or(u64::MAX),
            deadline: task.deadline,
            run_id: task.id.run,
            workflow: &task.workflow,
            workflow_id: task.workflow_id.as_deref(),
            environment: if task.test { "test" } else { "production" },
            traceparent: task.trace.map(|trace| {
                trace.header(SpanId::of_try(task.id.run, &TryId { step: task.step.clone(), attempt: order.attempt }))
            }),
        })
    }
}
