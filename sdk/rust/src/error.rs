//! The errors that the client returns.

use serde::Deserialize;

use crate::Run;

/// An error from a client or a worker.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No run was started, because the run `run_id` already has the workflow id.
    #[error("{message}")]
    AlreadyStarted { run_id: String, message: String },
    /// The engine rejected the request.
    #[error(transparent)]
    Refused(Refusal),
    /// The run ended without completing, so it has no output.
    #[error("run {} ended as {}: {}", .0.id, .0.status, .0.error.as_ref().map_or("", |error| &error.message))]
    RunFailed(Box<Run>),
    /// The engine did not respond, so the request may or may not have taken effect.
    #[error("the engine did not answer")]
    Unreachable(#[source] reqwest::Error),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    /// An argument or a setting is invalid.
    #[error("{0}")]
    Invalid(String),
}

/// An error response from the API.
#[derive(Clone, Debug, Deserialize, thiserror::Error)]
#[serde(rename_all = "camelCase")]
#[error("{code}: {message}")]
pub struct Refusal {
    /// An error code, such as `RUN_NOT_FOUND`.
    pub code: String,
    pub message: String,
    pub run_id: Option<String>,
}

impl Refusal {
    pub(crate) fn is_transient(&self) -> bool {
        matches!(&*self.code, "UNAVAILABLE" | "OVERLOADED")
    }
}

impl Error {
    pub(crate) fn is_transient(&self) -> bool {
        match self {
            Self::Unreachable(error) => !error.is_builder(),
            Self::Refused(refusal) => refusal.is_transient(),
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
