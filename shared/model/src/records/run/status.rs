//! The statuses of a run.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Awaited, Ending, Pending, Phase, Run, WaitingOn};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Queued,
    Running,
    Sleeping,
    Held,
    Paused,
    Completed,
    ContinuedAsNew,
    Failed,
    TimedOut,
    Cancelled,
    Terminated,
}

/// The groups into which statuses fall.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "State")]
pub enum StatusGroup {
    Queued,
    Running,
    Held,
    Worked,
    Failed,
    Cancelled,
}

impl StatusGroup {
    pub fn is_open(self) -> bool {
        matches!(self, Self::Queued | Self::Running | Self::Held)
    }
}

impl Status {
    pub fn group(self) -> StatusGroup {
        match self {
            Self::Queued => StatusGroup::Queued,
            Self::Running | Self::Sleeping => StatusGroup::Running,
            Self::Held | Self::Paused => StatusGroup::Held,
            Self::Completed | Self::ContinuedAsNew => StatusGroup::Worked,
            Self::Failed | Self::TimedOut => StatusGroup::Failed,
            Self::Cancelled | Self::Terminated => StatusGroup::Cancelled,
        }
    }
}

impl Ending {
    pub fn status(&self) -> Status {
        match self {
            Self::Completed(_) => Status::Completed,
            Self::ContinuedAsNew(_) => Status::ContinuedAsNew,
            Self::Failed(_) => Status::Failed,
            Self::TimedOut(_) => Status::TimedOut,
            Self::Cancelled(_) => Status::Cancelled,
            Self::Terminated(_) => Status::Terminated,
        }
    }
}

impl Run {
    pub fn status(&self) -> Status {
        match &self.phase {
            Phase::Ended { ending, .. } => ending.status(),
            _ if self.state().paused => Status::Paused,
            Phase::Delayed(_) | Phase::Queued(_) | Phase::Ready if self.claims == 0 => Status::Queued,
            Phase::Waiting(wait) if wait.on == WaitingOn::Person || self.waits_for_release() => Status::Held,
            Phase::Waiting(_) => Status::Sleeping,
            _ => Status::Running,
        }
    }

    /// Returns whether the run has reached a side effect that must wait until a user releases the run.
    pub fn waits_for_release(&self) -> bool {
        let Phase::Waiting(wait) = &self.phase else { return false };
        let is_held_task = |pending: &Pending| matches!(&pending.what, Awaited::Task(task) if self.holds_back(task));
        self.needs_release() && (wait.on == WaitingOn::Release || self.state().pending.iter().any(is_held_task))
    }
}
