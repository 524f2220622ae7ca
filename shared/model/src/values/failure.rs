//! Why a step or a run failed, and why a request was refused.

use std::fmt::Display;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Causes, RunId, shorten};

/// An error code. `docs/errors.md` explains each code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Code {
    // These codes are for failures of steps and runs.
    StepFailed,
    StepTimeout,
    WorkflowFailed,
    FatalError,
    OutcomeUnknown,
    InvalidValue,
    ValueTooLarge,
    Nondeterminism,
    NeverSettles,
    TaskTimeout,
    CpuLimit,
    MemoryLimit,
    HistoryLimit,
    WorkerStopped,
    ProgressUnknown,
    TimedOut,
    Cancelled,
    Terminated,
    ChildFailed,
    Deadlock,
    PlanLimit,
    ExpressionFailed,
    // These codes are for refusals of requests and trigger messages.
    InvalidJson,
    InvalidRequest,
    InvalidWorkflow,
    InvalidInput,
    InvalidSignature,
    WorkflowOff,
    WorkflowLive,
    LeaseExpired,
    VersionNotFound,
    DeadLetterNotFound,
    Unauthenticated,
    CredentialUnconfirmed,
    Forbidden,
    KeyNotFound,
    LastAdminKey,
    OrganizationNotFound,
    OrganizationExists,
    SecretNotFound,
    NotFound,
    MethodNotAllowed,
    WorkflowNotFound,
    RunNotFound,
    NoWorkflowTriggered,
    WorkflowIdInUse,
    WorkflowIdReused,
    RunClosed,
    AlreadyReset,
    WouldRepeatChange,
    NothingToRelease,
    StepNotFound,
    ApprovalNotFound,
    ApprovalDecided,
    BatchNotFound,
    BatchEnded,
    ScheduleNotFound,
    QueryNotFound,
    QueryFailed,
    UpdateRejected,
    UpdateFailed,
    ConcurrentChange,
    IdempotencyKeyReused,
    PayloadExpired,
    PayloadTooLarge,
    ConcurrencyLimit,
    RunsWaitingLimit,
    SignalLimit,
    SignalUnread,
    Overloaded,
    Unavailable,
}

impl Code {
    /// Returns whether the same request would be accepted once there is capacity.
    pub fn is_capacity_error(self) -> bool {
        matches!(self, Self::Overloaded | Self::RunsWaitingLimit)
    }

    /// Returns whether a failure with this code may have left a side effect that is not recorded.
    pub fn may_leave_unrecorded_effect(self) -> bool {
        matches!(self, Self::OutcomeUnknown | Self::ProgressUnknown | Self::WorkerStopped)
    }
}

/// The error with which a step or a run failed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub code: Code,
    /// The error's class, as code sees it.
    pub name: String,
    pub message: String,
    pub stack: Option<String>,
    /// The error's own properties, such as an HTTP client's `status`, as a JSON object.
    pub properties: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub causes: Option<Box<Causes>>,
}

impl Failure {
    const TEXT_BYTES_MAX: usize = 8 * 1024;

    pub fn new(code: Code, name: &str, message: impl Into<String>) -> Self {
        let name = shorten(name.to_owned(), 256);
        let message = shorten(message.into(), Self::TEXT_BYTES_MAX);
        Self { code, name, message, stack: None, properties: None, causes: None }
    }

    pub fn with_details(self, stack: Option<String>, properties: Option<String>) -> Self {
        Self {
            stack: stack.map(|stack| shorten(stack, Self::TEXT_BYTES_MAX)),
            properties: properties.filter(|json| json.len() <= Self::TEXT_BYTES_MAX),
            ..self
        }
    }

    /// Builds the failure for a limit that was reached, so that all limits have the same wording.
    pub fn limit(code: Code, limit: &str, value: impl Display, what: impl Display) -> Self {
        Self::new(code, "LimitError", format!("limit {limit}={value} was reached: {what}"))
    }

    pub(crate) fn weight(&self) -> usize {
        let details = [&self.stack, &self.properties].into_iter().flatten().map(String::len).sum::<usize>();
        self.name.len() + self.message.len() + details + self.causes.as_ref().map_or(0, |causes| causes.weight())
    }
}

/// How an error asks for its step to be retried.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Retry {
    #[serde(rename = "AsUsual")]
    AsUsual,
    #[serde(rename = "At")]
    At(crate::Timestamp),
    #[serde(rename = "Never")]
    Never,
    /// The step is not retried, and the run fails too.
    #[serde(rename = "Fatal")]
    Fatal,
}

/// The reason why a request was refused. A refused request changes nothing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub code: Code,
    pub message: String,
    /// The run that caused the refusal.
    pub run: Option<RunId>,
}

impl Refusal {
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: shorten(message.into(), Failure::TEXT_BYTES_MAX), run: None }
    }

    pub fn about(self, run: RunId) -> Self {
        Self { run: Some(run), ..self }
    }

    pub fn closed(run: RunId) -> Self {
        Self::new(Code::RunClosed, format!("run {run} has ended")).about(run)
    }

    pub fn no_such_run(target: &crate::Target) -> Self {
        Self::new(Code::RunNotFound, format!("there is no run with {target}"))
    }

    pub fn no_such_version(workflow: &str, version: &str) -> Self {
        let message = format!("{workflow:?} has no version {version:?}; `stepwell workflows versions` lists them");
        Self::new(Code::VersionNotFound, message)
    }

    pub fn concurrent_change(what: impl Display) -> Self {
        Self::new(Code::ConcurrentChange, format!("{what} was changed at the same moment; try again"))
    }

    pub fn no_such_workflow(name: &str) -> Self {
        Self::new(Code::WorkflowNotFound, format!("there is no workflow named {name:?}; deploy it first"))
    }
}
