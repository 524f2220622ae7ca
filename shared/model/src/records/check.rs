//! The checks that a value must pass before it starts a run.

use serde::{Deserialize, Serialize};

use crate::{Digest, Name, Value};

/// A check, held as source text that was validated when the workflow was deployed.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Check {
    /// A trigger's `if`.
    #[serde(rename = "Filter")]
    Filter(Name),
    /// An `inputSchema`.
    #[serde(rename = "Schema")]
    Schema(Name),
}

impl Check {
    pub fn text(&self) -> &str {
        let (Self::Filter(text) | Self::Schema(text)) = self;
        text
    }

    pub fn id(&self) -> Digest {
        match self {
            Self::Filter(text) => Digest::of(&[b"filter", text.as_bytes()]),
            Self::Schema(text) => Digest::of(&[b"schema", text.as_bytes()]),
        }
    }
}

/// Checks that the sender of a command must make for the scheduler, because the value travels by reference.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CheckRequest {
    pub checks: Vec<Check>,
    pub input: Value,
    pub trigger: Option<Value>,
}

/// A check's id and its result. An error says why the value does not pass.
pub type CheckResult = (Digest, Result<(), String>);
