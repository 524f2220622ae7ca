//! The commands that the scheduler accepts, and its replies. Any command may arrive twice or late without doing harm.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::messages::{
    ActionRequest, ActionResult, AddKey, AdvanceBatch, Claim, Claimed, ConfirmCredential, CreateKey,
    CreateOrganization, Deployed, GetApprovals, GetBatches, GetDerivedRuns, GetHistory, GetKey, GetKeys, GetNatsUser,
    GetOpenRuns, GetOrganization, GetOrganizations, GetOverview, GetPins, GetQueues, GetRun, GetSchedules,
    GetSecretNames, GetSecretValues, GetShard, GetState, GetUnreadSignals, GetVersion, GetVersions, GetWebhook,
    GetWorkflows, HistoryPage, OpenWebhook, Overview, ProvideTickLookups, QueueStats, ReadSecret, Report, ReportTask,
    Reported, RevokeKey, SecretRead, SecretValues, SetNatsPassword, SetOrganization, SetSecret, SettleUnreadSignals,
    TakeTasks, TakenTasks, Trigger, Triggered,
};
use crate::{
    ApiKey, BatchJob, HistoryEventId, Limits, LookupRequest, Name, NatsUser, Organization, Page, Position, Rebuild,
    Refusal, Rejection, Run, Shard, StateChange, Timestamp, UnreadSignals, Version,
};

/// A command with the type of its reply.
pub trait CommandWithReply: Into<SchedulerCommand> {
    type Reply: DeserializeOwned;
}

/// Each row has the tag under which the message is sent, the message's type, and the type of its reply.
macro_rules! commands {
    ($($tag:literal: $name:ident -> $reply:ty,)*) => {
        #[derive(Clone, Debug, Serialize, Deserialize)]
        pub enum SchedulerCommand { $(#[serde(rename = $tag)] $name($name),)* }

        /// A reply is encoded without its variant, because the sender knows which command it sent.
        #[derive(Clone, Debug, PartialEq, Serialize)]
        #[serde(untagged)]
        #[expect(clippy::large_enum_variant, reason = "a reply is encoded at once")]
        pub enum Reply { $($name($reply),)* }

        $(
            impl From<$name> for SchedulerCommand {
                fn from(request: $name) -> Self { Self::$name(request) }
            }
            impl CommandWithReply for $name { type Reply = $reply; }
        )*
    };
}

commands! {
    "Act": ActionRequest -> Result<ActionResult, Rejection>,
    "Trigger": Trigger -> Result<Triggered, Rejection>,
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
    "GetState": GetState -> Option<Vec<(Position, StateChange)>>,
    "GetApprovals": GetApprovals -> Vec<(Timestamp, HistoryEventId)>,
    "GetBatches": GetBatches -> Vec<BatchJob>,
    "AdvanceBatch": AdvanceBatch -> Option<Box<BatchJob>>,
    "GetSchedules": GetSchedules -> Vec<crate::Schedule>,
    "InformTicks": ProvideTickLookups -> LookupRequest,
    "GetLeftovers": GetUnreadSignals -> Vec<UnreadSignals>,
    "SettleLeftovers": SettleUnreadSignals -> Result<Option<UnreadSignals>, Rejection>,
    "TakeTasks": TakeTasks -> TakenTasks,
    "ReportTask": ReportTask -> Result<bool, Refusal>,
    "GetQueues": GetQueues -> Vec<QueueStats>,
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
    "GetRedos": GetDerivedRuns -> Vec<Option<crate::DerivedRuns>>,
}

impl SchedulerCommand {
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

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetLimits;

/// Asks for the shard's latest rebuild.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetRebuild;
