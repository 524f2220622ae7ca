//! Tasks: steps that a worker outside the sandbox carries out.

use std::time::Duration;

use bytes::Bytes;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Code, Digest, FactId, Failure, Name, Refusal, Retry, Run, StepId, TEST_PREFIX, Timestamp, Trace, Value, for_tests,
};

pub const PROGRESS_BYTES_MAX: usize = 16 * 1024;
const HEARTBEAT: Duration = Duration::from_secs(30);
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

    /// The name under which the scheduler keeps the queue. No queue of a user can have the prefix of test queues.
    pub fn queue_key(self, queue: &Name) -> Name {
        match self {
            Self::Production => queue.clone(),
            Self::Test => for_tests(queue).into(),
        }
    }

    /// The reverse of [`Self::queue_key`].
    pub fn split_queue_key(key: &Name) -> (Self, Name) {
        match key.strip_prefix(TEST_PREFIX) {
            Some(queue) => (Self::Test, queue.into()),
            None => (Self::Production, key.clone()),
        }
    }
}

/// What a worker is given for one try.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TaskOrder {
    pub queue: Name,
    pub input: Value,
    /// How long its worker may be silent.
    pub heartbeat: Duration,
    /// From when a worker takes it.
    pub timeout: Duration,
    pub attempt: u32,
    pub idempotency_key: String,
    /// The JSON that an earlier try last reported.
    pub progress: Option<Bytes>,
    /// The step declares that it is safe to repeat.
    #[serde(default)]
    pub idempotent: bool,
}

impl TaskOrder {
    /// The context fills in what belongs to a try.
    pub fn new(queue: &str, input: Option<Bytes>, heartbeat: Option<Duration>) -> Result<Self, String> {
        crate::check_queue_name(queue)?;
        if heartbeat.is_some_and(|time| time < HEARTBEAT_MIN) {
            return Err("a task's heartbeat must be at least 1s".to_owned());
        }
        let (timeout, attempt, idempotency_key, progress, idempotent) = Default::default();
        let (input, heartbeat) = (input.map_or_else(Value::null, Value::Inline), heartbeat.unwrap_or(HEARTBEAT));
        Ok(Self { queue: queue.into(), input, heartbeat, timeout, attempt, idempotency_key, progress, idempotent })
    }
}

/// What the scheduler keeps of a try. Its order stays in the history, so a long queue takes little memory.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OpenTask {
    pub queue: Name,
    /// Of the order.
    pub place: u32,
    pub since: Timestamp,
    pub input_bytes: u64,
    pub heartbeat: Duration,
    pub timeout: Duration,
    pub lease: Option<Lease>,
    #[serde(default)]
    pub idempotent: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lease {
    /// Where the history first has it.
    pub place: u32,
    pub since: Timestamp,
    pub poll: Digest,
    pub worker: Name,
    pub cancelled: bool,
}

/// A repeat of a poll gets the tasks that the poll has, and no others. So none is lost with an answer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TakeTasks {
    pub organization: Name,
    /// From [`Environment::queue_key`].
    pub queue: Name,
    pub worker: Name,
    pub poll: Digest,
    /// With none, the poll is over.
    pub count: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TakenTasks {
    pub tasks: Vec<TakenTask>,
    /// The queue has more.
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
    /// Or its place, if only the store has it.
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
    /// With the JSON of its progress.
    #[serde(rename = "Heartbeat")]
    Heartbeat(Option<Bytes>),
    #[serde(rename = "Completed")]
    Completed(Value),
    #[serde(rename = "Failed")]
    Failed(Box<Failure>, Retry),
    /// The worker has not begun it, and never will.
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
    /// Whether a worker has polled it or reported within 10 seconds, or holds one of its tasks.
    pub has_worker: bool,
    #[serde(default)]
    pub environment: Environment,
}

/// Of the task that a run waits for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "AwaitedTask")]
pub struct TaskStand {
    pub queue: Name,
    pub queue_has_worker: bool,
    /// The one that has taken it.
    pub worker: Option<Name>,
}

impl Refusal {
    pub fn lease_expired(id: impl std::fmt::Display) -> Self {
        let why = "its try has ended or timed out, its worker was silent for too long, or its run has ended";
        Self::new(Code::LeaseExpired, format!("the task {id} is not held any more: {why}"))
    }
}

impl crate::Run {
    /// Whether this task of the run stays out of its queue until a person releases the run.
    pub fn holds_back(&self, task: &OpenTask) -> bool {
        self.needs_release() && task.lease.is_none() && !task.idempotent
    }
}
