//! The commands that steps issue to the scheduler, and the messages that reach a run from outside.

use std::fmt;
use std::str::FromStr;

use bytes::Bytes;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::action::{NotDone, Target, start_key};
use crate::task::{OpenTask, TaskOrder};
use crate::{
    Digest, Document, Failure, Launch, Name, Outcome, Pattern, Retry, RunId, Signal, StartOptions, StepId, StepKind,
    Timestamp, Value, WaitingOn, check_event_name, check_length, check_workflow_name, parse_options,
};

/// The command that a step issues when it runs no code of its own. The claim's holder completes sleeps and signal waits
/// by itself, and the scheduler answers all other commands.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Ask {
    #[serde(rename = "Sleep")]
    Sleep { until: Timestamp },
    /// Waits for the signal that has the step's name.
    #[serde(rename = "Signal")]
    Signal { until: Option<Timestamp> },
    #[serde(rename = "Event")]
    Event { pattern: Pattern, until: Option<Timestamp> },
    #[serde(rename = "Approval")]
    Approval { message: Option<String>, data: Option<Value>, until: Option<Timestamp> },
    #[serde(rename = "Child")]
    Child {
        launch: Box<Launch>,
        key: Option<Digest>,
        awaited: bool,
        /// Set if an earlier run made the same call. The new child then inherits from the earlier run's child.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        repeats: Option<Box<crate::Inheritance>>,
    },
    #[serde(rename = "Emit")]
    Emit { event: Name, body: Document },
    #[serde(rename = "Send")]
    Send { target: Target, signal: Signal },
    /// One attempt at a task.
    #[serde(rename = "Task")]
    Task(Box<TaskOrder>),
}

const MESSAGE_BYTES_MAX: usize = 4096;

/// The constructors take values as JSON text. Their errors say which argument of the step is wrong.
impl Ask {
    pub fn approval(message: Option<String>, data: Option<Bytes>, until: Option<Timestamp>) -> Result<Self, String> {
        let message = message.filter(|message| !message.is_empty());
        if let Some(message) = &message {
            check_length("an approval's message", message, MESSAGE_BYTES_MAX)?;
        }
        Ok(Self::Approval { message, data: data.map(Value::Inline), until })
    }

    /// Builds the command that starts a child run. `options` is the JSON text of the start options.
    pub fn child(
        organization: &str,
        workflow: &str,
        options: &Bytes,
        awaited: bool,
        now: Timestamp,
    ) -> Result<Self, String> {
        check_workflow_name(workflow)?;
        let parsed: StartOptions = parse_options(str::from_utf8(options).map_err(|error| error.to_string())?)?;
        if parsed.test {
            return Err("a child is a test run if its parent is one, and only then".to_owned());
        }
        let key = parsed.idempotency_key.as_ref().map(|key| start_key(organization, workflow, key.as_bytes()));
        let fingerprint = key.map(|_| crate::Fingerprint::of_start(options));
        let launch = Launch { fingerprint, ..parsed.launch(workflow.into(), options, now)? };
        Ok(Self::Child { launch: Box::new(launch), key, awaited, repeats: None })
    }

    pub fn emit(event: &str, body: Option<Bytes>) -> Result<Self, String> {
        check_event_name(event)?;
        Ok(Self::Emit { event: event.into(), body: Document::new(body.unwrap_or("null".into())) })
    }

    pub fn kind(&self) -> StepKind {
        match self {
            Self::Sleep { .. } => StepKind::Sleep,
            Self::Signal { .. } => StepKind::WaitForSignal,
            Self::Event { .. } => StepKind::WaitForEvent,
            Self::Approval { .. } => StepKind::Approval,
            Self::Child { awaited: true, .. } => StepKind::Call,
            Self::Child { awaited: false, .. } => StepKind::Start,
            Self::Emit { .. } => StepKind::Emit,
            Self::Send { .. } => StepKind::Signal,
            Self::Task(_) => StepKind::Task,
        }
    }

    pub fn until(&self) -> Option<Timestamp> {
        match *self {
            Self::Sleep { until } => Some(until),
            Self::Signal { until } | Self::Event { until, .. } | Self::Approval { until, .. } => until,
            Self::Child { .. } | Self::Emit { .. } | Self::Send { .. } | Self::Task(_) => None,
        }
    }

    /// Returns the value whose fields the scheduler may have to read.
    pub fn document_mut(&mut self) -> Option<&mut Document> {
        match self {
            Self::Child { launch, .. } => Some(&mut launch.input),
            Self::Emit { body, .. } => Some(body),
            _ => None,
        }
    }
}

impl StepKind {
    /// Returns what a step of this kind waits for, or `None` if such a step keeps its run on the executor.
    pub fn waits_on(self) -> Option<WaitingOn> {
        match self {
            Self::Sleep => Some(WaitingOn::Timer),
            Self::WaitForSignal => Some(WaitingOn::Signal),
            Self::WaitForEvent => Some(WaitingOn::Event),
            Self::Approval => Some(WaitingOn::Person),
            Self::Call => Some(WaitingOn::Run),
            Self::Task => Some(WaitingOn::Task),
            Self::Run | Self::Undo | Self::Start | Self::Emit | Self::Signal | Self::Respond => None,
        }
    }
}

/// A message that reaches a run from outside. The scheduler appends it to the run's history.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Arrival {
    #[serde(rename = "Signal")]
    Signal(Signal),
    #[serde(rename = "Update")]
    Update(Update),
    #[serde(rename = "Answer")]
    Answer(StepId, Answer),
    #[serde(rename = "Cancel")]
    Cancel(Box<Failure>),
    /// The run must end this way, but only after its undos have run.
    #[serde(rename = "Stop")]
    Stop(crate::Ending),
    /// A user allows a restored run to have side effects again.
    #[serde(rename = "Release")]
    Release,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Update {
    pub id: Digest,
    pub name: Name,
    pub body: Value,
}

/// The scheduler's answer to a step command.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Answer {
    #[serde(rename = "Outcome")]
    Outcome(Outcome),
    /// A published event matched. Its time distinguishes the event from all others.
    #[serde(rename = "Event")]
    Event(Timestamp, Value),
    #[serde(rename = "Decided")]
    Decided(Verdict),
    /// The rate limit lets the attempt start at this time.
    #[serde(rename = "Turn")]
    Turn(Timestamp),
    /// Nothing was done, and the step must issue its command again.
    #[serde(rename = "Again")]
    Again(NotDone),
    /// A task's worker reports that the attempt has failed.
    #[serde(rename = "Threw")]
    Threw(Box<Failure>, Retry),
    /// The outcome of a task's attempt is unknown, because its worker went silent or the attempt timed out.
    #[serde(rename = "Lost")]
    Lost { worker: Name, timed_out: bool },
}

impl Answer {
    /// Returns the step's outcome, if this answer completes the step.
    pub fn outcome(&self) -> Option<Outcome> {
        match self {
            Self::Outcome(outcome) => Some(outcome.clone()),
            Self::Event(_, body) => Some(Ok(Some(body.clone()))),
            Self::Decided(result) => {
                let json = serde_json::to_vec(result).expect("an approval's result is plain data");
                Some(Ok(Some(Value::Inline(json.into()))))
            }
            Self::Turn(_) | Self::Again(_) | Self::Threw(..) | Self::Lost { .. } => None,
        }
    }
}

/// The result of an approval, as `step.approval` returns it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Verdict {
    pub decision: Decision,
    pub by: Option<Name>,
    pub comment: Option<String>,
    pub at: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Decision {
    Approved,
    Rejected,
    Expired,
}

/// A step that the scheduler has yet to answer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pending {
    pub step: StepId,
    pub until: Option<Timestamp>,
    pub what: Awaited,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Awaited {
    #[serde(rename = "Event")]
    Event(Pattern),
    /// An approval. `index` is the index of the step's command in the history.
    #[serde(rename = "Approval")]
    Approval { since: Timestamp, place: u32 },
    /// A child run. `own` is false if this run did not start the child, which is then not stopped along with this run.
    #[serde(rename = "Child")]
    Child {
        run: RunId,
        own: bool,
        /// The child's side effects. A child that has any is registered once more when it ends. Earlier releases left
        /// this field out.
        #[serde(default)]
        effects: Option<Box<crate::EffectsReport>>,
    },
    #[serde(rename = "Task")]
    Task(Box<OpenTask>),
}

/// A step of another run that waits for this run to end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Awaiter {
    pub run: RunId,
    pub step: StepId,
}

/// Identifies one event in a run's history. It also serves as the id of an approval or of a task's lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct FactId {
    pub run: RunId,
    pub place: u32,
}

impl fmt::Display for FactId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}_{}", self.run, self.place)
    }
}

impl FromStr for FactId {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let (run, index) = text.split_once('_').ok_or(())?;
        Ok(Self { run: run.parse().map_err(drop)?, place: index.parse().map_err(drop)? })
    }
}
