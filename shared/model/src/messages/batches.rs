//! Commands with which an ingress works through a batch.

use serde::{Deserialize, Serialize};

use crate::{Cursor, Name, NodeId, RunId};

/// Asks for an organization's batches, newest first.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetBatches {
    pub organization: Name,
    pub only_running: bool,
}

/// Claims a batch that no ingress is working on, or reports progress on a batch. The reply has the batch if the sender
/// should continue.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AdvanceBatch {
    pub organization: Name,
    pub batch: RunId,
    pub worker: NodeId,
    pub page: Option<BatchPage>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BatchPage {
    pub from: Option<Cursor>,
    /// Where the next page starts, or `None` after the last page.
    pub next: Option<Cursor>,
    pub runs: u64,
    pub last_skip: Option<String>,
}
