//! Organizations, and the workflows that they have set up.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{BlobRef, Check, Digest, Name, RunId, RunOptions, Template, Timestamp};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Organization {
    pub name: Name,
    pub shard: crate::Shard,
}

/// What a platform admin has set for an organization. It is kept on the organization's own shard.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct OrganizationSettings {
    /// Of runs that execute at once.
    pub concurrency: Option<std::num::NonZeroU32>,
    /// Unset for `standard`.
    pub plan: Option<Name>,
    /// The executors that take its runs. Unset for `default`.
    pub pool: Option<Name>,
}

/// One immutable version of a workflow.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Version {
    /// Derived from the source text, so the same content is the same version.
    pub id: Name,
    pub code: Program,
    pub definition: Definition,
}

/// What a workflow declares of itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Definition {
    pub name: Name,
    pub triggers: Vec<TriggerRule>,
    /// Its code may change nothing outside, so running it again is always safe.
    pub read_only: bool,
    pub workflow_id: Option<Template>,
    pub options: RunOptions,
    /// Its code may wait for events.
    pub listens: bool,
    #[serde(default)]
    pub concurrency: Option<crate::Concurrency>,
    #[serde(default)]
    pub throttle: Option<crate::Rate<Template>>,
    #[serde(default)]
    pub schedules: Vec<crate::ScheduleRule>,
    pub description: Option<String>,
    pub input_schema: Option<Check>,
    /// It has a trigger for this too.
    pub webhook: Option<crate::Webhook>,
    pub is_flow: bool,
    /// Of the names of a flow's steps that have no id, which go by their places.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unnamed_steps: Option<Digest>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub step_defaults: Option<StepDefaults>,
}

/// Options for each step and task of a workflow that does not set them itself.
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
    /// The name of a [`crate::Topic`].
    pub event: Name,
    /// The event goes to the run with the workflow's id as this signal.
    pub signal: Option<Name>,
    /// And starts that run if it is not open.
    #[serde(default)]
    pub start: bool,
    pub filter: Option<Check>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Published {
    pub version: Version,
    pub at: Timestamp,
}

/// What is set for a workflow, whichever its version.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Controls {
    /// The version that was deployed last, which test runs execute.
    pub draft: Name,
    /// Its triggers do not fire.
    pub off: bool,
    /// The secret part of its webhook's URL.
    pub webhook_token: Option<Digest>,
    pub listening: Option<Listening>,
    /// The token came from a backup, and does not work until an admin confirms it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub webhook_unconfirmed: bool,
}

/// The next trigger of the draft starts a test run with this id.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Listening {
    pub run_id: RunId,
    pub until: Timestamp,
}

/// A workflow as the scheduler tells of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Deployed {
    pub published: Option<Published>,
    pub draft: Version,
    /// Runs are accepted, and wait.
    pub paused: bool,
    pub controls: Controls,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum WorkflowOrder {
    #[serde(rename = "SetOff")]
    SetOff(bool),
    #[serde(rename = "SetPaused")]
    SetPaused(bool),
    /// With no time, it stops listening.
    #[serde(rename = "Listen")]
    Listen(Option<std::time::Duration>),
    /// With no JSON text, the step is not pinned any more.
    #[serde(rename = "Pin")]
    Pin(String, Option<bytes::Bytes>),
    #[serde(rename = "ReplaceWebhookUrl")]
    ReplaceWebhookUrl,
}
