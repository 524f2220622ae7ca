//! Deploying and publishing workflows, and setting up their test runs.

use std::borrow::Cow;
use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use stepwell_model::bundle::Sources;
use stepwell_model::time::Span;
use stepwell_model::{Name, RunId, Timestamp};

use crate::WorkflowView;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Project")]
pub struct DeployRequest {
    pub files: Sources,
    #[serde(default)]
    pub draft: bool,
    /// The versions not to deploy, by workflow name. An existing workflow stays unchanged if the files build to one of
    /// its listed versions.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub skip: BTreeMap<Name, Vec<Name>>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Deployment<'a> {
    /// The current state of every workflow that the files define.
    pub workflows: Vec<WorkflowView<'a>>,
    /// The workflows that stayed unchanged because of `skip`, each with the version that the files build to.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub skipped: BTreeMap<Name, Name>,
}

#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Drafts {
    pub workflows: Option<Vec<Name>>,
}

#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ChosenVersion {
    pub version: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Version")]
pub struct VersionView {
    pub version: Name,
    pub deployed_at: Timestamp,
    pub published: bool,
    pub draft: bool,
}

#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Listen")]
pub struct ListenRequest {
    pub timeout: Option<Span>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Listener<'a> {
    /// The id of the test run that the next trigger will start.
    pub run_id: Option<RunId>,
    pub workflow: WorkflowView<'a>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Pins<'a> {
    pub pins: BTreeMap<Cow<'a, str>, Cow<'a, RawValue>>,
}
