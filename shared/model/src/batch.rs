//! One action on every run that matches a filter.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::query::{Cursor, RunFilter};
use crate::{Name, NodeId, RunId, Timestamp};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BatchOrder {
    pub action: BatchAction,
    pub filter: RunFilter,
    pub version: VersionChoice,
    /// Runs a second.
    pub rate: u32,
    pub reason: Option<String>,
    /// A reset or a re-run may repeat changes whose effect is unknown.
    #[serde(default)]
    pub resend: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum BatchAction {
    Cancel,
    Terminate,
    Rerun,
    Reset,
    Release,
}

impl BatchAction {
    pub fn makes_new_runs(self) -> bool {
        matches!(self, Self::Rerun | Self::Reset)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum VersionChoice {
    #[default]
    Same,
    Published,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BatchJob {
    pub id: RunId,
    pub organization: Name,
    /// Its filter ends at `started_at`, so that the batch does not feed on its own runs.
    pub order: BatchOrder,
    pub by: Name,
    pub status: BatchStatus,
    pub started_at: Timestamp,
    pub changed_at: Timestamp,
    /// The ingress that works on it.
    pub worker: Option<NodeId>,
    /// All newer runs are dealt with.
    pub cursor: Option<Cursor>,
    pub looked_at: u64,
    pub done: u64,
    /// Why the latest run that was left alone was.
    pub last_skip: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum BatchStatus {
    Running,
    Completed,
    Stopped,
}
