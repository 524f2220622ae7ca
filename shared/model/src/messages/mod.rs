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

pub use action::{Act, Acted, Action, Control, Deploy, Idempotency, Redo};
pub use batches::{AdvanceBatch, BatchPage, GetBatches};
pub use claims::{Claim, Claimed, Dispatch, GetHistory, Grant, HistoryPage, Inspect, Offer, Report, Reported};
pub use command::{Command, GetLimits, GetRebuild, Reply, Request};
pub use credentials::{
    AddKey, ConfirmCredential, CreateKey, CreateOrganization, Credential, GetKey, GetKeys, GetNatsUser, GetSecretNames,
    GetSecretValues, ReadSecret, RevokeKey, SecretRead, SecretValues, SetNatsPassword, SetSecret,
};
pub use notifications::{Notice, Tidings, Watch};
pub use organizations::{GetOrganization, GetOrganizations, GetShard, SetOrganization};
pub use overview::{Activity, Executor, GetOverview, Overview};
pub use query::{
    Diagnose, Finding, ListCells, ListDeadLetters, ListRuns, ListSnapshots, Listing, LookUp, Progress, Query, Question,
    ReadCell, ReadChunk, ReadHistory, ReadProgress, ReadRun,
};
pub use runs::{GetApprovals, GetOpenRuns, GetRedos, GetRun, GetState};
pub use schedules::{GetSchedules, InformTicks, ScheduleOrder};
pub use tasks::{GetQueues, QueueStand, ReportTask, TakeTasks, TakenTask, TakenTasks, TaskReport};
pub use triggers::{GetWebhook, OpenWebhook, Trigger, Triggered};
pub use unread_signals::{GetLeftovers, LeftoverLetter, LeftoverStep, SettleLeftovers};
pub use workflows::{Deployed, GetPins, GetVersion, GetVersions, GetWorkflows, WorkflowOrder};
