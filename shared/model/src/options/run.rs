//! The options of one run: its policies, timeouts and priority.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Cron;
use crate::time::Span;

/// The options of a run. An option that a start leaves unset comes from the workflow.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RunOptions {
    pub conflict: Option<ConflictPolicy>,
    pub reuse: Option<ReusePolicy>,
    pub retry: Option<RetryPolicy>,
    pub cron: Option<Box<Cron>>,
    /// The timeout for the whole chain of runs.
    pub execution_timeout: Option<Span>,
    pub run_timeout: Option<Span>,
    /// The limit on the time that the run spends on executors.
    pub active_timeout: Option<Span>,
    pub task_timeout: Option<Span>,
    /// A run with a higher priority goes first.
    #[serde(default)]
    pub priority: Option<i32>,
}

impl RunOptions {
    /// Returns the options that still matter after the start. Unset options are taken from `defaults`.
    pub fn lasting(&self, defaults: &Self) -> Self {
        Self {
            conflict: None,
            reuse: None,
            retry: self.retry.or(defaults.retry),
            cron: self.cron.clone(),
            execution_timeout: self.execution_timeout.or(defaults.execution_timeout),
            run_timeout: self.run_timeout.or(defaults.run_timeout),
            active_timeout: self.active_timeout.or(defaults.active_timeout),
            task_timeout: self.task_timeout.or(defaults.task_timeout),
            priority: self.priority.or(defaults.priority),
        }
    }
}

/// What a start does when an open run already has the workflow id.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ConflictPolicy {
    #[default]
    Fail,
    UseExisting,
    TerminateExisting,
}

/// What a start does when only closed runs have had the workflow id.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ReusePolicy {
    #[default]
    AllowDuplicate,
    AllowDuplicateFailedOnly,
    RejectDuplicate,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RetryPolicy {
    pub initial_interval: Option<Span>,
    #[serde(alias = "coefficient")]
    pub backoff_coefficient: Option<f64>,
    pub maximum_interval: Option<Span>,
    /// The largest number of attempts, including the first. There is no limit if this is unset or 0.
    pub maximum_attempts: Option<u32>,
}

impl RetryPolicy {
    /// Returns the backoff after `attempt`, or `None` if no further attempt is allowed.
    pub fn backoff_after(&self, attempt: u32) -> Option<Duration> {
        let first = self.initial_interval.map_or(Duration::from_secs(1), |span| span.0);
        let longest = self.maximum_interval.map_or(first.saturating_mul(100), |span| span.0);
        let seconds = first.as_secs_f64() * self.backoff_coefficient.unwrap_or(2.0).powf(f64::from(attempt - 1));
        let pause = Duration::try_from_secs_f64(seconds).unwrap_or(longest).min(longest);
        self.maximum_attempts.is_none_or(|most| most == 0 || attempt < most).then_some(pause)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_grow_up_to_a_limit() {
        let seconds = |seconds| Some(Span(Duration::from_secs(seconds)));
        let own = RetryPolicy {
            initial_interval: seconds(2),
            backoff_coefficient: Some(3.0),
            maximum_interval: seconds(10),
            maximum_attempts: Some(4),
        };
        let pauses = |policy: RetryPolicy, attempts: [u32; 4]| {
            attempts.map(|attempt| policy.backoff_after(attempt).map(|pause| pause.as_secs()))
        };
        assert_eq!(pauses(own, [1, 2, 3, 4]), [Some(2), Some(6), Some(10), None]);
        assert_eq!(pauses(RetryPolicy::default(), [1, 3, 8, u32::MAX]), [1, 4, 100, 100].map(Some));
    }
}
