//! How an organization's work is going.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Name, Timestamp};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetOverview(pub Name);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Overview {
    pub organization: Name,
    pub pool: Name,
    /// Runs that have not begun and are not delayed.
    pub queued: usize,
    pub executors: Vec<Executor>,
    /// Each half minute of the last hour, oldest first. It begins anew when another scheduler takes the lead.
    pub activity: Vec<Activity>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Executor {
    pub id: String,
    pub slots: usize,
    pub free: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Activity {
    pub at: Timestamp,
    /// Without test runs.
    pub finished: u64,
    /// Among those.
    pub failed: u64,
    /// The most that were seen.
    pub queued: usize,
}
