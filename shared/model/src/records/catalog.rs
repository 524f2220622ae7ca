//! Organizations, and the workflows that they have deployed.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{BlobRef, Check, Digest, Name, RunId, RunOptions, Template, Timestamp};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Organization {
    pub name: Name,
    pub shard: crate::Shard,
}

/// The settings that a platform admin has chosen for an organization. They are stored on the organization's own shard.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct OrganizationSettings {
    /// The largest number of runs that may execute at once.
    pub concurrency: Option<std::num::NonZeroU32>,
    /// The organization's plan. The default is `standard`.
    pub plan: Option<Name>,
    /// The pool of executors that execute the organization's runs. The default is `default`.
    pub pool: Option<Name>,
}

/// One immutable version of a workflow.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Version {
    /// The id is derived from the source text, so the same content is the same version.
    pub id: Name,
    pub code: Program,
    pub definition: Definition,
}

/// The name, triggers and options that a workflow declares.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Definition {
    pub name: Name,
    pub triggers: Vec<TriggerRule>,
    /// Whether the workflow's code may have no side effects, which makes running it again always safe.
    pub read_only: bool,
    pub workflow_id: Option<Template>,
    pub options: RunOptions,
    /// Whether the workflow's code may wait for events.
    pub listens: bool,
    #[serde(default)]
    pub concurrency: Option<crate::Concurrency>,
    #[serde(default)]
    pub throttle: Option<crate::Rate<Template>>,
    #[serde(default)]
    pub schedules: Vec<crate::ScheduleRule>,
    pub description: Option<String>,
    pub input_schema: Option<Check>,
    /// The workflow's webhook, for which `triggers` also has a rule.
    pub webhook: Option<crate::Webhook>,
    pub is_flow: bool,
    /// A hash of the names of a flow's steps that have no id. Such steps are named after their positions in the flow.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unnamed_steps: Option<Digest>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub step_defaults: Option<StepDefaults>,
}

/// The default options for a workflow's steps and tasks, each of which may override them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StepDefaults {
    pub idempotent: Option<bool>,
    pub retries: Option<u32>,
    pub backoff: Option<crate::time::Span>,
    pub timeout: Option<crate::time::Span>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Program {
    /// An encoded [`crate::bundle::Bundle`].
    #[serde(rename = "Script")]
    Script(BlobRef),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TriggerRule {
    /// The name of the [`crate::Topic`] that the trigger listens to.
    pub event: Name,
    /// If this is set, the event is sent as this signal to the run that has the workflow id.
    pub signal: Option<Name>,
    /// Whether to start that run if it is not open.
    #[serde(default)]
    pub start: bool,
    pub filter: Option<Check>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Published {
    pub version: Version,
    pub at: Timestamp,
}

/// The settings of a workflow that apply to all its versions.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Controls {
    /// The version that was deployed last, which test runs execute.
    pub draft: Name,
    /// Whether the workflow's triggers are turned off.
    pub off: bool,
    /// The secret part of the webhook's URL.
    pub webhook_token: Option<Digest>,
    pub listening: Option<Listening>,
    /// The token came from a backup, and does not work until an admin confirms it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub webhook_unconfirmed: bool,
}

/// A draft that is listening: the next time one of its triggers fires, a test run with this id starts.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Listening {
    pub run_id: RunId,
    pub until: Timestamp,
}
