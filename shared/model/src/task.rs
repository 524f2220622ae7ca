//! Tasks: steps that a worker outside the sandbox carries out.

use std::time::Duration;

use bytes::Bytes;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Code, Digest, FactId, Failure, Name, Refusal, Retry, Run, StepId, TEST_PREFIX, Timestamp, Trace, Value, for_tests,
};

pub const PROGRESS_BYTES_MAX: usize = 16 * 1024;
const HEARTBEAT_DEFAULT: Duration = Duration::from_secs(30);
const HEARTBEAT_MIN: Duration = Duration::from_secs(1);

/// Which runs' tasks a worker takes. Each queue exists once in each environment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Environment {
    #[default]
    Production,
    Test,
}

impl Environment {
    pub fn of(run: &Run) -> Self {
        if run.is_test() { Self::Test } else { Self::Production }
    }

    /// Returns the name under which the scheduler holds the queue. A user's queue name cannot have the prefix of test
    /// queues.
    pub fn queue_key(self, queue: &Name) -> Name {
        match self {
            Self::Production => queue.clone(),
            Self::Test => for_tests(queue).into(),
        }
    }

    /// Reverses [`Self::queue_key`].
    pub fn split_queue_key(key: &Name) -> (Self, Name) {
        match key.strip_prefix(TEST_PREFIX) {
            Some(queue) => (Self::Test, queue.into()),
            None => (Self::Production, key.clone()),
        }
    }
}

/// What a worker receives for one attempt at a task.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TaskOrder {
    pub queue: Name,
    pub input: Value,
    /// How long the worker may be silent.
    pub heartbeat: Duration,
    /// How long the attempt may take, counted from when a worker takes the task.
    pub timeout: Duration,
    pub attempt: u32,
    pub idempotency_key: String,
    /// The JSON that an earlier attempt last reported.
    pub progress: Option<Bytes>,
    /// Whether the step declares that it is safe to repeat.
    #[serde(default)]
    pub idempotent: bool,
}

impl TaskOrder {
    /// Creates the spec of a task. The run context later fills in the fields that belong to an attempt.
    pub fn new(queue: &str, input: Option<Bytes>, heartbeat: Option<Duration>) -> Result<Self, String> {
        crate::check_queue_name(queue)?;
        if heartbeat.is_some_and(|time| time < HEARTBEAT_MIN) {
            return Err("a task's heartbeat must be at least 1s".to_owned());
        }
        Ok(Self {
            queue: queue.into(),
            input: input.map_or_else(Value::null, Value::Inline),
            heartbeat: heartbeat.unwrap_or(HEARTBEAT_DEFAULT),
            timeout: Duration::ZERO,
            attempt: 0,
            idempotency_key: String::new(),
            progress: None,
            idempotent: false,
        })
    }
}

/// What the scheduler holds about an attempt at a task. The task's spec stays in the history, so a long queue takes
/// little memory.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OpenTask {
    pub queue: Name,
    /// The index of the task's spec in the history.
    pub place: u32,
    pub since: Timestamp,
    pub input_bytes: u64,
    pub heartbeat: Duration,
    pub timeout: Duration,
    pub lease: Option<Lease>,
    #[serde(default)]
    pub idempotent: bool,
}

/// A worker's lease on a task.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lease {
    /// The index of the history event that first recorded the lease.
    pub place: u32,
    pub since: Timestamp,
    pub poll: Digest,
    pub worker: Name,
    pub cancelled: bool,
}

/// Polls a task queue for a worker. A repeat of a poll gets the tasks that the poll already has and no others, so a
/// lost reply loses no task.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TakeTasks {
    pub organization: Name,
    /// The queue's key, from [`Environment::queue_key`].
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
    pub id: FactId,
    pub step: StepId,
    pub workflow: Name,
    pub workflow_id: Option<String>,
    pub test: bool,
    pub trace: Option<Trace>,
    pub deadline: Timestamp,
    /// The task's spec, or the spec's index in the history if only the store has the spec.
    pub order: Result<Box<TaskOrder>, u32>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReportTask {
    pub organization: Name,
    pub id: FactId,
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
    Failed(Box<Failure>, Retry),
    /// The worker has not started the task, and never will.
    #[serde(rename = "Released")]
    Released,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetQueues(pub Name);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Queue")]
pub struct QueueStand {
    pub name: Name,
    pub waiting: usize,
    pub running: usize,
    pub oldest_waiting_since: Option<Timestamp>,
    /// Whether a worker has polled the queue or reported within the last 10 seconds, or holds one of the queue's tasks.
    pub has_worker: bool,
    #[serde(default)]
    pub environment: Environment,
}

/// The state of the task that a run waits for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "AwaitedTask")]
pub struct TaskStand {
    pub queue: Name,
    pub queue_has_worker: bool,
    /// The worker that has taken the task.
    pub worker: Option<Name>,
}

impl Refusal {
    pub fn lease_expired(id: impl std::fmt::Display) -> Self {
        let why = "its try has ended or timed out, its worker was silent for too long, or its run has ended";
        Self::new(Code::LeaseExpired, format!("the task {id} is not held any more: {why}"))
    }
}

impl crate::Run {
    /// Returns whether this task of the run stays out of its queue until a user releases the run.
    pub fn holds_back(&self, task: &OpenTask) -> bool {
        self.needs_release() && task.lease.is_none() && !task.idempotent
    }
}
