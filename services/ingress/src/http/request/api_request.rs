//! An authenticated request with its body, and the action requests that are built from it.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::HeaderMap;
use axum::http::request::Parts;
use bytes::Bytes;
use stepwell_model::messages::{Action, ActionRequest, GetKey, TaskReport};
use stepwell_model::{
    ApiKey, Digest, Document, Fingerprint, Limits, Origin, Refusal, Signal, Trace, Update, Value, idempotency_key,
};
use tokio::sync::OwnedSemaphorePermit;

use super::auth::Caller;
use crate::Ingress;
use crate::http::response::error::ApiError;
use crate::incoming::{check_size, too_large};
use crate::reads::with_timeout;

/// The allowance for the parts of a body other than the user's value.
const ENVELOPE_BYTES: usize = 64 * 1024;

/// Refuses an empty `Idempotency-Key`. An empty key most likely comes from an unset variable, and its sender would
/// wrongly believe that a retry is safe.
pub(crate) fn check_idempotency_key(headers: &HeaderMap) -> Result<(), Refusal> {
    if headers.get_all("idempotency-key").iter().any(|key| key.as_bytes().trim_ascii().is_empty()) {
        return Err(Refusal::empty_key());
    }
    Ok(())
}

/// A request whose caller is authenticated and whose body has been read.
pub(crate) struct ApiRequest {
    pub caller: Caller,
    pub parts: Parts,
    pub body: Bytes,
    _budget: Option<OwnedSemaphorePermit>,
}

impl FromRequest<Arc<Ingress>> for ApiRequest {
    type Rejection = ApiError;

    async fn from_request(request: Request, ingress: &Arc<Ingress>) -> Result<Self, ApiError> {
        let (mut parts, body) = request.into_parts();
        let limits = &ingress.limits;
        let Ok(caller) = Caller::from_request_parts(&mut parts, ingress).await;
        let oversized = |bytes| too_large("the body", bytes, limits);
        Ok(Self::read(ingress, caller, (parts, body), limits.value_bytes + ENVELOPE_BYTES, oversized).await?)
    }
}

impl ApiRequest {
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

    /// Returns the body as JSON, for a request whose whole body is a user's value.
    pub fn value(&self, limits: &Limits) -> Result<Bytes, Refusal> {
        let json = crate::incoming::json_value(&self.body)?;
        check_size("the body", json.len(), limits)?;
        Ok(json)
    }

    /// Returns a new secret for each purpose. The first purpose must be "api key". A retry with the same
    /// `Idempotency-Key` gets the same secrets, although they are not stored. A different request with that key also
    /// gets the same secrets, but the scheduler then refuses it.
    pub async fn new_secrets<const N: usize>(
        &self,
        ingress: &Ingress,
        purposes: [&str; N],
    ) -> Result<[String; N], Refusal> {
        let Some(key) = self.header("idempotency-key") else { return Ok(purposes.map(|_| ApiKey::generate_secret())) };
        let derive = |parts: &[&[u8]]| purposes.map(|purpose| ApiKey::secret_of(ingress.vault.derive(purpose, parts)));
        let caller = self.caller.key.hash.as_bytes();
        let path = self.parts.uri.path().as_bytes();
        // Earlier releases also derived the secrets from the body, and a request to such a release may be retried after
        // an upgrade.
        let earlier = derive(&[caller, path, key, &self.body]);
        if with_timeout(ingress.links.to(0).send(GetKey(ApiKey::hash(&earlier[0])))).await?.is_some() {
            return Ok(earlier);
        }
        Ok(derive(&[caller, path, key]))
    }

    /// Returns the request's `Idempotency-Key`, scoped to the organization and the path.
    pub fn key(&self) -> Option<Digest> {
        let key = self.header("idempotency-key")?;
        Some(idempotency_key(&self.caller.tenant.organization, self.parts.uri.path(), key))
    }

    /// Builds an action request that is applied only once for the request's `Idempotency-Key`.
    pub fn action_request(&self, action: Action) -> ActionRequest {
        self.action_request_with_keys(self.key(), action)
    }

    pub fn action_request_with_keys(&self, keys: impl IntoIterator<Item = Digest>, action: Action) -> ActionRequest {
        let trace = self.header("traceparent").and_then(|header| Trace::parse(str::from_utf8(header).ok()?));
        let origin = match self.header(stepwell_mcp::ORIGIN_HEADER) {
            _ if self.caller.in_console => Origin::Dashboard,
            Some(_) => Origin::Mcp,
            None => Origin::Api,
        };
        let action_request =
            self.caller
                .tenant
                .idempotent_action_request(self.caller.key.actor(), keys, action, |action| self.fingerprint(action));
        ActionRequest { trace, origin, ..action_request }
    }

    /// Returns the request's fingerprint. The fingerprint covers only what the caller sent, because an action can also
    /// contain the current time or data that the ingress has looked up.
    fn fingerprint(&self, action: &Action) -> Fingerprint {
        match action {
            Action::Start(_) => Fingerprint::of_start(&self.body),
            Action::Emit { event, body: Document { value: Value::Inline(json), .. }, .. } => Fingerprint::of_event(event, json),
            Action::Signal { signal: Signal { body: Value::Inline(json), .. }, .. }
            | Action::Update { update: Update { body: Value::Inline(json), .. }, .. }
            | Action::Replay { body: Document { value: Value::Inline(json), .. }, .. }
            // One request can have many reports, and each report has its own idempotency record.
            | Action::Task { report: TaskReport::Completed(Value::Inline(json)), .. } => Fingerprint::of_json(json),
            Action::Task { report: TaskReport::Failed { error: failure, .. }, .. } => Fingerprint::of_json(b"").and(failure.message.as_bytes()),
            Action::Task { .. } => Fingerprint::of_json(b""),
            _ => {
                let body = if self.body.trim_ascii().is_empty() { &b"{}"[..] } else { &self.body };
                // Some paths accept two methods, which do opposite things.
                Fingerprint::of_json(body).and(self.parts.method.as_str().as_bytes())
            }
        }
    }
}
