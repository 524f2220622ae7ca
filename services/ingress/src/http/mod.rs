//! The HTTP API.

mod auth;
mod dead_letters;
mod error;
mod history;
mod input;
mod runs;
mod start;
mod workflows;

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::{Method, Uri};
use axum::routing::{get, post};
use stepwell_model::{Code, Refusal};

pub(crate) use auth::Keys;
pub(crate) use input::{BodyBudget, check_size, parse_json};

use crate::Ingress;
use error::ApiError;

type Shared = State<Arc<Ingress>>;
type Answer = Result<axum::response::Response, ApiError>;

pub(crate) fn routes(ingress: Arc<Ingress>) -> Router {
    std::sync::LazyLock::force(&error::REFUSALS);
    let refuse = |code, message| ApiError::from(Refusal::new(code, message));
    Router::new()
        .route("/v1/deployments", post(workflows::deploy))
        .route("/v1/workflows", get(workflows::list))
        .route("/v1/workflows/{name}", get(workflows::get))
        .route("/v1/workflows/{name}/pause", post(workflows::set_paused::<true>))
        .route("/v1/workflows/{name}/resume", post(workflows::set_paused::<false>))
        .route("/v1/workflows/{name}/runs", post(start::start))
        .route("/v1/runs", get(runs::list))
        .route("/v1/runs/{id}", get(runs::get))
        .route("/v1/runs/{id}/steps", get(history::steps))
        .route("/v1/runs/{id}/timeline", get(history::timeline))
        .route("/v1/runs/{id}/logs", get(history::logs))
        .route("/v1/runs/{id}/egress", get(history::egress))
        .route("/v1/runs/{id}/payload", get(history::payload))
        .route("/v1/dead-letters", get(dead_letters::list))
        .fallback(async move |uri: Uri| refuse(Code::NotFound, format!("there is nothing at {}", uri.path())))
        .method_not_allowed_fallback(async move |method: Method, uri: Uri| {
            refuse(Code::MethodNotAllowed, format!("{} does not take {method}", uri.path()))
        })
        .with_state(ingress)
}
