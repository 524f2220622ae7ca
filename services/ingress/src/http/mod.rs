//! The HTTP API.

mod approvals;
mod auth;
mod batches;
mod bodies;
mod console;
mod control;
mod dead_letters;
mod deployments;
mod error;
mod filter;
mod handlers;
mod history;
mod input;
mod keys;
mod lists;
mod masking;
mod mcp;
mod openapi;
mod organizations;
mod overview;
mod posted;
mod restored;
mod routes;
mod runs;
mod schedules;
mod secrets;
mod sessions;
mod start;
mod stream;
mod tasks;
mod testing;
mod tools;
mod webhooks;
mod workflows;

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::{Method, Uri};
use stepwell_model::{Code, Refusal};

pub(crate) use auth::Keys;
pub use auth::Need;
pub(crate) use bodies::BodyBudget;
pub use openapi::openapi;
pub use routes::{Route, routes};
pub(crate) use webhooks::Webhooks;

use crate::Ingress;
use error::ApiError;

type Shared = State<Arc<Ingress>>;
type Answer = Result<axum::response::Response, ApiError>;

fn keyed_routes() -> Router<Arc<Ingress>> {
    routes().into_iter().fold(Router::new(), |router, route| router.route(&route.path, route.handler))
}

pub(crate) fn router(ingress: Arc<Ingress>) -> Router {
    std::sync::LazyLock::force(&error::REFUSALS);
    let refuse = |code, message| ApiError::from(Refusal::new(code, message));
    keyed_routes()
        .merge(console::routes())
        .route("/openapi.json", axum::routing::get(async || axum::Json(openapi())))
        .route(webhooks::PATH, axum::routing::post(webhooks::receive).put(webhooks::receive))
        .fallback(async move |uri: Uri| refuse(Code::NotFound, format!("there is nothing at {}", uri.path())))
        .method_not_allowed_fallback(async move |method: Method, uri: Uri| {
            refuse(Code::MethodNotAllowed, format!("{} does not take {method}", uri.path()))
        })
        .with_state(ingress)
}
