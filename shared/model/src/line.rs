//! The limits that make runs wait their turn.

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

/// `limit` in each `period`, evenly spaced, for each key.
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

/// The places where a run can wait, in the order in which it passes them. Past the first, it has its workflow's place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Gate {
    /// For a place, or for its workflow to be resumed.
    #[serde(rename = "Workflow")]
    Workflow,
    #[serde(rename = "Throttle")]
    Throttle,
    /// Its workflow was paused after it had its place.
    #[serde(rename = "Paused")]
    Paused,
    #[serde(rename = "Organization")]
    Organization,
}

/// Which of its workflow's lines and limits a run belongs to.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LineKeys {
    pub concurrency: Name,
    pub throttle: Name,
    /// It takes no place, since a run that awaits it has one under the same limit.
    pub exempt: bool,
    /// Only a pause holds it up. It is exempt too.
    pub unlined: bool,
}

impl LineKeys {
    pub const UNLINED: Self =
        Self { concurrency: Name::new_inline(""), throttle: Name::new_inline(""), exempt: true, unlined: true };
}

/// Why a run that could go on does not.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Holdup {
    pub reason: WaitingFor,
    pub limit: Option<u32>,
    /// 1 is next.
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
