//! Converts refusals into HTTP responses.

use std::sync::LazyLock;

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use prometheus::IntCounterVec;
use stepwell_model::bundle::Problem;
use stepwell_model::{Code, Refusal, label};
use stepwell_telemetry::counter_by;
use stepwell_views::{ErrorResponse, RefusalView};

pub(crate) static REFUSALS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counter_by("http_refusals_total", "code", &["OVERLOADED", "UNAVAILABLE"], "Requests that got an error")
});

/// The return type of every handler.
pub(crate) type ApiResult = Result<Response, ApiError>;

pub(crate) struct ApiError {
    refusal: Refusal,
    /// The problems for which a deploy was refused.
    problems: Vec<Problem>,
}

impl From<Refusal> for ApiError {
    fn from(refusal: Refusal) -> Self {
        Self { refusal, problems: Vec::new() }
    }
}

impl From<Vec<Problem>> for ApiError {
    fn from(problems: Vec<Problem>) -> Self {
        let lines: Vec<String> = problems.iter().map(Problem::to_string).collect();
        Self { refusal: Refusal::new(Code::InvalidWorkflow, lines.join("\n")), problems }
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let (status, hint) = match self.refusal.code {
            Code::Unauthenticated | Code::CredentialUnconfirmed => {
                (StatusCode::UNAUTHORIZED, Some((header::WWW_AUTHENTICATE, "Bearer")))
            }
            Code::InvalidSignature => (StatusCode::UNAUTHORIZED, None),
            Code::Forbidden => (StatusCode::FORBIDDEN, None),
            Code::NotFound
            | Code::WorkflowNotFound
            | Code::RunNotFound
            | Code::VersionNotFound
            | Code::DeadLetterNotFound
            | Code::KeyNotFound
            | Code::OrganizationNotFound
            | Code::SecretNotFound
            | Code::StepNotFound
            | Code::ApprovalNotFound
            | Code::BatchNotFound
            | Code::ScheduleNotFound
            | Code::QueryNotFound => (StatusCode::NOT_FOUND, None),
            Code::MethodNotAllowed => (StatusCode::METHOD_NOT_ALLOWED, None),
            Code::WorkflowIdInUse
            | Code::WorkflowIdReused
            | Code::RunClosed
            | Code::AlreadyReset
            | Code::WouldRepeatChange
            | Code::NothingToRelease
            | Code::WorkflowOff
            | Code::WorkflowLive
            | Code::NoWorkflowTriggered
            | Code::LastAdminKey
            | Code::OrganizationExists
            | Code::ApprovalDecided
            | Code::BatchEnded
            | Code::LeaseExpired
            | Code::ConcurrentChange => (StatusCode::CONFLICT, None),
            Code::UpdateRejected | Code::UpdateFailed | Code::QueryFailed | Code::IdempotencyKeyReused => {
                (StatusCode::UNPROCESSABLE_ENTITY, None)
            }
            Code::PayloadExpired => (StatusCode::GONE, None),
            Code::PayloadTooLarge => (StatusCode::PAYLOAD_TOO_LARGE, None),
            Code::Overloaded | Code::ConcurrencyLimit | Code::RunsWaitingLimit | Code::SignalLimit => {
                (StatusCode::TOO_MANY_REQUESTS, Some((header::RETRY_AFTER, "1")))
            }
            Code::Unavailable => (StatusCode::SERVICE_UNAVAILABLE, Some((header::RETRY_AFTER, "1"))),
            _ => (StatusCode::BAD_REQUEST, None),
        };
        REFUSALS.with_label_values(&[label(self.refusal.code)]).inc();
        let error = RefusalView { problems: self.problems, ..self.refusal.into() };
        let mut response = (status, Json(ErrorResponse { error })).into_response();
        if let Some((name, value)) = hint {
            response.headers_mut().insert(name, HeaderValue::from_static(value));
        }
        response
    }
}
