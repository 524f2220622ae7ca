//! A run's history: the events that happened to the run, in order.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Awaiter, Digest, Failure, InboxMessage, LookupResult, Memo, Name, NodeId, Pending, RunId, StartParameters,
    StateWrite, StepCommand, StepId, Timestamp, Update, Value,
};

/// One entry in a run's history.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HistoryEvent {
    pub at: Timestamp,
    pub kind: HistoryEventKind,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum HistoryEventKind {
    // The scheduler writes the following events.
    #[serde(rename = "Accepted")]
    Accepted(Box<Acceptance>),
    #[serde(rename = "Claimed")]
    Claimed(Holder),
    #[serde(rename = "Woken")]
    Woken,
    /// The claim's holder went silent, perhaps in the middle of steps.
    #[serde(rename = "HolderLost")]
    HolderLost,
    /// A message has reached the run's inbox. The code receives the message when the holder records a result for it.
    #[serde(rename = "Arrived")]
    MessageReceived(Box<InboxMessage>),
    /// The scheduler will answer a step. This entry replaces any earlier entry for the same step.
    #[serde(rename = "Registered")]
    Registered(Box<Pending>),
    #[serde(rename = "AwaitedBy")]
    AwaitedBy(Awaiter),
    #[serde(rename = "Paused")]
    Paused,
    #[serde(rename = "Resumed")]
    Resumed,
    /// The run is about to end, and the run with this id is its successor.
    #[serde(rename = "Followed")]
    SuccessorStarted(RunId),
    /// The run is about to end, and its unread signals will start the next run or become dead letters.
    #[serde(rename = "SignalsLeft")]
    SignalsLeftUnread,
    #[serde(rename = "Lined")]
    Queued(crate::AdmissionGate),
    /// The run has passed the last admission gate.
    #[serde(rename = "Admitted")]
    Admitted,
    /// In a test run, the steps with these names return this JSON text and do not execute.
    #[serde(rename = "Pinned")]
    Pinned(Memo),
    /// The JSON that a task's worker has sent with a heartbeat.
    #[serde(rename = "Progress", serialize_with = "crate::codec::pair")]
    Progress { step: StepId, json: bytes::Bytes },
    /// The run may have done more than its history shows, so its side effects wait until a user releases the run.
    #[serde(rename = "NeedsRelease")]
    NeedsRelease(crate::NeedsRelease),

    // The claim's holder reports the following events.
    #[serde(rename = "Step", serialize_with = "crate::codec::pair")]
    Step { step: StepId, event: StepEvent },
    #[serde(rename = "Log")]
    Log(LogLine),
    #[serde(rename = "Request")]
    Request(Box<RequestRecord>),
    #[serde(rename = "Update")]
    Update(Box<UpdateEvent>),
    /// The cancellation has reached the code. Any unfinished step among the first `calls` step calls will throw.
    #[serde(rename = "CancelSeen")]
    CancelSeen { calls: u32 },
    /// The code has called a step that has an undo, so the run can no longer simply be stopped.
    #[serde(rename = "Undoable")]
    Undoable,
    /// The code has finished. The undos among its first `calls` step calls run before the run gets this ending.
    #[serde(rename = "Unwinding")]
    Unwinding { ending: Ending, calls: u32 },
    /// A history event that was copied from an earlier run.
    #[serde(rename = "Kept")]
    Inherited(Box<HistoryEventKind>),
    /// The run has copied everything that it inherits.
    #[serde(rename = "Inherited")]
    InheritanceCompleted,
    /// The CPU time used under this claim. It is recorded only if the run has a limit on CPU time.
    #[serde(rename = "Computed")]
    CpuTimeUsed(std::time::Duration),
    /// The code has read the secret with this name, so later holders must mask that secret too.
    #[serde(rename = "SecretRead")]
    SecretRead(Name),
    #[serde(rename = "Suspended")]
    Suspended(Wait),
    /// The holder released its claim between steps.
    #[serde(rename = "HandedBack")]
    ClaimReleased,

    // Either the scheduler or the holder writes the following events.
    /// Sets fields of the memo. A null value removes its field.
    #[serde(rename = "Memo")]
    Memo(Memo),
    #[serde(rename = "Ended")]
    Ended(Ending),
}

/// Everything that a run starts from. This is the content of the first event in its history.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Acceptance {
    pub organization: Name,
    pub workflow: Name,
    pub version: Name,
    pub workflow_id: Option<String>,
    pub origin: Origin,
    pub origin_ref: Name,
    pub source: RunInput,
    pub trace: Option<crate::Trace>,
    /// The start parameters, or `None` if they are all defaults, as they are for most runs.
    pub parameters: Option<Box<StartParameters>>,
}

impl Acceptance {
    pub fn has_continued(&self) -> bool {
        self.parameters.as_ref().is_some_and(|parameters| parameters.has_continued)
    }
}

/// The values that a run's code starts with.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunInput {
    pub input: Value,
    /// What code sees as `run.trigger`.
    pub trigger: Option<Value>,
    /// The seed of the run's idempotency keys, and of its random numbers outside steps.
    pub seed: Digest,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Origin {
    Trigger,
    Api,
    Dashboard,
    Mcp,
    Schedule,
    Workflow,
    Agent,
    Rerun,
}

/// Identifies a claim on a run, and the executor that holds the claim.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holder {
    pub executor: NodeId,
    /// Distinguishes a repeat of a claim from another claim by the same executor.
    pub ticket: u64,
    /// The edition of the behaviour that the executor's sandbox shows to code. A run keeps the edition of its first
    /// claim, so that it replays the same way after an upgrade. Executors of 0.1.0 send no edition, which reads as 0.
    #[serde(default)]
    pub edition: u8,
}

impl Holder {
    /// The current edition. Raise it with each change to the sandbox that could make a replay take another path.
    pub const EDITION: u8 = 1;
}

/// A history event about one step.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum StepEvent {
    /// An attempt has started. This event is left out if the attempt ends before anything could have seen it running.
    #[serde(rename = "TryStarted")]
    AttemptStarted { attempt: u32 },
    /// The intent to have a side effect, which is committed before the request is sent. As an inherited event, it
    /// records a side effect of an earlier run.
    #[serde(rename = "EffectBegun")]
    EffectIntent(crate::SideEffect),
    /// A request was never sent, or got an error status. Only histories from earlier releases have this event.
    #[serde(rename = "EffectRefused")]
    EffectRefused { key: Option<Digest> },
    #[serde(rename = "TryFailed")]
    AttemptFailed { attempt: u32, started_at: Timestamp, error: Box<Failure>, retry_at: Timestamp, busy_micros: u64 },
    /// The step has issued its command, for the first time or again. `lookup_result` is for the scheduler, and is not
    /// stored.
    #[serde(rename = "Asked")]
    CommandIssued { command: Box<StepCommand>, lookup_result: Option<Box<LookupResult>> },
    /// The next attempt is under a rate limit, and needs a rate-limit slot from the scheduler.
    #[serde(rename = "TurnAsked")]
    RateSlotRequested { key: Digest, spacing: std::time::Duration },
    #[serde(rename = "Finished")]
    Finished(StepResult),
    /// The step's task must be cancelled, while the run continues.
    #[serde(rename = "Withdrawn")]
    Withdrawn,
    /// An earlier run undid the step, whose requests had carried keys with these hashes. This occurs only as an
    /// inherited event.
    #[serde(rename = "Undone")]
    Undone { keys: Vec<Digest> },
}

/// The result of a step. The code receives results in the order in which the history has them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StepResult {
    pub kind: StepKind,
    pub attempt: u32,
    pub started_at: Timestamp,
    pub outcome: Outcome,
    /// The time during which any attempt was running and that no earlier history event has counted. Steps that run
    /// concurrently therefore count once.
    pub busy_micros: u64,
    /// The step's writes to `state`. The scheduler removes them from the history event, and journals them in the same
    /// commit.
    pub writes: Vec<StateWrite>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum StepKind {
    Run,
    Undo,
    Sleep,
    WaitForSignal,
    WaitForEvent,
    Approval,
    Call,
    Start,
    Emit,
    Signal,
    Respond,
    Task,
}

/// How a step or an update ended. `Ok(None)` is JavaScript's `undefined`, or a wait that timed out.
pub type Outcome = Result<Option<Value>, Box<Failure>>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum UpdateEvent {
    /// The update was accepted. Its handler starts at this point in the order of results.
    #[serde(rename = "Accepted")]
    Accepted(Update),
    #[serde(rename = "Rejected", serialize_with = "crate::codec::pair")]
    Rejected { id: Digest, error: Box<Failure> },
    #[serde(rename = "Finished", serialize_with = "crate::codec::pair")]
    Finished { id: Digest, outcome: Outcome },
}

/// Identifies one attempt at a step.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AttemptId {
    pub step: StepId,
    pub attempt: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LogLine {
    /// The attempt that logged the line, or `None` for code outside steps.
    pub source: Option<AttemptId>,
    pub level: Level,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Level {
    Debug,
    Info,
    Warn,
    Error,
}

/// The record of an HTTP request that a step has sent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RequestRecord {
    pub source: AttemptId,
    pub method: Name,
    pub url: String,
    pub started_at: Timestamp,
    pub status: Option<u16>,
    pub error: Option<String>,
    pub request_bytes: u64,
    pub response_bytes: u64,
    /// The request's number in its run, from 1, which links the records of one request. Earlier releases left it 0.
    #[serde(default)]
    pub number: u32,
    /// The outcome of the request's side effect, if the request has a side effect.
    #[serde(default)]
    pub effect: Option<crate::EffectStatus>,
    /// Whether this record only says that a request without a side effect is about to be sent. Another record describes
    /// how the request ended.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_start: bool,
}

/// What a suspended run waits for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Wait {
    pub on: WaitingOn,
    /// The name of the step that `on` refers to.
    pub step: Name,
    /// When the earliest of the holder's own timers fires.
    pub until: Option<Timestamp>,
    /// The number of inbox messages that the holder knew of. If the inbox has more, the run wakes at once.
    pub seen: u32,
    /// Whether a signal should wake the run.
    pub signals: bool,
    /// The executor that is asked first to resume the run, because it may have the run in its cache.
    pub cached_by: Option<NodeId>,
    /// Whether `signals` is set only because the code has an update handler, while no step waits for a signal.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub only_updates: bool,
}

/// What a run waits for. A run that waits for several things shows the one that comes first in this list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum WaitingOn {
    Release,
    Run,
    Task,
    Person,
    Signal,
    Event,
    Timer,
    Retry,
}

/// How a run ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Ending {
    #[serde(rename = "Completed")]
    Completed(Option<Value>),
    /// The run continued as new. The value is the next run's input.
    #[serde(rename = "ContinuedAsNew")]
    ContinuedAsNew(Value),
    #[serde(rename = "Failed")]
    Failed(Box<Failure>),
    #[serde(rename = "TimedOut")]
    TimedOut(Box<Failure>),
    #[serde(rename = "Cancelled")]
    Cancelled(Box<Failure>),
    #[serde(rename = "Terminated")]
    Terminated(Box<Failure>),
}

impl Ending {
    pub fn error(&self) -> Option<&Failure> {
        match self {
            Self::Completed(_) | Self::ContinuedAsNew(_) => None,
            Self::Failed(error) | Self::TimedOut(error) | Self::Cancelled(error) | Self::Terminated(error) => {
                Some(error)
            }
        }
    }
}

impl HistoryEventKind {
    /// Returns whether a claim's holder may report this event.
    pub fn is_reportable(&self) -> bool {
        !matches!(
            self,
            Self::Accepted(_)
                | Self::Claimed(_)
                | Self::Woken
                | Self::HolderLost
                | Self::MessageReceived(_)
                | Self::Registered(_)
                | Self::AwaitedBy(_)
                | Self::Paused
                | Self::Resumed
                | Self::SuccessorStarted(_)
                | Self::SignalsLeftUnread
                | Self::Queued(_)
                | Self::Admitted
                | Self::Pinned(_)
                | Self::Progress { .. }
                | Self::NeedsRelease(_)
        )
    }

    /// Returns whether reporting this event ends the holder's claim.
    pub fn ends_claim(&self) -> bool {
        matches!(self, Self::Suspended(_) | Self::ClaimReleased | Self::Ended(_))
    }

    /// Returns the original event if this event is inherited, and otherwise the event itself.
    pub fn original(&self) -> &Self {
        if let Self::Inherited(kind) = self { kind } else { self }
    }
}
