//! The actions that callers take, such as a start or a signal. The scheduler carries out each action exactly once.

use serde::{Deserialize, Serialize};

use crate::{
    Acceptance, BatchSpec, Decision, Digest, Document, Fingerprint, HistoryEventId, IdempotencyRecord,
    InheritanceScope, LookupResult, Memo, Name, Position, Run, RunId, Signal, StartSpec, Target, Timestamp, Trace,
    Update, Value, VersionChoice,
};

/// Asks the scheduler to carry out an action exactly once.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ActionRequest {
    pub organization: Name,
    /// The id to give to the run or the batch that the action creates.
    pub id: RunId,
    /// The idempotency key. A repeat with this key gets the first result. If the caller gave no key, this is `id`.
    pub key: Digest,
    pub lookup_result: LookupResult,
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
    pub retained_until: Option<Timestamp>,
}

impl Idempotency {
    fn is_unset(&self) -> bool {
        *self == Self::default()
    }
}

impl ActionRequest {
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
    Start(Box<StartSpec>),
    #[serde(rename = "Deploy")]
    Deploy(Deploy),
    #[serde(rename = "Emit")]
    Emit { event: Name, body: Document, trigger: Value },
    #[serde(rename = "Signal")]
    Signal { target: Target, signal: Signal },
    #[serde(rename = "Update")]
    Update { target: Target, update: Update },
    #[serde(rename = "Control")]
    Control { target: Target, control: Control, reason: Option<String> },
    #[serde(rename = "Decide")]
    Decide { approval: HistoryEventId, decision: Decision, comment: Option<String> },
    #[serde(rename = "Redo")]
    ResetOrRerun(Box<ResetOrRerun>),
    #[serde(rename = "StartBatch")]
    StartBatch(Box<BatchSpec>),
    #[serde(rename = "StopBatch")]
    StopBatch(RunId),
    #[serde(rename = "Schedule")]
    Schedule { workflow: Name, name: Name, change: crate::messages::ScheduleChange },
    #[serde(rename = "Workflow")]
    Workflow { workflow: Name, change: crate::messages::WorkflowChange },
    /// A webhook request. `seen` is the position at which the sender read the URL and the signing secret that it
    /// checked the request against.
    #[serde(rename = "Webhook")]
    Webhook { workflow: Name, body: Document, trigger: Value, seen: Position },
    #[serde(rename = "Task")]
    Task { id: HistoryEventId, report: crate::messages::TaskReport },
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
pub struct ResetOrRerun {
    pub run: RunId,
    pub acceptance: Acceptance,
    pub memo: Memo,
    pub version: VersionChoice,
    /// What a reset inherits from the run, or `None` for a rerun.
    pub scope: Option<InheritanceScope>,
    /// When the run ended, or was last seen open.
    pub ended_at: Timestamp,
    /// Whether the user accepts that side effects may be repeated.
    #[serde(default)]
    pub resend: bool,
}

impl ResetOrRerun {
    /// Returns the key of the idempotency record that names the runs derived from `run`. That record is retained for as
    /// long as the run.
    pub fn record_key(run: RunId) -> Digest {
        Digest::from(run).derive(&[b"done again"])
    }
}

/// The result of an action that was carried out, either now or by an earlier request with the same key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ActionResult {
    pub idempotency_record: IdempotencyRecord,
    /// The first run that the idempotency record names, if the scheduler has that run.
    pub run: Option<Box<Run>>,
}
