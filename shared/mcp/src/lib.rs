//! The MCP server. It has no permissions of its own: each tool makes one call to the HTTP API with the user's key.

mod tools;

use std::sync::Arc;

use axum::body::Body;
use axum::http::{Request, Response};
use futures_util::future::BoxFuture;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation, ListToolsResult,
    PaginatedRequestParams, ServerCapabilities, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};

/// The header that gives a run the origin `mcp`.
pub const ORIGIN_HEADER: &str = "stepwell-mcp";

const INSTRUCTIONS: &str = "Stepwell runs durable workflows. A run may take long or wait for a person: if its state is \
    queued, running or held, it goes on by itself, so read it again with get_run and do not start it again.";

pub trait Api: Send + Sync + 'static {
    /// Sends a request that has a path but no host. Returns the body of a successful response, or else an error
    /// message.
    fn call(&self, request: Request<String>) -> BoxFuture<'_, Result<String, String>>;
}

/// The server is not generic, and its futures are boxed. Otherwise each caller would compile the MCP library again.
struct Server(Arc<dyn Api>);

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("stepwell", env!("CARGO_PKG_VERSION")))
            .with_instructions(INSTRUCTIONS)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(tools::ALL.iter().map(|tool| tool.definition.clone()).collect()))
    }

    async fn call_tool(
        &self,
        call: CallToolRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let tool = tools::ALL.iter().find(|tool| tool.definition.name == call.name);
        let tool = tool.ok_or_else(|| ErrorData::invalid_params(format!("there is no tool {:?}", call.name), None))?;
        // A failure is returned as a tool result and not as a protocol error, so that the model sees it and can correct
        // itself.
        let response = async { self.0.call((tool.request)(call.arguments.unwrap_or_default().into())?).await };
        Ok(match response.await {
            Ok(json) => CallToolResult::success(vec![ContentBlock::text(json)]).into(),
            Err(message) => CallToolResult::error(vec![ContentBlock::text(message)]).into(),
        })
    }
}

/// Serves MCP on standard input and output, until standard input ends.
pub fn serve_stdio(api: Arc<dyn Api>) -> BoxFuture<'static, anyhow::Result<()>> {
    Box::pin(async {
        Server(api).serve(rmcp::transport::stdio()).await?.waiting().await?;
        Ok(())
    })
}

/// Handles one MCP request over HTTP. The server stores no session, so any ingress can handle any request.
pub fn handle_http(api: Arc<dyn Api>, request: Request<Body>) -> BoxFuture<'static, Response<Body>> {
    // The host check is disabled because it protects only servers that require no key. The body limit is disabled
    // because the ingress has already applied its own.
    let config = StreamableHttpServerConfig::default().with_legacy_session_mode(false).with_json_response(true);
    let config = config.disable_allowed_hosts().with_max_request_body_bytes(usize::MAX);
    let service =
        StreamableHttpService::new(move || Ok(Server(api.clone())), Arc::new(NeverSessionManager::default()), config);
    Box::pin(async move { service.handle(request).await.map(Body::new) })
}
