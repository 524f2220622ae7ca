//! The HTTP API.
//!
//! Imports go in one direction. `response` and `request` are at the bottom, and the handlers use them. `routes` lists the
//! handlers, and the router and the OpenAPI document are made from that list.

mod access;
mod agents;
mod console;
mod openapi;
mod request;
mod response;
mod route;
mod routes;
mod runs;
mod tasks;
mod workflows;

use std::sync::Arc;

use axum::Router;
use axum::http::{Method, Uri};
use stepwell_model::{Code, Refusal};

pub use openapi::openapi;
pub(crate) use request::auth::Keys;
pub use request::auth::RequiredAccess;
pub(crate) use request::bodies::BodyBudget;
pub use route::Route;
pub use routes::routes;
pub(crate) use workflows::webhooks::Webhooks;

use crate::Ingress;
use response::error::{self, ApiError};
use workflows::webhooks;

pub(crate) fn router(ingress: Arc<Ingress>) -> Router {
    std::sync::LazyLock::force(&error::REFUSALS);
    let refuse = |code, message| ApiError::from(Refusal::new(code, message));
    routes::router()
        .merge(console::routes())
        .route("/openapi.json", axum::routing::get(async || axum::Json(openapi())))
        .route(webhooks::PATH, axum::routing::post(webhooks::receive).put(webhooks::receive))
        .fallback(async move |uri: Uri| refuse(Code::NotFound, format!("there is nothing at {}", uri.path())))
        .method_not_allowed_fallback(async move |method: Method, uri: Uri| {
            refuse(Code::MethodNotAllowed, format!("{} does not take {method}", uri.path()))
        })
        .with_state(ingress)
}
