//! Masking secrets in the API's answers. Every route passes through here, so a new one is masked unless it is listed.

use axum::body::{Body, to_bytes};
use axum::http::StatusCode;
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use axum::response::Response;
use stepwell_model::{Code, Refusal, Role};
use stepwell_vault::Reader;

use crate::{Ingress, Tenant};

/// What a route answers with when it succeeds.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Shows {
    /// Records of the API's own, in which some fields hold what runs have made.
    Records,
    /// A workflow's own JSON.
    Value,
    /// Nothing that is masked here.
    Other,
}

impl Shows {
    /// `path` is as the table of routes has it.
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
        // A worker needs a task's real input, and the tools of MCP call routes that are masked themselves.
        if (is_settings && !path.ends_with("/runs")) || is_under(&["/v1/tasks/", "/mcp"]) || path == "/v1/tools" {
            return Self::Other;
        }
        Self::Records
    }
}

pub(crate) fn reader(role: Role) -> Reader {
    if role >= Role::Developer { Reader::Trusted } else { Reader::Untrusted }
}

/// An event stream is not JSON, and masks each of its events itself.
pub(crate) async fn mask(
    ingress: &Ingress,
    tenant: &Tenant,
    reader: Reader,
    shows: Shows,
    response: Response,
) -> Result<Response, Refusal> {
    if shows == Shows::Other || response.headers().get(CONTENT_TYPE).is_none_or(|kind| kind != "application/json") {
        return Ok(response);
    }
    let Some(masker) = ingress.masker(tenant).await? else { return Ok(response) };
    let (mut parts, body) = response.into_parts();
    let json = to_bytes(body, usize::MAX).await.map_err(|error| Refusal::new(Code::Unavailable, error.to_string()))?;
    let masked = if shows == Shows::Value && parts.status == StatusCode::OK {
        masker.mask_value(json, reader)
    } else {
        masker.mask_record(json, reader)
    };
    parts.headers.remove(CONTENT_LENGTH);
    Ok(Response::from_parts(parts, Body::from(masked)))
}
