//! The requests that stop, pause or restart a run.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use stepwell_model::{Name, VersionChoice};

use crate::json::even_null;

#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Why")]
pub struct ControlRequest {
    pub reason: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Rerun")]
pub struct RerunRequest {
    /// Run it again even if it has unknown effects.
    #[serde(default)]
    pub resend: bool,
    #[serde(default)]
    pub version: VersionChoice,
}

#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Reset")]
pub struct ResetRequest {
    pub step: Option<Name>,
    pub occurrence: Option<u32>,
    /// Let the steps that run again repeat changes that have taken effect, or may have.
    #[serde(default)]
    pub resend: bool,
    /// The named step has worked after all. It does not run again, and gives this.
    #[serde(default, deserialize_with = "even_null")]
    #[schemars(with = "Option<serde_json::Value>")]
    pub output: Option<Box<RawValue>>,
    #[serde(default)]
    pub version: VersionChoice,
}
