//! The commands that the scheduler accepts, and its replies. Any command may arrive twice or late without doing harm.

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

        /// A reply is encoded without its variant, because the sender knows which command it sent.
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
    /// Returns whether an executor may send this command. Executors run users' code, so they may act only through the
    /// runs that they hold.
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

/// Delivers a message from an organization's trigger stream to the scheduler.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Trigger {
    pub organization: Name,
    pub message: TriggerMessage,
    /// When the message was published, by the clock of NATS.
    pub published_at: Timestamp,
    pub event: Name,
    pub body: Document,
    pub trigger: Value,
    /// The digest of the message id, if the message has an id.
    pub key: Option<Digest>,
    pub evidence: Evidence,
    pub trace: Option<Trace>,
    /// What the ingress found wrong with the message.
    pub fault: Option<Refusal>,
    /// The fingerprint of the message's content, which is set if `key` is set.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fingerprint: Option<crate::Fingerprint>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Triggered {
    /// The message started a run or reached a run.
    #[serde(rename = "Started")]
    Started,
    /// The message, or the workflow id that it leads to, is a duplicate.
    #[serde(rename = "Repeated")]
    Repeated,
    /// The `if` of every trigger filtered the message out.
    #[serde(rename = "Filtered")]
    Filtered,
    #[serde(rename = "DeadLetter")]
    DeadLetter,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SetOrganization {
    pub organization: Name,
    pub settings: crate::OrganizationSettings,
    /// The shard's position as the sender knew it, so that a late copy of the command cannot undo a newer change.
    pub seen: Position,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetOrganization(pub Name);

/// Asks shard 0 to add an API key, and also the key's organization if that is new.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AddKey(pub ApiKey);

/// A message on the WORK stream, which says that a run needs an executor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Dispatch {
    pub shard: Shard,
    pub run: RunId,
    /// The number that the claim will get.
    pub claim: u32,
}

/// An executor's request to become the holder of a dispatched run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Claim {
    pub pool: Name,
    pub dispatch: Dispatch,
    pub holder: Holder,
    /// Whether the executor offers exclusive execution, which means that it runs nothing else.
    pub alone: bool,
    /// The executor has already read the history up to this index.
    pub from: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Claimed {
    #[serde(rename = "Granted")]
    Granted(Grant),
    /// The run's holder is not known to be dead. The dispatch should be delivered again later.
    #[serde(rename = "StillHeld")]
    StillHeld,
    /// The run may be what crashes executors. The executor must claim this dispatch for exclusive execution.
    #[serde(rename = "OnlyAlone")]
    OnlyAlone(Dispatch),
    /// The dispatch is out of date.
    #[serde(rename = "Gone")]
    Gone,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    /// The claim's number.
    pub claim: u32,
    pub code: Program,
    pub read_only: bool,
    pub history: HistoryPage,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub step_defaults: Option<crate::StepDefaults>,
}

/// A page from the end of a history, which the store may not have yet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HistoryPage {
    /// The length of the whole history.
    pub length: u32,
    /// The index of the first of `events`. Earlier history events are in the store, or were not requested.
    pub index: u32,
    pub facts: Vec<Fact>,
}

/// The history events that a claim's holder asks the scheduler to append to a run's history.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub run: RunId,
    /// The fencing token, which is different for every claim.
    pub holder: Holder,
    /// The number of history events that were reported earlier under this claim.
    pub offset: u32,
    pub facts: Vec<Fact>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reported {
    #[serde(rename = "Committed")]
    Committed,
    /// The sender no longer holds the run, and must stop.
    #[serde(rename = "NotHolder")]
    NotHolder,
    /// An earlier report is missing, or this report has history events that a holder may not report.
    #[serde(rename = "Invalid")]
    Invalid,
}

/// Asks for a run's record. The reply is `None` for a run that is closed and already in the store.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetRun {
    pub organization: Name,
    pub target: Target,
    pub watch: Option<Watch>,
}

/// When the scheduler should send a run to the ingress that asked for it. Each watch fires once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Watch {
    #[serde(rename = "End")]
    End,
    /// The watch fires when the run responds or ends.
    #[serde(rename = "Answer")]
    Answer,
    #[serde(rename = "Change")]
    Change,
}

impl Watch {
    /// Returns whether the watch fires for `run`, which has just changed.
    pub fn is_due(self, run: &Run) -> bool {
        !run.is_open() || self == Self::Change || (self == Self::Answer && run.ties().responded.is_some())
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetHistory {
    pub run: RunId,
    pub from: u32,
}

/// The pool and capacity that an executor reports with each batch of commands.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Offer {
    pub pool: Name,
    pub slots: usize,
    pub free: usize,
}

/// A notification from the scheduler to one executor. Any notification may be lost, and the system recovers from that.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Notice {
    /// The history of a run that the executor holds has new events.
    #[serde(rename = "News")]
    News(RunId),
    /// A run that this executor held last needs an executor again.
    #[serde(rename = "Resume")]
    Resume(Dispatch),
}

/// A notification from the scheduler to one ingress. The ingress also polls, so a notification may be lost.
#[derive(Serialize, Deserialize)]
pub enum Tidings<R> {
    #[serde(rename = "Run")]
    Run(R),
    /// A task queue of an organization has tasks.
    #[serde(rename = "Tasks")]
    Tasks(Name, Name),
    /// A run of this organization has ended with unread signals.
    #[serde(rename = "Leftovers")]
    Leftovers(Name),
    /// A secret of the shard changed at this position, so the runs that are sent afterwards may contain its value.
    #[serde(rename = "SecretsChanged")]
    SecretsChanged(Shard, Position),
}

/// Asks any executor to replay a run and answer one of the run's queries.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Inspect {
    pub shard: Shard,
    pub run: RunId,
    pub code: Program,
    pub name: Name,
    /// The query's argument as JSON text.
    pub argument: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetVersion {
    pub organization: Name,
    pub workflow: Name,
    pub version: Name,
}

/// Asks for the changes to a key that the store may lack, oldest first. The reply is `None` while there are too many.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetState(pub StateKey);

/// Asks for the open approvals, newest first.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetApprovals {
    pub organization: Name,
    pub run: Option<RunId>,
    pub include_test: bool,
    pub before: Option<(Timestamp, FactId)>,
    pub limit: usize,
}

/// Asks for an organization's batches, newest first.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetBatches {
    pub organization: Name,
    pub only_running: bool,
}

/// Claims a batch that no ingress is working on, or reports progress on a batch. The reply has the batch if the sender
/// should continue.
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
    /// Where the next page starts, or `None` after the last page.
    pub next: Option<Cursor>,
    pub runs: u64,
    pub last_skip: Option<String>,
}

/// Asks for a page of one organization's schedules, starting at this schedule.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetSchedules(pub crate::ScheduleId);

/// Supplies a lookup result to the schedule ticks that a reuse policy blocks. The reply has the lookups that blocked
/// ticks still need.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct InformTicks {
    pub organization: Name,
    pub evidence: Evidence,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetKey(pub Digest);

/// Asks for the newest versions of an organization's workflow, each with the time when it was first deployed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetVersions(pub Name, pub Name);

/// Asks for the pinned step outputs of an organization's workflow.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetPins(pub Name, pub Name);

/// Asks for the webhook of an organization's workflow.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetWebhook(pub Name, pub Name);

/// What an ingress checks a webhook request against.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OpenWebhook {
    pub token: Digest,
    pub webhook: crate::Webhook,
    /// The encrypted signing secret, if that secret is set.
    pub sealed_secret: Option<bytes::Bytes>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unconfirmed: bool,
}

/// Asks shard 0 which shard an organization is on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetShard(pub Name);

/// Asks for a page of an organization's workflows, ordered by name.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetWorkflows {
    pub organization: Name,
    pub from: Name,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetLimits;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetOpenRuns(pub ListRuns);

/// Asks shard 0 for all organizations.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetOrganizations;

/// Asks for the shard's latest rebuild.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetRebuild;

/// Asks for the resets and reruns that were derived from each of these runs. The reply has `None` for a run that must
/// be looked up in the store.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetRedos {
    pub runs: Vec<RunId>,
}
