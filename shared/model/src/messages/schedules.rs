//! Commands that read and change schedules.

use serde::{Deserialize, Serialize};

use crate::{LookupResult, Name};

/// What an operator can do to a schedule.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum ScheduleChange {
    #[serde(rename = "Pause")]
    Pause,
    #[serde(rename = "Resume")]
    Resume,
    #[serde(rename = "Fire")]
    Fire,
}

/// Asks for a page of one organization's schedules, starting at this schedule.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetSchedules(pub crate::ScheduleId);

/// Supplies a lookup result to the schedule ticks that a reuse policy blocks. The reply has the lookups that blocked
/// ticks still need.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProvideTickLookups {
    pub organization: Name,
    pub lookup_result: LookupResult,
}
