//! The concurrency limits and rate limits that make runs wait in admission queues.

use std::num::NonZeroU32;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Template;
use crate::time::Span;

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
