//! The result of publishing an event, and the dead letters of events that could not be delivered.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use stepwell_model::{Code, IdempotencyRecord, Name, RunId, Timestamp};

use crate::Extensible;

/// The result of publishing an event.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Emitted {
    pub run_ids: Vec<RunId>,
    /// The number of waiting steps that the event resumed.
    pub woken: u32,
}

impl From<&IdempotencyRecord> for Emitted {
    fn from(idempotency_record: &IdempotencyRecord) -> Self {
        Self { run_ids: idempotency_record.runs.to_vec(), woken: idempotency_record.woken }
    }
}

/// An event that could not be delivered, or a signal that a run left unread.
#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "DeadLetter")]
pub struct DeadLetterView {
    pub id: RunId,
    pub at: Timestamp,
    pub event: Name,
    pub workflow: Option<Name>,
    /// The name of the unread signal. Only the dead letter of a signal has `signal`, `runId` and `workflowId`, which
    /// identify the run that left the signal unread.
    pub signal: Option<Name>,
    pub run_id: Option<RunId>,
    pub workflow_id: Option<String>,
    pub reason: DeadLetterReason,
    pub replayed: Option<Emitted>,
    pub body: Option<String>,
    /// The body in hexadecimal, which replaces `body` if the body is not text. Both fields are absent if the body was
    /// lost with NATS's data.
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
