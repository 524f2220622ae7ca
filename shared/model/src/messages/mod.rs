//! What services send to each other. Messages are not stored, but during an upgrade two releases exchange them.

mod action;
mod announcement;
mod batches;
mod claims;
mod command;
mod credentials;
mod notifications;
mod organizations;
mod overview;
mod query;
mod runs;
mod schedules;
mod tasks;
mod triggers;
mod unread_signals;
mod workflows;

pub use action::{Action, ActionRequest, ActionResult, Control, Deploy, Idempotency, ResetOrRerun};
pub use batches::{AdvanceBatch, BatchPage, GetBatches};
pub use claims::{Claim, Claimed, Dispatch, GetHistory, Grant, HistoryPage, Inspect, Offer, Report, Reported};
pub use command::{CommandWithReply, GetLimits, GetRebuild, Reply, SchedulerCommand};
pub use credentials::{
    AddKey, ConfirmCredential, CreateKey, CreateOrganization, Credential, GetKey, GetKeys, GetNatsUser, GetSecretNames,
    GetSecretValues, ReadSecret, RevokeKey, SecretRead, SecretValues, SetNatsPassword, SetSecret,
};
pub use notifications::{ExecutorNotification, IngressNotification, Watch};
pub use organizations::{GetOrganization, GetOrganizations, GetShard, SetOrganization};
pub use overview::{Activity, Executor, GetOverview, Overview};
pub use query::{
    Diagnose, Finding, ListDeadLetters, ListKvEntries, ListRuns, ListSnapshots, Listing, LookUp, Progress, Query,
    QueryWithAnswer, ReadChunk, ReadHistory, ReadKvEntry, ReadProgress, ReadRun,
};
pub use runs::{GetApprovals, GetDerivedRuns, GetOpenRuns, GetRun, GetState};
pub use schedules::{GetSchedules, ProvideTickLookups, ScheduleChange};
pub use tasks::{GetQueues, QueueStats, ReportTask, TakeTasks, TakenTask, TakenTasks, TaskReport};
pub use triggers::{GetWebhook, OpenWebhook, Trigger, Triggered};
pub use unread_signals::{GetUnreadSignals, SettleUnreadSignals, UndeliveredSignal, UnreadSignalsStep};
pub use workflows::{Deployed, GetPins, GetVersion, GetVersions, GetWorkflows, WorkflowChange};
