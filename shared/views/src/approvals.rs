//! Approvals, and the request that decides an approval.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use stepwell_model::{ApprovalResult, Name, RunId, Timestamp};

use crate::json::null_as_some;

/// A run's request for a person's decision.
#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Approval")]
pub struct ApprovalView {
    pub id: String,
    pub run_id: RunId,
    pub workflow: Name,
    pub workflow_id: Option<String>,
    pub name: Name,
    /// The status is `open`, the decision that was made, or `withdrawn` if the run has stopped waiting.
    pub status: String,
    pub message: Option<String>,
    #[serde(default, deserialize_with = "null_as_some")]
    pub data: Option<Box<RawValue>>,
    pub requested_at: Timestamp,
    pub expires_at: Option<Timestamp>,
    #[serde(flatten)]
    pub verdict: Option<ApprovalResult>,
}

#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Choice {
    pub decision: Choosable,
    pub comment: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Choosable {
    Approved,
    Rejected,
}
