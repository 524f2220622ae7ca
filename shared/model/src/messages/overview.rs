//! An overview of an organization's executors and recent activity.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Name, Timestamp};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetOverview(pub Name);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Overview {
    pub organization: Name,
    pub pool: Name,
    /// The number of runs that have not started and are not delayed.
    pub queued: usize,
    pub executors: Vec<Executor>,
    /// The activity in each half minute of the last hour, oldest first. The list starts again when another scheduler
    /// becomes the leader.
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
    /// The number of runs that finished, not counting test runs.
    pub finished: u64,
    /// The number of finished runs that failed.
    pub failed: u64,
    /// The largest number of queued runs that was seen.
    pub queued: usize,
}
