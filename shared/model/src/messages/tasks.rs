//! Commands with which workers take tasks and report on them.

use bytes::Bytes;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Digest, Failure, HistoryEventId, Name, Retry, StepId, TaskEnvironment, TaskSpec, Timestamp, Trace, Value};

/// Polls a task queue for a worker. A repeat of a poll gets the tasks that the poll already has and no others, so a
/// lost reply loses no task.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TakeTasks {
    pub organization: Name,
    /// The queue's key, from [`TaskEnvironment::queue_key`].
    pub queue: Name,
    pub worker: Name,
    pub poll: Digest,
    /// The largest number of tasks to take. A count of 0 ends the poll.
    pub count: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TakenTasks {
    pub tasks: Vec<TakenTask>,
    /// Whether the queue has more tasks.
    pub more: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TakenTask {
    pub id: HistoryEventId,
    pub step: StepId,
    pub workflow: Name,
    pub workflow_id: Option<String>,
    pub test: bool,
    pub trace: Option<Trace>,
    pub deadline: Timestamp,
    /// The task's spec, or the spec's index in the history if only the store has the spec.
    pub spec: Result<Box<TaskSpec>, u32>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReportTask {
    pub organization: Name,
    pub id: HistoryEventId,
    pub report: TaskReport,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum TaskReport {
    /// The worker is still working. The value is the JSON text of its progress.
    #[serde(rename = "Heartbeat")]
    Heartbeat(Option<Bytes>),
    #[serde(rename = "Completed")]
    Completed(Value),
    #[serde(rename = "Failed")]
    Failed { error: Box<Failure>, retry: Retry },
    /// The worker has not started the task, and never will.
    #[serde(rename = "Released")]
    Released,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetQueues(pub Name);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Queue")]
pub struct QueueStats {
    pub name: Name,
    pub waiting: usize,
    pub running: usize,
    pub oldest_waiting_since: Option<Timestamp>,
    /// Whether a worker has polled the queue or reported within the last 10 seconds, or holds one of the queue's tasks.
    pub has_worker: bool,
    #[serde(default)]
    pub environment: TaskEnvironment,
}
