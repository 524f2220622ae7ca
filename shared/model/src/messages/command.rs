//! The commands that the scheduler accepts, and its replies. Any command may arrive twice or late without doing harm.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::messages::{
    Act, Acted, AddKey, AdvanceBatch, Claim, Claimed, ConfirmCredential, CreateKey, CreateOrganization, Deployed,
    GetApprovals, GetBatches, GetHistory, GetKey, GetKeys, GetLeftovers, GetNatsUser, GetOpenRuns, GetOrganization,
    GetOrganizations, GetOverview, GetPins, GetQueues, GetRedos, GetRun, GetSchedules, GetSecretNames, GetSecretValues,
    GetShard, GetState, GetVersion, GetVersions, GetWebhook, GetWorkflows, HistoryPage, InformTicks, OpenWebhook,
    Overview, QueueStand, ReadSecret, Report, ReportTask, Reported, RevokeKey, SecretRead, SecretValues,
    SetNatsPassword, SetOrganization, SetSecret, SettleLeftovers, TakeTasks, TakenTasks, Trigger, Triggered,
};
use crate::{
    ApiKey, BatchJob, Change, FactId, Leftovers, Limits, Name, NatsUser, NotDone, Organization, Page, Position,
    Rebuild, Refusal, Run, Shard, Timestamp, Version, Wanted,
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

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetLimits;

/// Asks for the shard's latest rebuild.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetRebuild;
