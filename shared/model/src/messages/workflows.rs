//! Commands that read and change workflows.

use serde::{Deserialize, Serialize};

use crate::{Controls, Name, Published, Version};

/// A workflow as the scheduler reports it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Deployed {
    pub published: Option<Published>,
    pub draft: Version,
    /// Whether the workflow is paused. New runs are still accepted, and they wait.
    pub paused: bool,
    pub controls: Controls,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum WorkflowChange {
    #[serde(rename = "SetOff")]
    SetOff(bool),
    #[serde(rename = "SetPaused")]
    SetPaused(bool),
    /// Makes the draft listen for this long. `None` makes the draft stop listening.
    #[serde(rename = "Listen")]
    Listen(Option<std::time::Duration>),
    /// Pins a step's output to this JSON text. `None` removes the pin.
    #[serde(rename = "Pin")]
    Pin { step: String, output: Option<bytes::Bytes> },
    #[serde(rename = "ReplaceWebhookUrl")]
    ReplaceWebhookUrl,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetVersion {
    pub organization: Name,
    pub workflow: Name,
    pub version: Name,
}

/// Asks for the newest versions of an organization's workflow, each with the time when it was first deployed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetVersions {
    pub organization: Name,
    pub workflow: Name,
}

/// Asks for the pinned step outputs of an organization's workflow.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetPins {
    pub organization: Name,
    pub workflow: Name,
}

/// Asks for a page of an organization's workflows, ordered by name.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetWorkflows {
    pub organization: Name,
    pub from: Name,
}
