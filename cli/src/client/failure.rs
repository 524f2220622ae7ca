//! Describes why a request failed, and what the user can do next.

use std::fmt;

use reqwest::StatusCode;
use stepwell_model::{Code, RunId};
use stepwell_views::ErrorResponse;
use url::Url;

#[derive(Debug)]
pub(super) struct Failure {
    message: String,
    code: Option<Code>,
    /// The run that the request conflicts with.
    run: Option<RunId>,
    /// Whether the same request may succeed later.
    pub is_transient: bool,
}

impl Failure {
    pub fn unreachable(url: &Url, error: impl Into<anyhow::Error>) -> Self {
        let message = format!("cannot reach {url} ({}); is `stepwell dev` running?", error.into().root_cause());
        Self { message, code: None, run: None, is_transient: true }
    }

    pub fn refused(url: &Url, status: StatusCode, body: &str) -> Self {
        let is_transient = status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS;
        let Ok(ErrorResponse { error }) = serde_json::from_str(body) else {
            return Self { message: format!("{url} answered {status}"), code: None, run: None, is_transient };
        };
        let message = format!("{} [{}]", error.message, error.code);
        Self { message, code: error.code.known(), run: error.run_id, is_transient }
    }

    pub fn no_such_run(name: &str) -> Self {
        let message = format!("there is no run with the id or workflow id {name:?} [RUN_NOT_FOUND]");
        Self { message, code: Some(Code::RunNotFound), run: None, is_transient: false }
    }

    fn advice(&self) -> Option<String> {
        Some(match (self.code?, &self.run) {
            (Code::WorkflowNotFound, _) => "See: stepwell workflows".to_owned(),
            (Code::RunNotFound, _) => "See: stepwell runs".to_owned(),
            (Code::ApprovalNotFound, _) => "See: stepwell approvals".to_owned(),
            (Code::BatchNotFound | Code::BatchEnded, _) => "See: stepwell batches".to_owned(),
            (Code::ScheduleNotFound, _) => "See: stepwell schedules".to_owned(),
            (Code::StepNotFound, _) => "`stepwell show` lists a run's steps.".to_owned(),
            (Code::WorkflowIdInUse, Some(run)) => {
                format!("See: stepwell show {run}\nTo free the id: stepwell cancel {run}")
            }
            (Code::WorkflowIdReused, Some(run)) => format!("To repeat it all the same: stepwell rerun {run}"),
            (_, run) => format!("See: stepwell show {}", run.as_ref()?),
        })
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.advice().map_or(Ok(()), |advice| write!(f, "\n{advice}"))
    }
}

impl std::error::Error for Failure {}

pub fn has_code(error: &anyhow::Error, code: Code) -> bool {
    error.downcast_ref::<Failure>().is_some_and(|failure| failure.code == Some(code))
}
