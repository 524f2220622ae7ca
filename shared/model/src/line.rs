//! The concurrency limits and rate limits that make runs wait in admission queues.

use std::num::NonZeroU32;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::time::Span;
use crate::{Name, Template};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, expecting = "a number, or an object such as { limit: 5 }")]
pub struct Concurrency {
    pub limit: NonZeroU32,
    pub key: Option<Template>,
    #[serde(default)]
    pub when_full: WhenFull,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum WhenFull {
    #[default]
    Wait,
    Refuse,
}

/// A rate limit, which allows `limit` evenly spaced starts in each `period` for each key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an object such as { limit: 10, period: \"1s\" }")]
pub struct Rate<Key> {
    pub limit: NonZeroU32,
    pub period: Span,
    pub key: Option<Key>,
}

impl<Key> Rate<Key> {
    pub fn spacing(&self) -> Duration {
        self.period.0 / self.limit.get()
    }
}

/// The admission gates at which a run can wait, in the order in which the run passes them. A run that has passed the
/// first gate holds a concurrency slot of its workflow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Gate {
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
pub struct LineKeys {
    pub concurrency: Name,
    pub throttle: Name,
    /// Whether the run needs no concurrency slot, because a run that awaits it holds a slot under the same limit.
    pub exempt: bool,
    /// Whether the run skips the admission queues, so that only a pause blocks it. Such a run is also `exempt`.
    pub unlined: bool,
}

impl LineKeys {
    pub const UNLINED: Self =
        Self { concurrency: Name::new_inline(""), throttle: Name::new_inline(""), exempt: true, unlined: true };
}

/// Why a run that is otherwise ready is blocked.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Holdup {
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
