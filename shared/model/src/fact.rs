//! A run's history: the facts about it, in order.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::action::Evidence;
use crate::{
    Arrival, Ask, Awaiter, Digest, Failure, Memo, Name, NodeId, Pending, RunId, StateWrite, StepId, Terms, Timestamp,
    Update, Value,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fact {
    pub at: Timestamp,
    pub kind: FactKind,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum FactKind {
    // Written by the scheduler.
    #[serde(rename = "Accepted")]
    Accepted(Box<Acceptance>),
    #[serde(rename = "Claimed")]
    Claimed(Holder),
    #[serde(rename = "Woken")]
    Woken,
    /// The holder went silent, perhaps in the middle of steps.
    #[serde(rename = "HolderLost")]
    HolderLost,
    /// It is in the run's inbox. The code gets it when the holder records that.
    #[serde(rename = "Arrived")]
    Arrived(Box<Arrival>),
    /// The scheduler will answer a step. It takes the place of an earlier entry for that step.
    #[serde(rename = "Registered")]
    Registered(Box<Pending>),
    #[serde(rename = "AwaitedBy")]
    AwaitedBy(Awaiter),
    #[serde(rename = "Paused")]
    Paused,
    #[serde(rename = "Resumed")]
    Resumed,
    /// The run is about to end, and this one takes its place.
    #[serde(rename = "Followed")]
    Followed(RunId),
    /// The run is about to end, and its unread signals will begin the next run or become dead letters.
    #[serde(rename = "SignalsLeft")]
    SignalsLeft,
    #[serde(rename = "Lined")]
    Lined(crate::Gate),
    /// It has passed the last of the gates.
    #[serde(rename = "Admitted")]
    Admitted,
    /// In a test run, steps of these names give this JSON text and do nothing.
    #[serde(rename = "Pinned")]
    Pinned(Memo),
    /// The JSON that a task's worker has sent with a heartbeat.
    #[serde(rename = "Progress")]
    Progress(StepId, bytes::Bytes),
    /// The run may have done more than its history shows, so its changes wait until a person releases it.
    #[serde(rename = "NeedsRelease")]
    NeedsRelease(crate::NeedsRelease),

    // Reported by the holder.
    #[serde(rename = "Step")]
    Step(StepId, StepFact),
    #[serde(rename = "Log")]
    Log(LogLine),
    #[serde(rename = "Request")]
    Request(Box<RequestRecord>),
    #[serde(rename = "Update")]
    Update(Box<UpdateFact>),
    /// Of the first `calls` calls of steps, those that are unfinished will throw.
    #[serde(rename = "CancelSeen")]
    CancelSeen { calls: u32 },
    /// The code has called a step with an undo, so the run cannot simply be stopped any more.
    #[serde(rename = "Undoable")]
    Undoable,
    /// The code is over, and the undos among its first `calls` calls come before this ending.
    #[serde(rename = "Unwinding")]
    Unwinding { ending: Ending, calls: u32 },
    /// Taken over from an earlier run.
    #[serde(rename = "Kept")]
    Kept(Box<FactKind>),
    /// Nothing more is taken over.
    #[serde(rename = "Inherited")]
    Inherited,
    /// CPU time under this claim, if the run has a limit on that.
    #[serde(rename = "Computed")]
    Computed(std::time::Duration),
    /// The code was given the secret of this name, so later holders must mask it too.
    #[serde(rename = "SecretRead")]
    SecretRead(Name),
    #[serde(rename = "Suspended")]
    Suspended(Wait),
    /// The holder gave the run up between steps.
    #[serde(rename = "HandedBack")]
    HandedBack,

    // Written by either.
    /// Fields that are set or, with null, removed.
    #[serde(rename = "Memo")]
    Memo(Memo),
    #[serde(rename = "Ended")]
    Ended(Ending),
}

/// All that a run starts from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Acceptance {
    pub organization: Name,
    pub workflow: Name,
    pub version: Name,
    pub workflow_id: Option<String>,
    pub origin: Origin,
    pub origin_ref: Name,
    pub source: Source,
    pub trace: Option<crate::Trace>,
    /// Most runs have only the default ones.
    pub terms: Option<Box<Terms>>,
}

impl Acceptance {
    pub fn has_continued(&self) -> bool {
        self.terms.as_ref().is_some_and(|terms| terms.has_continued)
    }
}

/// What the code is given.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Source {
    pub input: Value,
    /// What code sees as `run.trigger`.
    pub trigger: Option<Value>,
    /// Of the run's idempotency keys, and of its random numbers outside steps.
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holder {
    pub executor: NodeId,
    /// Tells a repeat of one claim from another claim by the same executor.
    pub ticket: u64,
    /// Which answers the executor's sandbox gives to code. A run keeps those of its first claim, so that it replays
    /// the same way after an upgrade. Executors of 0.1.0 say nothing, which reads as 0.
    #[serde(default)]
    pub edition: u8,
}

impl Holder {
    /// Raise it with each change to the sandbox that could make a replay take another path.
    pub const EDITION: u8 = 1;
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum StepFact {
    /// Left out for a try that ends before anything could have seen it running.
    #[serde(rename = "TryStarted")]
    TryStarted { attempt: u32 },
    /// Committed before a changing request leaves. Among kept facts, it is a change of an earlier run.
    #[serde(rename = "EffectBegun")]
    EffectBegun(crate::SideEffect),
    /// Only in histories from earlier releases: a request never left, or got an error status.
    #[serde(rename = "EffectRefused")]
    EffectRefused { key: Option<Digest> },
    #[serde(rename = "TryFailed")]
    TryFailed { attempt: u32, started_at: Timestamp, error: Box<Failure>, retry_at: Timestamp, busy_micros: u64 },
    /// A step that is not code began, or asks again. `evidence` is for the scheduler, and is not stored.
    #[serde(rename = "Asked")]
    Asked { ask: Box<Ask>, evidence: Option<Box<Evidence>> },
    /// The next try is under a rate limit, and must be given its time.
    #[serde(rename = "TurnAsked")]
    TurnAsked { key: Digest, spacing: std::time::Duration },
    #[serde(rename = "Finished")]
    Finished(Finish),
    /// Its task is to be cancelled, while the run goes on.
    #[serde(rename = "Withdrawn")]
    Withdrawn,
    /// Only among kept facts: an earlier run undid the step, whose requests had carried keys with these hashes.
    #[serde(rename = "Undone")]
    Undone { keys: Vec<Digest> },
}

/// The order of these facts is the order in which the code gets results.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finish {
    pub kind: StepKind,
    pub attempt: u32,
    pub started_at: Timestamp,
    pub outcome: Outcome,
    /// Time with any try running that no earlier fact has counted, so that steps side by side count once.
    pub busy_micros: u64,
    /// The scheduler takes these out, and commits them beside the fact.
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

/// `Ok(None)` is JavaScript's `undefined`, or a wait that timed out.
pub type Outcome = Result<Option<Value>, Box<Failure>>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum UpdateFact {
    /// Its handler begins at this place among the results.
    #[serde(rename = "Accepted")]
    Accepted(Update),
    #[serde(rename = "Rejected")]
    Rejected(Digest, Box<Failure>),
    #[serde(rename = "Finished")]
    Finished(Digest, Outcome),
}

/// The try of a step that did something.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TryId {
    pub step: StepId,
    pub attempt: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LogLine {
    /// None for code outside steps.
    pub source: Option<TryId>,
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RequestRecord {
    pub source: TryId,
    pub method: Name,
    pub url: String,
    pub started_at: Timestamp,
    pub status: Option<u16>,
    pub error: Option<String>,
    pub request_bytes: u64,
    pub response_bytes: u64,
    /// Counts the run's requests from 1, and links the records of one request. Earlier releases left it 0.
    #[serde(default)]
    pub number: u32,
    /// What came of a changing request.
    #[serde(default)]
    pub effect: Option<crate::EffectStatus>,
    /// This only says that a request which changes nothing is about to leave. Another record tells of its end.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_start: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Wait {
    pub on: WaitingOn,
    /// The step that `on` is about.
    pub step: Name,
    /// The first of the holder's own timers.
    pub until: Option<Timestamp>,
    /// How many arrivals the holder knew of. With more, the run wakes at once.
    pub seen: u32,
    /// Whether a signal is worth waking for.
    pub signals: bool,
    /// This executor is asked first to resume it. It may have the run in its cache.
    pub kept_by: Option<NodeId>,
    /// `signals` is set only because the code has a handler for updates. No step waits for a signal.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub only_updates: bool,
}

/// A run that waits for several things shows the first of these.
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Ending {
    #[serde(rename = "Completed")]
    Completed(Option<Value>),
    /// With the next run's input.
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

impl FactKind {
    /// Whether a holder may report it.
    pub fn is_reportable(&self) -> bool {
        !matches!(
            self,
            Self::Accepted(_)
                | Self::Claimed(_)
                | Self::Woken
                | Self::HolderLost
                | Self::Arrived(_)
                | Self::Registered(_)
                | Self::AwaitedBy(_)
                | Self::Paused
                | Self::Resumed
                | Self::Followed(_)
                | Self::SignalsLeft
                | Self::Lined(_)
                | Self::Admitted
                | Self::Pinned(_)
                | Self::Progress(..)
                | Self::NeedsRelease(_)
        )
    }

    /// Whether the holder lets go of the run by reporting it.
    pub fn releases(&self) -> bool {
        matches!(self, Self::Suspended(_) | Self::HandedBack | Self::Ended(_))
    }

    /// The fact itself, whichever run it first happened to.
    pub fn unwrapped(&self) -> &Self {
        if let Self::Kept(kind) = self { kind } else { self }
    }
}
