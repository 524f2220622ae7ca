//! `stepwell mcp`

use std::sync::Arc;

use axum::http::Request;

use crate::client::{Client, Connection};

#[derive(Clone)]
struct Remote(Arc<Client>);

impl stepwell_mcp::Api for Remote {
    async fn call(&self, request: Request<String>) -> Result<String, String> {
        self.0.forward(request).await.map_err(|error| format!("{error:#}"))
    }
}

pub async fn execute(connection: &Connection) -> anyhow::Result<()> {
    stepwell_mcp::serve_stdio(Remote(Arc::new(connection.client()?))).await
}
