//! The HTTP API.

mod approvals;
mod auth;
mod batches;
mod control;
mod dead_letters;
mod error;
mod filter;
mod handlers;
mod history;
mod input;
mod posted;
mod runs;
mod schedules;
mod start;
mod stream;
mod workflows;

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::{Method, Uri};
use axum::routing::{get, post};
use stepwell_model::action::Control;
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
    let of_a_run = Router::new()
        .route("/", get(runs::get))
        .route("/steps", get(history::steps))
        .route("/timeline", get(history::timeline))
        .route("/logs", get(history::logs))
        .route("/egress", get(history::egress))
        .route("/payload", get(history::payload))
        .route("/stream", get(stream::stream))
        .route("/cancel", control::route(Control::Cancel))
        .route("/terminate", control::route(Control::Terminate))
        .route("/pause", control::route(Control::Pause))
        .route("/resume", control::route(Control::Resume))
        .route("/rerun", post(control::rerun))
        .route("/reset", post(control::reset))
        .route("/signals/{name}", post(handlers::signal))
        .route("/updates/{name}", post(handlers::update))
        .route("/queries/{name}", get(handlers::query));
    Router::new()
        .route("/v1/deployments", post(workflows::deploy))
        .route("/v1/workflows", get(workflows::list))
        .route("/v1/workflows/{name}", get(workflows::get))
        .route("/v1/workflows/{name}/pause", post(workflows::set_paused::<true>))
        .route("/v1/workflows/{name}/resume", post(workflows::set_paused::<false>))
        .route("/v1/workflows/{name}/runs", post(start::start))
        .route("/v1/runs", get(runs::list))
        .nest("/v1/runs/{run}", of_a_run.clone())
        .nest("/v1/workflow-ids/{workflow_id}", of_a_run)
        .route("/v1/events/{*name}", post(start::emit))
        .route("/v1/approvals", get(approvals::list))
        .route("/v1/approvals/{name}", get(approvals::get).post(approvals::decide))
        .route("/v1/schedules", get(schedules::list))
        .route("/v1/schedules/{workflow}/{name}", get(schedules::get))
        .route("/v1/schedules/{workflow}/{name}/pause", post(schedules::set_paused::<true>))
        .route("/v1/schedules/{workflow}/{name}/resume", post(schedules::set_paused::<false>))
        .route("/v1/schedules/{workflow}/{name}/fire", post(schedules::fire))
        .route("/v1/batches", get(batches::list).post(batches::start))
        .route("/v1/batches/{name}", get(batches::get))
        .route("/v1/batches/{name}/stop", post(batches::stop))
        .route("/v1/dead-letters", get(dead_letters::list))
        .fallback(async move |uri: Uri| refuse(Code::NotFound, format!("there is nothing at {}", uri.path())))
        .method_not_allowed_fallback(async move |method: Method, uri: Uri| {
            refuse(Code::MethodNotAllowed, format!("{} does not take {method}", uri.path()))
        })
        .with_state(ingress)
}
