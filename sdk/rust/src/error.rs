//! What a client's call can fail with.

use serde::Deserialize;

use crate::Run;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// That run has the workflow id.
    #[error("{message}")]
    AlreadyStarted { run_id: String, message: String },
    #[error(transparent)]
    Refused(Refusal),
    /// The run ended without an output.
    #[error("run {} ended as {}: {}", .0.id, .0.status, .0.error.as_ref().map_or("", |error| &error.message))]
    RunFailed(Box<Run>),
    /// A change may or may not have been made.
    #[error("the engine did not answer")]
    Unreachable(#[source] reqwest::Error),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error("{0}")]
    Invalid(String),
}

#[derive(Clone, Debug, Deserialize, thiserror::Error)]
#[serde(rename_all = "camelCase")]
#[error("{code}: {message}")]
pub struct Refusal {
    /// Such as `RUN_NOT_FOUND`.
    pub code: String,
    pub message: String,
    pub run_id: Option<String>,
}

impl Refusal {
    pub(crate) fn may_pass(&self) -> bool {
        matches!(&*self.code, "UNAVAILABLE" | "OVERLOADED")
    }
}

impl Error {
    pub(crate) fn may_pass(&self) -> bool {
        match self {
            Self::Unreachable(error) => !error.is_builder(),
            Self::Refused(refusal) => refusal.may_pass(),
            _ => false,
        }
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        match (&*refusal.code, refusal.run_id.clone()) {
            ("WORKFLOW_ID_IN_USE" | "WORKFLOW_ID_REUSED", Some(run_id)) => {
                Self::AlreadyStarted { run_id, message: refusal.message }
            }
            _ => Self::Refused(refusal),
        }
    }
}
