//! The parameters with which a run is started, including its links to the other runs in its chain.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::time::Span;
use crate::{Cron, Document, Name, RunId, Signal, StepId, Timestamp};

/// A memo maps the name of each field to the field's JSON text.
pub type Memo = BTreeMap<String, Bytes>;

/// The longest `activeTimeout` of a flow.
pub const FLOW_ACTIVE_MAX: Duration = Duration::from_secs(3600);
pub const MEMO_BYTES_MAX: usize = 40 * 1024;

/// Applies a change to a memo. A null value removes its field.
pub fn merge_memo(memo: &mut Memo, change: &Memo) {
    memo.extend(change.clone());
    memo.retain(|_, json| json != "null");
}

pub fn check_memo(memo: &Memo) -> Result<(), String> {
    match memo.iter().map(|(name, json)| name.len() + json.len() + 4).sum::<usize>() {
        bytes @ MEMO_BYTES_MAX.. => Err(format!("limit memoBytes={MEMO_BYTES_MAX} was reached by {bytes} bytes")),
        _ => Ok(()),
    }
}

/// The start of a run, as a caller or a parent run requests it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    pub workflow: Name,
    pub input: Document,
    pub workflow_id: Option<String>,
    pub options: RunOptions,
    pub memo: Memo,
    pub delay: Option<Span>,
    /// A signal to send to the run that the start returns, whether that run is new or not.
    pub signal: Option<Signal>,
    /// Whether to start a test run.
    pub test: bool,
    /// Whether the run skips the admission queues.
    pub unlined: bool,
    /// The fingerprint of a step's start options, if they have an idempotency key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fingerprint: Option<crate::Fingerprint>,
}

impl Launch {
    pub fn new(workflow: Name, input: Document) -> Self {
        Self {
            workflow,
            input,
            workflow_id: None,
            options: RunOptions::default(),
            memo: Memo::new(),
            delay: None,
            signal: None,
            test: false,
            unlined: false,
            fingerprint: None,
        }
    }
}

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
    pub fn pause_after(&self, attempt: u32) -> Option<Duration> {
        let first = self.initial_interval.map_or(Duration::from_secs(1), |span| span.0);
        let longest = self.maximum_interval.map_or(first.saturating_mul(100), |span| span.0);
        let seconds = first.as_secs_f64() * self.backoff_coefficient.unwrap_or(2.0).powf(f64::from(attempt - 1));
        let pause = Duration::try_from_secs_f64(seconds).unwrap_or(longest).min(longest);
        self.maximum_attempts.is_none_or(|most| most == 0 || attempt < most).then_some(pause)
    }
}

/// The parameters that are fixed when a run is accepted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Terms {
    /// The options as the start gave them, so that a later run in the chain gets the defaults of its own version.
    pub given: RunOptions,
    pub options: RunOptions,
    /// The first run of the chain. This field and the next three are unset where they would refer to the run itself.
    pub first_run: Option<RunId>,
    pub original_run: Option<RunId>,
    pub previous_run: Option<RunId>,
    pub chain_began: Option<Timestamp>,
    /// The number of retries before this run, which is one less than the run's `attempt`.
    pub retries: u32,
    pub not_before: Option<Timestamp>,
    pub parent: Option<RunId>,
    pub inherits: Option<Inheritance>,
    /// Whether the run's code may wait for events. If so, recent events must be retained for its waits to match.
    pub listens: bool,
    /// Whether the run follows a continue-as-new, and so already has its concurrency slot.
    #[serde(default)]
    pub continues: bool,
    #[serde(default)]
    pub keys: crate::LineKeys,
    /// The organization's plan, unless that plan has no limits.
    #[serde(default)]
    pub plan: Option<Box<crate::Plan>>,
    /// Whether this is a test run, which executes a draft and is isolated from production.
    pub test: bool,
    pub lineage: crate::Lineage,
    #[serde(default, skip_serializing_if = "crate::InheritedSignals::is_default")]
    pub inherited_signals: crate::InheritedSignals,
    /// Whether the run's input comes from a continue-as-new, either directly or through retries and resets.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_continued: bool,
}

/// What a run inherits from an earlier run's history. The first holder copies it, because the scheduler does not have
/// that history.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Inheritance {
    pub from: RunId,
    pub keeps: Keeps,
    /// Whether a user has allowed the steps that run again to repeat their side effects.
    #[serde(default)]
    pub resend: bool,
}

impl Inheritance {
    pub fn resends(&self) -> bool {
        self.resend || self.keeps == Keeps::Results(None)
    }

    /// Returns whether `from` is a child run that reported no side effect to its parent. For any other child, the scope
    /// is `Keys` only if a user has asked for a resend.
    pub fn is_of_unchanged_child(&self) -> bool {
        self.keeps == Keeps::Keys && !self.resend
    }
}

/// Which results a run inherits. Every scope except `UnreadSignals` also inherits the record of side effects, and which
/// steps were undone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Keeps {
    #[serde(rename = "UnreadSignals")]
    UnreadSignals,
    /// A retry inherits the results up to the last side effect, so that no side effect happens twice.
    #[serde(rename = "Undos")]
    Changes,
    /// A reset inherits the results before this step. `None` is how earlier releases stored a resend.
    #[serde(rename = "Results")]
    Results(Option<StepId>),
    /// A reset that names no step inherits all results, except the results of the steps that made the run fail.
    #[serde(rename = "ResultsAndChanges")]
    UpToFailure,
    /// The run inherits as with `UpToFailure`, and this step gets this JSON text as its output.
    #[serde(rename = "Resolved")]
    Resolved(StepId, Bytes),
    /// The run inherits no result, but uses the same idempotency keys.
    #[serde(rename = "Keys")]
    Keys,
}

impl Keeps {
    /// Returns whether this is the scope of a reset, which reads the earlier run's signals again.
    pub fn has_results(&self) -> bool {
        matches!(self, Self::Results(_) | Self::UpToFailure | Self::Resolved(..))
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
            attempts.map(|attempt| policy.pause_after(attempt).map(|pause| pause.as_secs()))
        };
        assert_eq!(pauses(own, [1, 2, 3, 4]), [Some(2), Some(6), Some(10), None]);
        assert_eq!(pauses(RetryPolicy::default(), [1, 3, 8, u32::MAX]), [1, 4, 100, 100].map(Some));
    }
}
