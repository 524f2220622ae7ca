//! `stepwell mcp`

use std::sync::Arc;

use axum::http::Request;
use futures_util::future::BoxFuture;

use crate::client::{Client, Connection};

struct Remote(Client);

impl stepwell_mcp::Api for Remote {
    fn call(&self, request: Request<String>) -> BoxFuture<'_, Result<String, String>> {
        Box::pin(async move { self.0.forward(request).await.map_err(|error| format!("{error:#}")) })
    }
}

pub async fn execute(connection: &Connection) -> anyhow::Result<()> {
    stepwell_mcp::serve_stdio(Arc::new(Remote(connection.client()?))).await
}
