//! Lookups in the store, which the sender of a command makes for the scheduler.
//!
//! The scheduler reads no store. When it needs an old record, it rejects the command with a [`Wanted`], and the sender
//! repeats the command with an [`LookupResult`]. The result carries a journal position. The scheduler either remembers
//! everything after that position, or asks for a newer lookup. A step's lookup is stored in its run's history.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Digest, Ending, IdempotencyRecord, Name, Position, Refusal, Run, RunId, Status, Timestamp};

/// The run that an action is aimed at.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Target {
    #[serde(rename = "Run")]
    Run(RunId),
    /// The latest run with this workflow id.
    #[serde(rename = "WorkflowId")]
    WorkflowId(String),
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Run(id) => write!(f, "the id {id}"),
            Self::WorkflowId(id) => write!(f, "the workflow id {id:?}"),
        }
    }
}

/// Why the scheduler did not carry out a command. Nothing has changed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Rejection {
    /// The command is wrong or not allowed, and the caller gets this error. The other variants ask for a repeat.
    #[serde(rename = "Refused")]
    Refused(Refusal),
    /// The sender must make this lookup, and repeat the command with the result.
    #[serde(rename = "LookUp")]
    LookUp(LookupRequest),
    /// So many runs need a copy of a value that the sender must send the value by reference.
    #[serde(rename = "ByReference")]
    ByReference,
    /// The scheduler has no capacity now, and the sender should try again later.
    #[serde(rename = "Later")]
    Later,
}

impl From<Refusal> for Rejection {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

/// The records that the sender of a command must look up in the store, and the checks that it must make.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LookupRequest {
    pub idempotency_records: Vec<Digest>,
    pub workflow_ids: Vec<String>,
    pub runs: Vec<RunId>,
    pub checks: Option<Box<crate::CheckRequest>>,
    /// The results of earlier checks, which the sender must include when it repeats the command.
    pub check_results: Vec<crate::CheckResult>,
}

impl LookupRequest {
    pub fn and(mut self, other: Self) -> Self {
        fn add<T: PartialEq>(list: &mut Vec<T>, more: Vec<T>) {
            list.retain(|item| !more.contains(item));
            list.extend(more);
        }
        add(&mut self.idempotency_records, other.idempotency_records);
        add(&mut self.workflow_ids, other.workflow_ids);
        add(&mut self.runs, other.runs);
        add(&mut self.check_results, other.check_results);
        match (&mut self.checks, other.checks) {
            // The remaining checks are requested next time, so that each request fits in a message.
            (Some(own), Some(more)) if own.checks.len() < 8 => add(&mut own.checks, more.checks),
            (own, more) => *own = own.take().or(more),
        }
        self
    }
}

/// What the store returned for a `LookupRequest`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LookupResult {
    /// The store had recorded the journal at least up to this position.
    pub position: Position,
    pub idempotency_records: Vec<(Digest, Option<IdempotencyRecord>)>,
    /// The latest run of each workflow id.
    pub workflow_ids: Vec<(String, Option<(RunId, Status)>)>,
    pub runs: Vec<(RunId, Option<RunSummary>)>,
    pub check_results: Vec<crate::CheckResult>,
}

impl LookupResult {
    /// Returns the result for a key that was generated after `position`. Such a key cannot be in the journal up to that
    /// position, so no lookup is needed.
    pub fn of_new(key: Digest, position: Position) -> Self {
        Self { position, idempotency_records: vec![(key, None)], ..Self::default() }
    }

    /// Returns the request that makes the same lookups again.
    pub fn to_request(&self) -> LookupRequest {
        fn keys_of<A: Clone, B>(pairs: &[(A, B)]) -> Vec<A> {
            pairs.iter().map(|(key, _)| key.clone()).collect()
        }
        LookupRequest {
            idempotency_records: keys_of(&self.idempotency_records),
            workflow_ids: keys_of(&self.workflow_ids),
            runs: keys_of(&self.runs),
            checks: None,
            check_results: self.check_results.clone(),
        }
    }
}

/// Everything that a parent, a reset or a rerun needs to know about a run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunSummary {
    pub ending: Option<Ending>,
    pub next: Option<RunId>,
    #[serde(default)]
    pub ended_at: Option<Timestamp>,
    /// Whether `next` continues the same piece of work, as opposed to being the next tick of a cron.
    #[serde(default)]
    pub is_taken_over: bool,
    #[serde(default)]
    pub workflow: Name,
    #[serde(default)]
    pub version: Name,
    #[serde(default)]
    pub has_continued: bool,
    #[serde(default)]
    pub effects: crate::EffectsReport,
    /// A description of a side effect whose outcome is unknown, if the run has such an effect.
    #[serde(default)]
    pub unknown_effect: Option<String>,
    /// A description of a side effect of an undo that is not known to have succeeded, if the run has such an effect.
    #[serde(default)]
    pub undo_in_doubt: Option<String>,
}

impl Run {
    pub fn summary(&self) -> RunSummary {
        RunSummary {
            ending: self.ending().cloned(),
            next: self.state().next_run,
            ended_at: self.ended_at(),
            is_taken_over: self.state().next_run.is_some() && !self.is_followed_by_cron_tick(),
            workflow: self.workflow.clone(),
            version: self.version.clone(),
            has_continued: self.parameters().has_continued,
            effects: self.effects_report(),
            unknown_effect: self.first_unknown_effect(),
            undo_in_doubt: self.undo_in_doubt(),
        }
    }

    fn is_followed_by_cron_tick(&self) -> bool {
        let options = &self.parameters().options;
        let has_attempts =
            options.retry.is_some_and(|retry| retry.backoff_after(self.parameters().retries + 1).is_some());
        let was_not_retried = match self.ending() {
            Some(Ending::Completed(_)) => true,
            Some(Ending::Failed(error) | Ending::TimedOut(error)) => {
                !has_attempts || error.code.may_leave_unrecorded_effect() || self.effect_against_retry().is_some()
            }
            _ => false,
        };
        options.cron.is_some() && was_not_retried
    }
}
