//! What callers have done to runs, exactly once, and how the scheduler learns what only the store knows.
//!
//! The scheduler reads no store. When it needs an old record, it says which, and the sender asks again with
//! [`Evidence`]. That carries a position: the scheduler remembers all that is newer, or asks for newer evidence.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{
    Acceptance, BatchOrder, Decision, Digest, Document, Ending, FactId, Fingerprint, Keeps, Launch, Memo, Name,
    Position, Receipt, Refusal, Run, RunId, Signal, Status, Timestamp, Trace, Update, Value, VersionChoice,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Act {
    pub organization: Name,
    /// For the run or the batch that it makes.
    pub id: RunId,
    /// A repeat with this key gets the first receipt. Without one of the caller's, it is `id`.
    pub key: Digest,
    pub evidence: Evidence,
    pub origin: crate::Origin,
    /// Who the caller is.
    pub by: Name,
    pub trace: Option<Trace>,
    /// It counts towards this batch, and is refused once that has stopped.
    pub batch: Option<RunId>,
    /// Tell the sender when the run `id` has an answer.
    pub watch: bool,
    pub action: Action,
    #[serde(default, skip_serializing_if = "Idempotency::is_unset")]
    pub idempotency: Idempotency,
}

/// How a repeat of a request is known, besides by its key.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Idempotency {
    /// A later request with one of its keys and another fingerprint is refused.
    pub fingerprint: Option<Fingerprint>,
    /// A request can be identified in several ways, such as by a header and by a CloudEvent's id. Each marks a repeat.
    pub other_keys: Vec<Digest>,
    /// Set if the keys must be honoured for longer than the usual day.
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

/// All or none.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Deploy {
    pub versions: Vec<crate::Version>,
    pub as_draft: bool,
    pub as_published: bool,
    /// The catalog's position as the sender knew it, so that a late copy cannot undo a newer deploy.
    pub seen: Position,
}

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
    /// `seen` is from when the sender read the URL and the signature's secret that it has checked the request against.
    #[serde(rename = "Webhook")]
    Webhook { workflow: Name, body: Document, trigger: Value, seen: Position },
    #[serde(rename = "Task")]
    Task(FactId, crate::task::TaskReport),
    /// Of a dead letter. The act's key is the letter's mark.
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

/// A re-run or a reset.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Redo {
    pub run: RunId,
    pub acceptance: Acceptance,
    pub memo: Memo,
    pub version: VersionChoice,
    /// Nothing for a re-run.
    pub keeps: Option<Keeps>,
    /// When the run ended, or was last seen open.
    pub ended_at: Timestamp,
    /// The person accepts that changes may be made again.
    #[serde(default)]
    pub resend: bool,
}

impl Redo {
    /// The key of a receipt that stays as long as the run, and names the runs that were made from it.
    pub fn mark(run: RunId) -> Digest {
        Digest::from(run).derive(&[b"done again"])
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Target {
    #[serde(rename = "Run")]
    Run(RunId),
    /// Its latest run.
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Acted {
    pub receipt: Receipt,
    /// The receipt's first, if the scheduler has it.
    pub run: Option<Box<Run>>,
}

/// Why nothing has changed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum NotDone {
    #[serde(rename = "Refused")]
    Refused(Refusal),
    #[serde(rename = "LookUp")]
    LookUp(Wanted),
    /// So many runs want a copy of a value that it must be sent by reference.
    #[serde(rename = "ByReference")]
    ByReference,
    /// There is no room now.
    #[serde(rename = "Later")]
    Later,
}

impl From<Refusal> for NotDone {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Wanted {
    pub receipts: Vec<Digest>,
    pub workflow_ids: Vec<String>,
    pub runs: Vec<RunId>,
    pub examination: Option<Box<crate::Examination>>,
    /// To be handed back.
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
            // The rest is asked for next time, so that each question fits in a message.
            (Some(own), Some(more)) if own.checks.len() < 8 => add(&mut own.checks, more.checks),
            (own, more) => *own = own.take().or(more),
        }
        self
    }
}

/// What the store had.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Evidence {
    /// It covers the journal at least up to here.
    pub checked: Position,
    pub receipts: Vec<(Digest, Option<Receipt>)>,
    /// The latest run of each.
    pub workflow_ids: Vec<(String, Option<(RunId, Status)>)>,
    pub runs: Vec<(RunId, Option<Standing>)>,
    pub judgements: Vec<crate::Judgement>,
}

impl Evidence {
    /// For a key that was made after `checked`, and so cannot be in the journal up to there.
    pub fn of_new(key: Digest, checked: Position) -> Self {
        Self { checked, receipts: vec![(key, None)], ..Self::default() }
    }

    pub fn subjects(&self) -> Wanted {
        fn firsts<A: Clone, B>(pairs: &[(A, B)]) -> Vec<A> {
            pairs.iter().map(|(first, _)| first.clone()).collect()
        }
        Wanted {
            receipts: firsts(&self.receipts),
            workflow_ids: firsts(&self.workflow_ids),
            runs: firsts(&self.runs),
            examination: None,
            judgements: self.judgements.clone(),
        }
    }
}

/// All that a parent, a reset or a re-run needs to know of a run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Standing {
    pub ending: Option<Ending>,
    pub next: Option<RunId>,
    #[serde(default)]
    pub ended_at: Option<Timestamp>,
    /// `next` does the same piece of work, unlike the next tick of a cron.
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
    /// Each of these two names such a change, if the run has one.
    #[serde(default)]
    pub unknown_effect: Option<String>,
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

/// What an `Idempotency-Key` is known by. `scope` keeps one key apart on different requests.
pub fn idempotency_key(organization: &str, scope: &str, key: &[u8]) -> Digest {
    Digest::of(&[b"idempotency key", organization.as_bytes(), scope.as_bytes(), key])
}

/// The same for a start over HTTP and from a step.
pub fn start_key(organization: &str, workflow: &str, key: &[u8]) -> Digest {
    idempotency_key(organization, &format!("start {workflow}"), key)
}
