//! The actions that callers take, such as a start or a signal, and the lookups in the store that those actions need.
//!
//! The scheduler carries out each action exactly once, and reads no store. When it needs an old record, it rejects the
//! command with a `LookupRequest`, and the sender repeats the command with a `LookupResult`. The result carries a
//! journal position. The scheduler either remembers everything after that position, or asks for a newer lookup.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{
    Acceptance, BatchOrder, Decision, Digest, Document, Ending, FactId, Fingerprint, Keeps, Launch, Memo, Name,
    Position, Receipt, Refusal, Run, RunId, Signal, Status, Timestamp, Trace, Update, Value, VersionChoice,
};

/// Asks the scheduler to carry out an action exactly once.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Act {
    pub organization: Name,
    /// The id to give to the run or the batch that the action creates.
    pub id: RunId,
    /// The idempotency key. A repeat with this key gets the first result. If the caller gave no key, this is `id`.
    pub key: Digest,
    pub evidence: Evidence,
    pub origin: crate::Origin,
    /// The caller's name.
    pub by: Name,
    pub trace: Option<Trace>,
    /// The batch that the action counts towards. The action is refused once that batch has stopped.
    pub batch: Option<RunId>,
    /// Whether to notify the sender when the run `id` responds or ends.
    pub watch: bool,
    pub action: Action,
    #[serde(default, skip_serializing_if = "Idempotency::is_unset")]
    pub idempotency: Idempotency,
}

/// What the scheduler uses, besides the main key, to recognize a repeat of a request.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Idempotency {
    /// The hash of the request's content. A later request with the same key and another fingerprint is refused.
    pub fingerprint: Option<Fingerprint>,
    /// Further keys, any of which marks a repeat. A request can be identified in several ways, such as by a header and
    /// by a CloudEvent's id.
    pub other_keys: Vec<Digest>,
    /// When the keys expire, if they must be honoured for longer than the usual day.
    pub kept_until: Option<Timestamp>,
}

impl Idempotency {
    fn is_unset(&self) -> bool {
        *self == Self::default()
    }
}

impl Act {
    pub fn keys(&self) -> Vec<Digest> {
        [&[self.key][..], &self.idempotency.other_keys].concat()
    }
}

/// Deploys several workflow versions atomically.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Deploy {
    pub versions: Vec<crate::Version>,
    pub as_draft: bool,
    pub as_published: bool,
    /// The catalog's position as the sender knew it, so that a late copy cannot undo a newer deploy.
    pub seen: Position,
}

/// What a caller asks the scheduler to do.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Action {
    #[serde(rename = "Start")]
    Start(Box<Launch>),
    #[serde(rename = "Deploy")]
    Deploy(Deploy),
    #[serde(rename = "Emit")]
    Emit { event: Name, body: Document, trigger: Value },
    #[serde(rename = "Signal")]
    Signal(Target, Signal),
    #[serde(rename = "Update")]
    Update(Target, Update),
    #[serde(rename = "Control")]
    Control(Target, Control, Option<String>),
    #[serde(rename = "Decide")]
    Decide { approval: FactId, decision: Decision, comment: Option<String> },
    #[serde(rename = "Redo")]
    Redo(Box<Redo>),
    #[serde(rename = "StartBatch")]
    StartBatch(Box<BatchOrder>),
    #[serde(rename = "StopBatch")]
    StopBatch(RunId),
    #[serde(rename = "Schedule")]
    Schedule { workflow: Name, name: Name, order: crate::ScheduleOrder },
    #[serde(rename = "Workflow")]
    Workflow(Name, crate::WorkflowOrder),
    /// A webhook request. `seen` is the position at which the sender read the URL and the signing secret that it
    /// checked the request against.
    #[serde(rename = "Webhook")]
    Webhook { workflow: Name, body: Document, trigger: Value, seen: Position },
    #[serde(rename = "Task")]
    Task(FactId, crate::task::TaskReport),
    /// Replays a dead letter. The request's idempotency key is `DeadLetter::replay_key`.
    #[serde(rename = "Replay")]
    Replay {
        event: Name,
        workflow: Option<Name>,
        body: Document,
        trigger: Value,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        signal: Option<Box<crate::UnreadSignal>>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Control {
    #[serde(rename = "Cancel")]
    Cancel,
    #[serde(rename = "Terminate")]
    Terminate,
    #[serde(rename = "Pause")]
    Pause,
    #[serde(rename = "Resume")]
    Resume,
    #[serde(rename = "Release")]
    Release,
}

/// A request to reset or rerun a run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Redo {
    pub run: RunId,
    pub acceptance: Acceptance,
    pub memo: Memo,
    pub version: VersionChoice,
    /// What a reset inherits from the run, or `None` for a rerun.
    pub keeps: Option<Keeps>,
    /// When the run ended, or was last seen open.
    pub ended_at: Timestamp,
    /// Whether the user accepts that side effects may be repeated.
    #[serde(default)]
    pub resend: bool,
}

impl Redo {
    /// Returns the key of the idempotency record that names the runs derived from `run`. That record is retained for as
    /// long as the run.
    pub fn mark(run: RunId) -> Digest {
        Digest::from(run).derive(&[b"done again"])
    }
}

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

/// The result of an action that was carried out, either now or by an earlier request with the same key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Acted {
    pub receipt: Receipt,
    /// The first run that the idempotency record names, if the scheduler has that run.
    pub run: Option<Box<Run>>,
}

/// Why the scheduler did not carry out a command. Nothing has changed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum NotDone {
    #[serde(rename = "Refused")]
    Refused(Refusal),
    #[serde(rename = "LookUp")]
    LookUp(Wanted),
    /// So many runs need a copy of a value that the sender must send the value by reference.
    #[serde(rename = "ByReference")]
    ByReference,
    /// The scheduler has no capacity now, and the sender should try again later.
    #[serde(rename = "Later")]
    Later,
}

impl From<Refusal> for NotDone {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

/// The records that the sender of a command must look up in the store, and the checks that it must make.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Wanted {
    pub receipts: Vec<Digest>,
    pub workflow_ids: Vec<String>,
    pub runs: Vec<RunId>,
    pub examination: Option<Box<crate::Examination>>,
    /// The results of earlier checks, which the sender must include when it repeats the command.
    pub judgements: Vec<crate::Judgement>,
}

impl Wanted {
    pub fn and(mut self, other: Self) -> Self {
        fn add<T: PartialEq>(list: &mut Vec<T>, more: Vec<T>) {
            list.retain(|item| !more.contains(item));
            list.extend(more);
        }
        add(&mut self.receipts, other.receipts);
        add(&mut self.workflow_ids, other.workflow_ids);
        add(&mut self.runs, other.runs);
        add(&mut self.judgements, other.judgements);
        match (&mut self.examination, other.examination) {
            // The remaining checks are requested next time, so that each request fits in a message.
            (Some(own), Some(more)) if own.checks.len() < 8 => add(&mut own.checks, more.checks),
            (own, more) => *own = own.take().or(more),
        }
        self
    }
}

/// What the store returned for a `LookupRequest`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Evidence {
    /// The store had recorded the journal at least up to this position.
    pub checked: Position,
    pub receipts: Vec<(Digest, Option<Receipt>)>,
    /// The latest run of each workflow id.
    pub workflow_ids: Vec<(String, Option<(RunId, Status)>)>,
    pub runs: Vec<(RunId, Option<Standing>)>,
    pub judgements: Vec<crate::Judgement>,
}

impl Evidence {
    /// Returns the result for a key that was generated after `position`. Such a key cannot be in the journal up to that
    /// position, so no lookup is needed.
    pub fn of_new(key: Digest, position: Position) -> Self {
        Self { checked: position, receipts: vec![(key, None)], ..Self::default() }
    }

    /// Returns the request that makes the same lookups again.
    pub fn subjects(&self) -> Wanted {
        fn keys_of<A: Clone, B>(pairs: &[(A, B)]) -> Vec<A> {
            pairs.iter().map(|(key, _)| key.clone()).collect()
        }
        Wanted {
            receipts: keys_of(&self.receipts),
            workflow_ids: keys_of(&self.workflow_ids),
            runs: keys_of(&self.runs),
            examination: None,
            judgements: self.judgements.clone(),
        }
    }
}

/// Everything that a parent, a reset or a rerun needs to know about a run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Standing {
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
    pub fn standing(&self) -> Standing {
        Standing {
            ending: self.ending().cloned(),
            next: self.ties().next_run,
            ended_at: self.ended_at(),
            is_taken_over: self.ties().next_run.is_some() && !self.is_followed_by_a_tick(),
            workflow: self.workflow.clone(),
            version: self.version.clone(),
            has_continued: self.terms().has_continued,
            effects: self.effects_report(),
            unknown_effect: self.first_unknown_effect(),
            undo_in_doubt: self.undo_in_doubt(),
        }
    }

    fn is_followed_by_a_tick(&self) -> bool {
        let options = &self.terms().options;
        let has_attempts = options.retry.is_some_and(|retry| retry.pause_after(self.terms().retries + 1).is_some());
        let was_not_retried = match self.ending() {
            Some(Ending::Completed(_)) => true,
            Some(Ending::Failed(error) | Ending::TimedOut(error)) => {
                !has_attempts || error.code.leaves_doubt() || self.change_against_retry().is_some()
            }
            _ => false,
        };
        options.cron.is_some() && was_not_retried
    }
}

/// Returns the digest that identifies an `Idempotency-Key`. `scope` separates uses of the same key for different kinds
/// of request.
pub fn idempotency_key(organization: &str, scope: &str, key: &[u8]) -> Digest {
    Digest::of(&[b"idempotency key", organization.as_bytes(), scope.as_bytes(), key])
}

/// Returns the digest of a start's idempotency key, which is the same for a start over HTTP and a start from a step.
pub fn start_key(organization: &str, workflow: &str, key: &[u8]) -> Digest {
    idempotency_key(organization, &format!("start {workflow}"), key)
}
