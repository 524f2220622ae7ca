//! What came of an event, and the dead letters of events that could not be used.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use stepwell_model::{Code, Name, Receipt, RunId, Timestamp};

use crate::Extensible;

/// What came of an event.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Emitted {
    pub run_ids: Vec<RunId>,
    /// How many waits it ended.
    pub woken: u32,
}

impl From<&Receipt> for Emitted {
    fn from(receipt: &Receipt) -> Self {
        Self { run_ids: receipt.runs.to_vec(), woken: receipt.woken }
    }
}

#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "DeadLetter")]
pub struct DeadLetterView {
    pub id: RunId,
    pub at: Timestamp,
    pub event: Name,
    pub workflow: Option<Name>,
    /// These three are set for a signal that a run has left unread: its name, that run, and the run's workflow id.
    pub signal: Option<Name>,
    pub run_id: Option<RunId>,
    pub workflow_id: Option<String>,
    pub reason: DeadLetterReason,
    pub replayed: Option<Emitted>,
    pub body: Option<String>,
    /// In place of a body that is not text. Both are missing if the body was lost with NATS's data.
    pub body_hex: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Reason")]
pub struct DeadLetterReason {
    pub code: Extensible<Code>,
    pub message: String,
}

#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Correction<'a> {
    #[serde(borrow)]
    pub input: Option<&'a RawValue>,
}
