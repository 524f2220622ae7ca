//! Serves MCP over HTTP. The MCP tools call the API's own routes with the caller's key.

use std::sync::Arc;

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::extract::{Request, State};
use axum::http::HeaderValue;
use axum::http::header::AUTHORIZATION;
use axum::response::IntoResponse;
use futures_util::future::BoxFuture;
use stepwell_mcp::Api;
use tower_service::Service;

use crate::Ingress;
use crate::http::request::api_request::ApiRequest;
use crate::http::request::input::IngressState;
use crate::http::response::error::ApiResult;

struct OwnRoutes {
    router: Router,
    authorization: HeaderValue,
}

impl Api for OwnRoutes {
    fn call(&self, mut request: Request<String>) -> BoxFuture<'_, Result<String, String>> {
        Box::pin(async move {
            request.headers_mut().insert(AUTHORIZATION, self.authorization.clone());
            let Ok(response) = self.router.clone().call(request.map(Body::from)).await;
            let is_success = response.status().is_success();
            let bytes = to_bytes(response.into_body(), usize::MAX).await.map_err(|error| error.to_string())?;
            let text = String::from_utf8_lossy(&bytes).into_owned();
            if is_success { Ok(text) } else { Err(text) }
        })
    }
}

/// `routes` are the routes that the tools call. They are passed in because their table includes this handler.
pub(crate) async fn serve(
    routes: Router<Arc<Ingress>>,
    State(ingress): IngressState,
    request: ApiRequest,
) -> ApiResult {
    let authorization = request
        .parts
        .headers
        .get(AUTHORIZATION)
        .cloned()
        .ok_or_else(|| crate::incoming::invalid("MCP needs an API key"))?;
    let api = OwnRoutes { router: routes.with_state(ingress), authorization };
    let http_request = Request::from_parts(request.parts, Body::from(request.body));
    Ok(stepwell_mcp::handle_http(Arc::new(api), http_request).await.into_response())
}
