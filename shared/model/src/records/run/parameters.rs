//! The parameters with which a run is started, including its links to the other runs in its chain.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::time::Span;
use crate::{Document, Inheritance, Memo, Name, RunId, RunOptions, Signal, Timestamp};

/// The longest `activeTimeout` of a flow.
pub const FLOW_ACTIVE_MAX: Duration = Duration::from_secs(3600);

/// The start of a run, as a caller or a parent run requests it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StartSpec {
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
    pub skips_queues: bool,
    /// The fingerprint of a step's start options, if they have an idempotency key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fingerprint: Option<crate::Fingerprint>,
}

impl StartSpec {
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
            skips_queues: false,
            fingerprint: None,
        }
    }
}

/// The parameters that are fixed when a run is accepted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StartParameters {
    /// The options as the start gave them, so that a later run in the chain gets the defaults of its own version.
    pub given_options: RunOptions,
    pub options: RunOptions,
    /// The first run of the chain. This field and the next three are unset where they would refer to the run itself.
    pub first_run: Option<RunId>,
    pub original_run: Option<RunId>,
    pub previous_run: Option<RunId>,
    pub chain_started_at: Option<Timestamp>,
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
    pub queue_keys: crate::QueueKeys,
    /// The organization's plan, unless that plan has no limits.
    #[serde(default)]
    pub plan: Option<Box<crate::Plan>>,
    /// Whether this is a test run, which executes a draft and is isolated from production.
    pub test: bool,
    pub ancestry: crate::TriggerAncestry,
    #[serde(default, skip_serializing_if = "crate::InheritedSignals::is_default")]
    pub inherited_signals: crate::InheritedSignals,
    /// Whether the run's input comes from a continue-as-new, either directly or through retries and resets.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_continued: bool,
}
