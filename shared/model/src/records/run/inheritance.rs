//! What a retry or a reset copies from the history of an earlier run.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{RunId, StepId};

/// What a run inherits from an earlier run's history. The first holder copies it, because the scheduler does not have
/// that history.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Inheritance {
    pub from: RunId,
    pub scope: InheritanceScope,
    /// Whether a user has allowed the steps that run again to repeat their side effects.
    #[serde(default)]
    pub resend: bool,
}

impl Inheritance {
    pub fn resends(&self) -> bool {
        self.resend || self.scope == InheritanceScope::Results(None)
    }

    /// Returns whether `from` is a child run that reported no side effect to its parent. For any other child, the scope
    /// is `Keys` only if a user has asked for a resend.
    pub fn is_of_unchanged_child(&self) -> bool {
        self.scope == InheritanceScope::Keys && !self.resend
    }
}

/// Which results a run inherits. Every scope except `UnreadSignals` also inherits the record of side effects, and which
/// steps were undone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum InheritanceScope {
    #[serde(rename = "UnreadSignals")]
    UnreadSignals,
    /// A retry inherits the results up to the last side effect, so that no side effect happens twice.
    #[serde(rename = "Undos")]
    UpToLastEffect,
    /// A reset inherits the results before this step. `None` is how earlier releases stored a resend.
    #[serde(rename = "Results")]
    Results(Option<StepId>),
    /// A reset that names no step inherits all results, except the results of the steps that made the run fail.
    #[serde(rename = "ResultsAndChanges")]
    UpToFailure,
    /// The run inherits as with `UpToFailure`, and this step gets this JSON text as its output.
    #[serde(rename = "Resolved", serialize_with = "crate::codec::pair")]
    Resolved { step: StepId, output: Bytes },
    /// The run inherits no result, but uses the same idempotency keys.
    #[serde(rename = "Keys")]
    Keys,
}

impl InheritanceScope {
    /// Returns whether this is the scope of a reset, which reads the earlier run's signals again.
    pub fn has_results(&self) -> bool {
        matches!(self, Self::Results(_) | Self::UpToFailure | Self::Resolved { .. })
    }
}
