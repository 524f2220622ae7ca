//! A request that asks for an action.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::request::Parts;
use bytes::Bytes;
use stepwell_model::action::{Act, Action, idempotency_key};
use stepwell_model::{ApiKey, Digest, Limits, Origin, Refusal, Trace};
use tokio::sync::OwnedSemaphorePermit;

use super::auth::Caller;
use super::error::ApiError;
use crate::Ingress;
use crate::incoming::{check_size, too_large};

/// For what a body holds besides its value.
const ENVELOPE_BYTES: usize = 64 * 1024;

pub(super) struct Posted {
    pub caller: Caller,
    pub parts: Parts,
    pub body: Bytes,
    _budget: Option<OwnedSemaphorePermit>,
}

impl FromRequest<Arc<Ingress>> for Posted {
    type Rejection = ApiError;

    async fn from_request(request: Request, ingress: &Arc<Ingress>) -> Result<Self, ApiError> {
        let ((mut parts, body), limits) = (request.into_parts(), &ingress.limits);
        let Ok(caller) = Caller::from_request_parts(&mut parts, ingress).await;
        let oversized = |bytes| too_large("the body", bytes, limits);
        Ok(Self::read(ingress, caller, (parts, body), limits.value_bytes + ENVELOPE_BYTES, oversized).await?)
    }
}

impl Posted {
    pub async fn read(
        ingress: &Ingress,
        caller: Caller,
        (parts, body): (Parts, Body),
        bytes_max: usize,
        oversized: impl Fn(usize) -> Refusal,
    ) -> Result<Self, Refusal> {
        let (body, _budget) = ingress.bodies.read(body, bytes_max, oversized).await?;
        Ok(Self { caller, parts, body, _budget })
    }

    pub fn header(&self, name: &str) -> Option<&[u8]> {
        self.parts.headers.get(name).map(|value| value.as_bytes()).filter(|value| !value.is_empty())
    }

    /// For a request whose whole body is a user's value.
    pub fn value(&self, limits: &Limits) -> Result<Bytes, Refusal> {
        let json = crate::incoming::json_value(&self.body)?;
        check_size("the body", json.len(), limits).map(|()| json)
    }

    /// A repeat of the request with its `Idempotency-Key` gets the same one, although none is stored.
    pub fn new_secret(&self, ingress: &Ingress, purpose: &str) -> String {
        self.header("idempotency-key").map_or_else(ApiKey::generate_secret, |key| {
            let request = [self.caller.key.hash.as_bytes(), self.parts.uri.path().as_bytes(), key, &self.body];
            ApiKey::secret_of(ingress.vault.derive(purpose, &request))
        })
    }

    /// Its `Idempotency-Key`, kept apart from the same key on other paths.
    pub fn key(&self) -> Option<Digest> {
        let key = self.header("idempotency-key")?;
        Some(idempotency_key(&self.caller.tenant.organization, self.parts.uri.path(), key))
    }

    /// Once for its key.
    pub fn act(&self, action: Action) -> Act {
        self.act_with_key(self.key(), action)
    }

    pub fn act_with_key(&self, key: Option<Digest>, action: Action) -> Act {
        let trace = self.header("traceparent").and_then(|header| Trace::parse(str::from_utf8(header).ok()?));
        let origin = match self.header(stepwell_mcp::MARK) {
            _ if self.caller.in_console => Origin::Dashboard,
            Some(_) => Origin::Mcp,
            None => Origin::Api,
        };
        Act { trace, origin, ..self.caller.tenant.act(self.caller.key.actor(), key, action) }
    }
}
