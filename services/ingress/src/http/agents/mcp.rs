//! MCP over HTTP. Its tools go through the API's own routes, with the caller's key.

use std::sync::Arc;

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::extract::{Request, State};
use axum::http::HeaderValue;
use axum::http::header::AUTHORIZATION;
use axum::response::IntoResponse;
use stepwell_mcp::Api;
use tower_service::Service;

use crate::Ingress;
use crate::http::request::input::Shared;
use crate::http::request::posted::Posted;
use crate::http::response::error::Answer;

#[derive(Clone)]
struct OwnRoutes {
    router: Router,
    authorization: HeaderValue,
}

impl Api for OwnRoutes {
    async fn call(&self, mut request: Request<String>) -> Result<String, String> {
        request.headers_mut().insert(AUTHORIZATION, self.authorization.clone());
        let Ok(answer) = self.router.clone().call(request.map(Body::from)).await;
        let is_success = answer.status().is_success();
        let bytes = to_bytes(answer.into_body(), usize::MAX).await.map_err(|error| error.to_string())?;
        let text = String::from_utf8_lossy(&bytes).into_owned();
        if is_success { Ok(text) } else { Err(text) }
    }
}

/// `routes` are the routes that the tools call. They are passed in because their table includes this handler.
pub(crate) async fn serve(routes: Router<Arc<Ingress>>, State(ingress): Shared, posted: Posted) -> Answer {
    let authorization = posted
        .parts
        .headers
        .get(AUTHORIZATION)
        .cloned()
        .ok_or_else(|| crate::incoming::invalid("MCP needs an API key"))?;
    let api = OwnRoutes { router: routes.with_state(ingress), authorization };
    let request = Request::from_parts(posted.parts, Body::from(posted.body));
    Ok(stepwell_mcp::answer_http(api, request).await.into_response())
}
