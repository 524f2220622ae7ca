//! Tasks: steps that a worker outside the sandbox carries out.

use std::time::Duration;

use bytes::Bytes;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Code, Digest, Name, Refusal, Run, TEST_PREFIX, Timestamp, Value, for_tests};

pub const PROGRESS_BYTES_MAX: usize = 16 * 1024;
const HEARTBEAT_DEFAULT: Duration = Duration::from_secs(30);
const HEARTBEAT_MIN: Duration = Duration::from_secs(1);

/// Which runs' tasks a worker takes. Each queue exists once in each environment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum TaskEnvironment {
    #[default]
    Production,
    Test,
}

impl TaskEnvironment {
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
pub struct TaskSpec {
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

impl TaskSpec {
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
    pub index: u32,
    pub since: Timestamp,
    pub input_bytes: u64,
    pub heartbeat: Duration,
    pub timeout: Duration,
    pub lease: Option<TaskLease>,
    #[serde(default)]
    pub idempotent: bool,
}

/// A worker's lease on a task.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TaskLease {
    /// The index of the history event that first recorded the lease.
    pub index: u32,
    pub since: Timestamp,
    pub poll: Digest,
    pub worker: Name,
    pub cancelled: bool,
}

/// The state of the task that a run waits for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "AwaitedTask")]
pub struct TaskState {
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
