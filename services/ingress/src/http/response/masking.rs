//! Masks secrets in the API's responses. Every route passes through this module, so a new route is masked unless it is
//! listed as an exception.

use axum::body::{Body, to_bytes};
use axum::http::StatusCode;
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use axum::response::Response;
use stepwell_model::{Code, Refusal, Role};
use stepwell_vault::Reader;

use crate::{Ingress, Tenant};

/// The kind of content that a route returns when it succeeds.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ResponseContent {
    /// The API's own records, in which some fields contain data that runs have produced.
    Records,
    /// A JSON value of a workflow.
    Value,
    /// Content that this module does not mask.
    Other,
}

impl ResponseContent {
    /// Returns the kind of content for `path`, which is written as in the route table.
    pub fn of(path: &str) -> Self {
        let is_under = |prefixes: &[&str]| prefixes.iter().any(|prefix| path.starts_with(prefix));
        if is_under(&["/queries/", "/updates/", "/payload"]) {
            return Self::Value;
        }
        let is_settings = is_under(&[
            "/v1/workflows",
            "/v1/deployments",
            "/v1/publications",
            "/v1/secrets",
            "/v1/keys",
            "/v1/orgs",
            "/v1/restored-credentials",
        ]);
        // A worker needs a task's real input, and the MCP tools call routes that mask their own responses.
        if (is_settings && !path.ends_with("/runs")) || is_under(&["/v1/tasks/", "/mcp"]) || path == "/v1/tools" {
            return Self::Other;
        }
        Self::Records
    }
}

pub(crate) fn reader(role: Role) -> Reader {
    if role >= Role::Developer { Reader::Trusted } else { Reader::Untrusted }
}

/// Masks a JSON response. An event stream is not JSON, so its handler masks each event.
pub(crate) async fn mask(
    ingress: &Ingress,
    tenant: &Tenant,
    reader: Reader,
    content: ResponseContent,
    response: Response,
) -> Result<Response, Refusal> {
    if content == ResponseContent::Other
        || response.headers().get(CONTENT_TYPE).is_none_or(|kind| kind != "application/json")
    {
        return Ok(response);
    }
    let Some(masker) = ingress.masker(tenant).await? else { return Ok(response) };
    let (mut parts, body) = response.into_parts();
    let json = to_bytes(body, usize::MAX).await.map_err(|error| Refusal::new(Code::Unavailable, error.to_string()))?;
    let masked = if content == ResponseContent::Value && parts.status == StatusCode::OK {
        masker.mask_value(json, reader)
    } else {
        masker.mask_record(json, reader)
    };
    parts.headers.remove(CONTENT_LENGTH);
    Ok(Response::from_parts(parts, Body::from(masked)))
}
