//! What a step that is not code asks the scheduler to do.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{
    Digest, Document, Name, Pattern, Signal, StartOptions, StartSpec, StepKind, Target, TaskSpec, Timestamp, Value,
    WaitingOn, check_event_name, check_length, check_workflow_name, parse_options, start_key,
};

/// The command that a step issues when it runs no code of its own. The claim's holder completes sleeps and signal waits
/// by itself, and the scheduler answers all other commands.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum StepCommand {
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
        launch: Box<StartSpec>,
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
    Task(Box<TaskSpec>),
}

const MESSAGE_BYTES_MAX: usize = 4096;

/// The constructors take values as JSON text. Their errors say which argument of the step is wrong.
impl StepCommand {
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
        let launch = StartSpec { fingerprint, ..parsed.launch(workflow.into(), options, now)? };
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
