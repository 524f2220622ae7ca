//! What the scheduler is asked, and what it answers. Any command may arrive twice or late, and is harmless then.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::access::{
    ConfirmCredential, CreateKey, CreateOrganization, GetKeys, GetNatsUser, GetSecretNames, GetSecretValues, NatsUser,
    ReadSecret, RevokeKey, SecretRead, SecretValues, SetNatsPassword, SetSecret,
};
use crate::action::{Act, Acted, Evidence, NotDone, Target, Wanted};
use crate::overview::{GetOverview, Overview};
use crate::query::{Cursor, ListRuns, Page};
use crate::task::{GetQueues, QueueStand, ReportTask, TakeTasks, TakenTasks};
use crate::{
    ApiKey, BatchJob, Change, Deployed, Digest, Document, Fact, FactId, GetLeftovers, Holder, Leftovers, Limits, Name,
    NodeId, Organization, Position, Program, Rebuild, Refusal, Run, RunId, SettleLeftovers, Shard, StateKey, Timestamp,
    Trace, TriggerMessage, Value, Version,
};

/// A command with the type of its reply.
pub trait Request: Into<Command> {
    type Reply: DeserializeOwned;
}

/// Each row has the tag under which the message is sent, the message's type, and the type of its reply.
macro_rules! commands {
    ($($tag:literal: $name:ident -> $reply:ty,)*) => {
        #[derive(Clone, Debug, Serialize, Deserialize)]
        pub enum Command { $(#[serde(rename = $tag)] $name($name),)* }

        /// Encoded without its variant, since the sender knows what it asked.
        #[derive(Clone, Debug, PartialEq, Serialize)]
        #[serde(untagged)]
        #[expect(clippy::large_enum_variant, reason = "a reply is encoded at once")]
        pub enum Reply { $($name($reply),)* }

        $(
            impl From<$name> for Command {
                fn from(request: $name) -> Self { Self::$name(request) }
            }
            impl Request for $name { type Reply = $reply; }
        )*
    };
}

commands! {
    "Act": Act -> Result<Acted, NotDone>,
    "Trigger": Trigger -> Result<Triggered, NotDone>,
    "SetOrganization": SetOrganization -> Result<(), Refusal>,
    "GetOrganization": GetOrganization -> crate::OrganizationSettings,
    "AddKey": AddKey -> (),
    "CreateKey": CreateKey -> Result<ApiKey, Refusal>,
    "RevokeKey": RevokeKey -> Result<ApiKey, Refusal>,
    "GetKeys": GetKeys -> Vec<ApiKey>,
    "CreateOrganization": CreateOrganization -> Result<ApiKey, Refusal>,
    "SetNatsPassword": SetNatsPassword -> Result<NatsUser, Refusal>,
    "GetNatsUser": GetNatsUser -> Option<NatsUser>,
    "ConfirmCredential": ConfirmCredential -> (),
    "SetSecret": SetSecret -> Result<Timestamp, Refusal>,
    "GetSecretNames": GetSecretNames -> Vec<(Name, Timestamp)>,
    "GetSecretValues": GetSecretValues -> Option<SecretValues>,
    "ReadSecret": ReadSecret -> SecretRead,
    "Claim": Claim -> Claimed,
    "Report": Report -> Reported,
    "GetRun": GetRun -> Option<Box<Run>>,
    "GetHistory": GetHistory -> Option<HistoryPage>,
    "GetVersion": GetVersion -> Option<Version>,
    "GetState": GetState -> Option<Vec<(Position, Change)>>,
    "GetApprovals": GetApprovals -> Vec<(Timestamp, FactId)>,
    "GetBatches": GetBatches -> Vec<BatchJob>,
    "AdvanceBatch": AdvanceBatch -> Option<Box<BatchJob>>,
    "GetSchedules": GetSchedules -> Vec<crate::Schedule>,
    "InformTicks": InformTicks -> Wanted,
    "GetLeftovers": GetLeftovers -> Vec<Leftovers>,
    "SettleLeftovers": SettleLeftovers -> Result<Option<Leftovers>, NotDone>,
    "TakeTasks": TakeTasks -> TakenTasks,
    "ReportTask": ReportTask -> Result<bool, Refusal>,
    "GetQueues": GetQueues -> Vec<QueueStand>,
    "GetOverview": GetOverview -> Overview,
    "GetOpenRuns": GetOpenRuns -> Page<Run>,
    "GetKey": GetKey -> Option<(ApiKey, Shard)>,
    "GetOrganizations": GetOrganizations -> Vec<Organization>,
    "GetWorkflows": GetWorkflows -> Vec<Deployed>,
    "GetVersions": GetVersions -> Vec<(Timestamp, Name)>,
    "GetPins": GetPins -> Option<crate::Memo>,
    "GetWebhook": GetWebhook -> Option<OpenWebhook>,
    "GetShard": GetShard -> Option<Shard>,
    "GetLimits": GetLimits -> Limits,
    "GetRebuild": GetRebuild -> Option<Rebuild>,
    "GetRedos": GetRedos -> Vec<Option<crate::Redos>>,
}

impl Command {
    /// Executors run users' code, so they act only through the runs that they hold.
    pub fn is_open_to_executors(&self) -> bool {
        matches!(
            self,
            Self::Claim(_)
                | Self::Report(_)
                | Self::GetHistory(_)
                | Self::GetState(_)
                | Self::GetLimits(_)
                | Self::ReadSecret(_)
        )
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Trigger {
    pub organization: Name,
    pub message: TriggerMessage,
    /// By NATS's clock.
    pub published_at: Timestamp,
    pub event: Name,
    pub body: Document,
    pub trigger: Value,
    /// Of its message id.
    pub key: Option<Digest>,
    pub evidence: Evidence,
    pub trace: Option<Trace>,
    /// What the ingress found wrong with the message.
    pub fault: Option<Refusal>,
    /// Set if it has a key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fingerprint: Option<crate::Fingerprint>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Triggered {
    /// It began a run, or reached one.
    #[serde(rename = "Started")]
    Started,
    /// It came before, or its workflow id did.
    #[serde(rename = "Repeated")]
    Repeated,
    /// The `if` of each trigger passed it over.
    #[serde(rename = "Filtered")]
    Filtered,
    #[serde(rename = "DeadLetter")]
    DeadLetter,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SetOrganization {
    pub organization: Name,
    pub settings: crate::OrganizationSettings,
    /// The shard's position as the sender knew it, so that a late copy cannot undo a newer change.
    pub seen: Position,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetOrganization(pub Name);

/// For shard 0. It also adds the key's organization, if that is new.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AddKey(pub ApiKey);

/// A message of the WORK stream: a run wants an executor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Dispatch {
    pub shard: Shard,
    pub run: RunId,
    /// The number that the claim will get.
    pub claim: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Claim {
    pub pool: Name,
    pub dispatch: Dispatch,
    pub holder: Holder,
    /// The executor runs nothing else.
    pub alone: bool,
    /// The executor has read the history up to here.
    pub from: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Claimed {
    #[serde(rename = "Granted")]
    Granted(Grant),
    /// Its holder is not known to be dead. The dispatch should come round again.
    #[serde(rename = "StillHeld")]
    StillHeld,
    /// The run may be what stops executors: claim this dispatch with nothing else running.
    #[serde(rename = "OnlyAlone")]
    OnlyAlone(Dispatch),
    /// The dispatch is out of date.
    #[serde(rename = "Gone")]
    Gone,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    /// Its number.
    pub claim: u32,
    pub code: Program,
    pub read_only: bool,
    pub history: HistoryPage,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub step_defaults: Option<crate::StepDefaults>,
}

/// Part of the end of a history, which only the scheduler may have yet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HistoryPage {
    /// Of the whole history.
    pub length: u32,
    /// The place of the first of `facts`. Those before it are in the store, or were not asked for.
    pub index: u32,
    pub facts: Vec<Fact>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub run: RunId,
    /// The fence: it is different for every claim.
    pub holder: Holder,
    /// How many facts were reported before these under this claim.
    pub offset: u32,
    pub facts: Vec<Fact>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reported {
    #[serde(rename = "Committed")]
    Committed,
    /// The sender does not hold the run any more, and must stop.
    #[serde(rename = "NotHolder")]
    NotHolder,
    /// An earlier report is missing, or this one has facts that a holder cannot report.
    #[serde(rename = "Invalid")]
    Invalid,
}

/// Gives nothing for a run that is closed and in the store.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetRun {
    pub organization: Name,
    pub target: Target,
    pub watch: Option<Watch>,
}

/// When to send the run to the ingress that asked, once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Watch {
    #[serde(rename = "End")]
    End,
    /// At its end, or when it responds.
    #[serde(rename = "Answer")]
    Answer,
    #[serde(rename = "Change")]
    Change,
}

impl Watch {
    /// For a run that has just changed.
    pub fn is_due(self, run: &Run) -> bool {
        !run.is_open() || self == Self::Change || (self == Self::Answer && run.ties().responded.is_some())
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetHistory {
    pub run: RunId,
    pub from: u32,
}

/// What an executor says of itself with each batch of commands.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Offer {
    pub pool: Name,
    pub slots: usize,
    pub free: usize,
}

/// What the scheduler tells one executor. Any of it may be lost, and is made up for then.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Notice {
    /// Something was added to the history of a run that it holds.
    #[serde(rename = "News")]
    News(RunId),
    /// A run that it last had wants an executor.
    #[serde(rename = "Resume")]
    Resume(Dispatch),
}

/// What the scheduler tells one ingress, which asks again from time to time anyway.
#[derive(Serialize, Deserialize)]
pub enum Tidings<R> {
    #[serde(rename = "Run")]
    Run(R),
    /// A queue of an organization has tasks.
    #[serde(rename = "Tasks")]
    Tasks(Name, Name),
    /// A run of an organization has ended with unread signals.
    #[serde(rename = "Leftovers")]
    Leftovers(Name),
    /// A secret of the shard has changed at this position, so the runs that follow may hold its value.
    #[serde(rename = "SecretsChanged")]
    SecretsChanged(Shard, Position),
}

/// For any executor: replay a run, and give the answer to one of its queries.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Inspect {
    pub shard: Shard,
    pub run: RunId,
    pub code: Program,
    pub name: Name,
    /// JSON text.
    pub argument: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetVersion {
    pub organization: Name,
    pub workflow: Name,
    pub version: Name,
}

/// The changes to a key that the store may lack, oldest first. Nothing if they are too many for now.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetState(pub StateKey);

/// Open ones, newest first.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetApprovals {
    pub organization: Name,
    pub run: Option<RunId>,
    pub include_test: bool,
    pub before: Option<(Timestamp, FactId)>,
    pub limit: usize,
}

/// Newest first.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetBatches {
    pub organization: Name,
    pub only_running: bool,
}

/// Takes a batch that nobody works on, or says how far the work has come. Gives the batch if the sender should go on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AdvanceBatch {
    pub organization: Name,
    pub batch: RunId,
    pub worker: NodeId,
    pub page: Option<BatchPage>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BatchPage {
    pub from: Option<Cursor>,
    /// Nothing at the end.
    pub next: Option<Cursor>,
    pub runs: u64,
    pub last_skip: Option<String>,
}

/// A page of one organization's schedules, from this one on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetSchedules(pub crate::ScheduleId);

/// Brings evidence to the ticks that a reuse policy holds up. Gives what such ticks still want.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct InformTicks {
    pub organization: Name,
    pub evidence: Evidence,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetKey(pub Digest);

/// The newest of a workflow, each with when it was first deployed. This and the next two name its organization and it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetVersions(pub Name, pub Name);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetPins(pub Name, pub Name);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetWebhook(pub Name, pub Name);

/// What a request is checked against.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OpenWebhook {
    pub token: Digest,
    pub webhook: crate::Webhook,
    /// The signature's, if it is set.
    pub sealed_secret: Option<bytes::Bytes>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unconfirmed: bool,
}

/// For shard 0.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetShard(pub Name);

/// A page of workflows, by name.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetWorkflows {
    pub organization: Name,
    pub from: Name,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetLimits;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetOpenRuns(pub ListRuns);

/// For shard 0.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetOrganizations;

/// The latest.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetRebuild;

/// The resets and re-runs that were made from each of these runs. The answer is `None` where only the store can tell.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetRedos {
    pub runs: Vec<RunId>,
}
