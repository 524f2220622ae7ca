//! The requests that stop, pause or restart a run.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use stepwell_model::{Name, VersionChoice};

use crate::json::null_as_some;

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
    /// Allows the rerun even if the run has side effects whose outcome is unknown.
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
    /// Allows the steps that run again to repeat side effects that have happened or may have happened.
    #[serde(default)]
    pub resend: bool,
    /// The output to record for `step`, if you know that the step succeeded. The step does not run again, and returns
    /// this value.
    #[serde(default, deserialize_with = "null_as_some")]
    #[schemars(with = "Option<serde_json::Value>")]
    pub output: Option<Box<RawValue>>,
    #[serde(default)]
    pub version: VersionChoice,
}
