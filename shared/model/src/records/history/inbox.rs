//! The messages that reach a run from outside: signals, updates, cancels, and the answers to its steps.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Digest, Failure, Name, Outcome, Rejection, Retry, Signal, StepId, Timestamp, Value};

/// A message that reaches a run from outside. The scheduler appends it to the run's history.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum InboxMessage {
    #[serde(rename = "Signal")]
    Signal(Signal),
    #[serde(rename = "Update")]
    Update(Update),
    #[serde(rename = "Answer", serialize_with = "crate::codec::pair")]
    Answer { step: StepId, answer: Answer },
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
    #[serde(rename = "Event", serialize_with = "crate::codec::pair")]
    Event { at: Timestamp, body: Value },
    #[serde(rename = "Decided")]
    Decided(ApprovalResult),
    /// The rate limit lets the attempt start at this time.
    #[serde(rename = "Turn")]
    RateSlot(Timestamp),
    /// Nothing was done, and the step must issue its command again.
    #[serde(rename = "Again")]
    Rejected(Rejection),
    /// A task's worker reports that the attempt has failed.
    #[serde(rename = "Threw", serialize_with = "crate::codec::pair")]
    TaskFailed { error: Box<Failure>, retry: Retry },
    /// The outcome of a task's attempt is unknown, because its worker went silent or the attempt timed out.
    #[serde(rename = "Lost")]
    TaskLost { worker: Name, timed_out: bool },
}

impl Answer {
    /// Returns the step's outcome, if this answer completes the step.
    pub fn outcome(&self) -> Option<Outcome> {
        match self {
            Self::Outcome(outcome) => Some(outcome.clone()),
            Self::Event { body, .. } => Some(Ok(Some(body.clone()))),
            Self::Decided(result) => {
                let json = serde_json::to_vec(result).expect("an approval's result is plain data");
                Some(Ok(Some(Value::Inline(json.into()))))
            }
            Self::RateSlot(_) | Self::Rejected(_) | Self::TaskFailed { .. } | Self::TaskLost { .. } => None,
        }
    }
}

/// The result of an approval, as `step.approval` returns it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ApprovalResult {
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
