//! What a step asks of the scheduler, and what reaches a run from outside.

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

/// A step that is not code. The holder ends sleeps and waits for signals by itself; the scheduler answers the others.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Ask {
    #[serde(rename = "Sleep")]
    Sleep { until: Timestamp },
    /// The step's name is the signal's.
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
        /// An earlier run made this call too, and the new child takes over from the one that it had.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        repeats: Option<Box<crate::Inheritance>>,
    },
    #[serde(rename = "Emit")]
    Emit { event: Name, body: Document },
    #[serde(rename = "Send")]
    Send { target: Target, signal: Signal },
    /// One try.
    #[serde(rename = "Task")]
    Task(Box<TaskOrder>),
}

const MESSAGE_BYTES_MAX: usize = 4096;

/// Values are JSON text. An error says what the step was given wrongly.
impl Ask {
    pub fn approval(message: Option<String>, data: Option<Bytes>, until: Option<Timestamp>) -> Result<Self, String> {
        let message = message.filter(|message| !message.is_empty());
        message
            .as_ref()
            .map(|message| check_length("an approval's message", message, MESSAGE_BYTES_MAX))
            .transpose()?;
        Ok(Self::Approval { message, data: data.map(Value::Inline), until })
    }

    /// `options` are those of a start.
    pub fn child(
        organization: &str,
        workflow: &str,
        options: &Bytes,
        awaited: bool,
        now: Timestamp,
    ) -> Result<Self, String> {
        check_workflow_name(workflow)?;
        let given: StartOptions = parse_options(str::from_utf8(options).map_err(|error| error.to_string())?)?;
        if given.test {
            return Err("a child is a test run if its parent is one, and only then".to_owned());
        }
        let key = given.idempotency_key.as_ref().map(|key| start_key(organization, workflow, key.as_bytes()));
        let fingerprint = key.map(|_| crate::Fingerprint::of_start(options));
        let launch = Launch { fingerprint, ..given.launch(workflow.into(), options, now)? };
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

    /// The value whose fields the scheduler may have to read.
    pub fn document_mut(&mut self) -> Option<&mut Document> {
        match self {
            Self::Child { launch, .. } => Some(&mut launch.input),
            Self::Emit { body, .. } => Some(body),
            _ => None,
        }
    }
}

impl StepKind {
    /// Nothing for a step that keeps its run on the executor.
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
    /// The run has undos, which must run before it ends.
    #[serde(rename = "Stop")]
    Stop(crate::Ending),
    /// A person lets a restored run make its changes.
    #[serde(rename = "Release")]
    Release,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Update {
    pub id: Digest,
    pub name: Name,
    pub body: Value,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Answer {
    #[serde(rename = "Outcome")]
    Outcome(Outcome),
    /// With the time that tells the event from all others.
    #[serde(rename = "Event")]
    Event(Timestamp, Value),
    #[serde(rename = "Decided")]
    Decided(Verdict),
    /// The try may begin at this time.
    #[serde(rename = "Turn")]
    Turn(Timestamp),
    /// Nothing was done, and the step must ask again.
    #[serde(rename = "Again")]
    Again(NotDone),
    /// A task's worker says that its try has failed.
    #[serde(rename = "Threw")]
    Threw(Box<Failure>, Retry),
    /// Nobody knows how the try ended: its worker went silent, or its time ran out.
    #[serde(rename = "Lost")]
    Lost { worker: Name, timed_out: bool },
}

impl Answer {
    /// The step's outcome, if the answer is one.
    pub fn outcome(&self) -> Option<Outcome> {
        match self {
            Self::Outcome(outcome) => Some(outcome.clone()),
            Self::Event(_, body) => Some(Ok(Some(body.clone()))),
            Self::Decided(verdict) => {
                let json = serde_json::to_vec(verdict).expect("a verdict is plain data");
                Some(Ok(Some(Value::Inline(json.into()))))
            }
            Self::Turn(_) | Self::Again(_) | Self::Threw(..) | Self::Lost { .. } => None,
        }
    }
}

/// Its JSON is what `step.approval` gives.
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
    /// `place` is that of the ask in the history.
    #[serde(rename = "Approval")]
    Approval { since: Timestamp, place: u32 },
    /// A run that this one did not begin is not stopped along with it.
    #[serde(rename = "Child")]
    Child {
        run: RunId,
        own: bool,
        /// The child is registered once more as it ends, if it has changed something. Earlier releases left this out.
        #[serde(default)]
        effects: Option<Box<crate::EffectsReport>>,
    },
    #[serde(rename = "Task")]
    Task(Box<OpenTask>),
}

/// A step of another run that waits for this one's end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Awaiter {
    pub run: RunId,
    pub step: StepId,
}

/// A place in a run's history. It names an approval, or a task's lease.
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
        let (run, place) = text.split_once('_').ok_or(())?;
        Ok(Self { run: run.parse().map_err(drop)?, place: place.parse().map_err(drop)? })
    }
}
