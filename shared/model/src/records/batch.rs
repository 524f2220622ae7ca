//! Batches, which apply one action to every run that matches a filter.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Cursor, Name, NodeId, RunFilter, RunId, Timestamp};

/// What a batch does, and to which runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BatchSpec {
    pub action: BatchAction,
    pub filter: RunFilter,
    pub version: VersionChoice,
    /// The number of runs to process per second.
    pub rate: u32,
    pub reason: Option<String>,
    /// Whether a reset or a rerun may repeat side effects whose outcome is unknown.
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

/// A batch and its progress.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BatchJob {
    pub id: RunId,
    pub organization: Name,
    /// What the batch does. The filter ends at `started_at`, so that the batch does not match runs that it has created.
    pub spec: BatchSpec,
    pub by: Name,
    pub status: BatchStatus,
    pub started_at: Timestamp,
    pub changed_at: Timestamp,
    /// The ingress that works on the batch.
    pub worker: Option<NodeId>,
    /// How far the batch has come. All runs that are newer than this cursor have been processed.
    pub cursor: Option<Cursor>,
    pub looked_at: u64,
    pub done: u64,
    /// The reason why the most recently skipped run was skipped.
    pub last_skip: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum BatchStatus {
    Running,
    Completed,
    Stopped,
}
