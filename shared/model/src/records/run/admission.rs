//! Which admission queue a run waits in, and why.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Name;

/// The admission gates at which a run can wait, in the order in which the run passes them. A run that has passed the
/// first gate holds a concurrency slot of its workflow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum AdmissionGate {
    /// The run waits for a concurrency slot, or for its workflow to be resumed.
    #[serde(rename = "Workflow")]
    Workflow,
    #[serde(rename = "Throttle")]
    Throttle,
    /// The workflow was paused after the run got its concurrency slot.
    #[serde(rename = "Paused")]
    Paused,
    #[serde(rename = "Organization")]
    Organization,
}

/// The keys that select which of its workflow's admission queues and limits a run belongs to.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct QueueKeys {
    pub concurrency: Name,
    pub throttle: Name,
    /// Whether the run needs no concurrency slot, because a run that awaits it holds a slot under the same limit.
    pub exempt: bool,
    /// Whether the run skips the admission queues, so that only a pause blocks it. Such a run is also `exempt`.
    pub skips_queues: bool,
}

impl QueueKeys {
    pub const SKIPS_QUEUES: Self =
        Self { concurrency: Name::new_inline(""), throttle: Name::new_inline(""), exempt: true, skips_queues: true };
}

/// Why a run that is otherwise ready is blocked.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct BlockedReason {
    pub reason: WaitingFor,
    pub limit: Option<u32>,
    /// The run's position in its admission queue, where 1 is next.
    pub position: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum WaitingFor {
    Workflow,
    Organization,
    Paused,
    Throttle,
    Delay,
}
