//! The terms on which a run is started, and where it stands in a chain.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::time::Span;
use crate::{Cron, Document, Name, RunId, Signal, StepId, Timestamp};

/// Each field's JSON text.
pub type Memo = BTreeMap<String, Bytes>;

/// The longest `activeTimeout` of a flow.
pub const FLOW_ACTIVE_MAX: Duration = Duration::from_secs(3600);
pub const MEMO_BYTES_MAX: usize = 40 * 1024;

/// Applies a change, in which null removes a field.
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

/// A start, as a caller or a parent asks for it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    pub workflow: Name,
    pub input: Document,
    pub workflow_id: Option<String>,
    pub options: RunOptions,
    pub memo: Memo,
    pub delay: Option<Span>,
    /// For the run that the start gives, be it new or not.
    pub signal: Option<Signal>,
    /// For a test run.
    pub test: bool,
    /// The run waits in no line.
    pub unlined: bool,
    /// Of a step's options, if they have an idempotency key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fingerprint: Option<crate::Fingerprint>,
}

impl Launch {
    pub fn new(workflow: Name, input: Document) -> Self {
        let (workflow_id, options, memo, delay, signal, test, unlined) = Default::default();
        Self { workflow, input, workflow_id, options, memo, delay, signal, test, unlined, fingerprint: None }
    }
}

/// What a start leaves unset comes from the workflow.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RunOptions {
    pub conflict: Option<ConflictPolicy>,
    pub reuse: Option<ReusePolicy>,
    pub retry: Option<RetryPolicy>,
    pub cron: Option<Box<Cron>>,
    /// Of the chain.
    pub execution_timeout: Option<Span>,
    pub run_timeout: Option<Span>,
    /// Of the time that it spends on executors.
    pub active_timeout: Option<Span>,
    pub task_timeout: Option<Span>,
    /// The higher goes first.
    #[serde(default)]
    pub priority: Option<i32>,
}

impl RunOptions {
    /// Those that matter after the start, with `defaults` for the unset ones.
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

/// For when an open run has the workflow id.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ConflictPolicy {
    #[default]
    Fail,
    UseExisting,
    TerminateExisting,
}

/// For when only closed runs had it.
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
    /// The first one included. Unset or 0 means no limit.
    pub maximum_attempts: Option<u32>,
}

impl RetryPolicy {
    /// The pause after `attempt`, if another may follow.
    pub fn pause_after(&self, attempt: u32) -> Option<Duration> {
        let first = self.initial_interval.map_or(Duration::from_secs(1), |span| span.0);
        let longest = self.maximum_interval.map_or(first.saturating_mul(100), |span| span.0);
        let seconds = first.as_secs_f64() * self.backoff_coefficient.unwrap_or(2.0).powf(f64::from(attempt - 1));
        let pause = Duration::try_from_secs_f64(seconds).unwrap_or(longest).min(longest);
        self.maximum_attempts.is_none_or(|most| most == 0 || attempt < most).then_some(pause)
    }
}

/// Fixed when a run is accepted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Terms {
    /// As the start gave them, so that a later link gets its own version's defaults.
    pub given: RunOptions,
    pub options: RunOptions,
    /// Each is unset where it would be the run itself.
    pub first_run: Option<RunId>,
    pub original_run: Option<RunId>,
    pub previous_run: Option<RunId>,
    pub chain_began: Option<Timestamp>,
    /// One less than its `attempt`.
    pub retries: u32,
    pub not_before: Option<Timestamp>,
    pub parent: Option<RunId>,
    pub inherits: Option<Inheritance>,
    /// Its code may wait for events, so they must be kept for it to look back on.
    pub listens: bool,
    /// It follows a continue-as-new, and so has its place already.
    #[serde(default)]
    pub continues: bool,
    #[serde(default)]
    pub keys: crate::LineKeys,
    /// Its organization's, unless that has no limits.
    #[serde(default)]
    pub plan: Option<Box<crate::Plan>>,
    /// It executes a draft, apart from production.
    pub test: bool,
    pub lineage: crate::Lineage,
    #[serde(default, skip_serializing_if = "crate::InheritedSignals::is_default")]
    pub inherited_signals: crate::InheritedSignals,
    /// Its input comes from a continue-as-new, either directly or through retries and resets.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_continued: bool,
}

/// What the first holder copies from an earlier run's history, which the scheduler does not have.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Inheritance {
    pub from: RunId,
    pub keeps: Keeps,
    /// A person has said that the steps which run again may repeat their changes.
    #[serde(default)]
    pub resend: bool,
}

impl Inheritance {
    pub fn resends(&self) -> bool {
        self.resend || self.keeps == Keeps::Results(None)
    }

    /// Whether this names a child that reported no change to its parent. Any other child starts again with nothing but
    /// its keys only if a person has asked for a resend.
    pub fn is_of_unchanged_child(&self) -> bool {
        self.keeps == Keeps::Keys && !self.resend
    }
}

/// Which results a run keeps. All but the first also keep the record of effects, and which steps were undone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Keeps {
    #[serde(rename = "UnreadSignals")]
    UnreadSignals,
    /// For a retry: the results up to the last change that was made, so that no change is made twice.
    #[serde(rename = "Undos")]
    Changes,
    /// For a reset: the results before this step. With no step, it is how earlier releases stored a resend.
    #[serde(rename = "Results")]
    Results(Option<StepId>),
    /// For a reset that names no step: all results but those of the steps that made the run fail.
    #[serde(rename = "ResultsAndChanges")]
    UpToFailure,
    /// As `UpToFailure`, with this JSON text as the output of this step.
    #[serde(rename = "Resolved")]
    Resolved(StepId, Bytes),
    /// No result, but the same idempotency keys.
    #[serde(rename = "Keys")]
    Keys,
}

impl Keeps {
    /// Whether it is for a reset, which reads the signals of the earlier run again.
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
