//! A request that asks for an action.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::HeaderMap;
use axum::http::request::Parts;
use bytes::Bytes;
use stepwell_model::action::{Act, Action, idempotency_key};
use stepwell_model::command::GetKey;
use stepwell_model::task::TaskReport;
use stepwell_model::{ApiKey, Digest, Document, Fingerprint, Limits, Origin, Refusal, Signal, Trace, Update, Value};
use tokio::sync::OwnedSemaphorePermit;

use super::auth::Caller;
use crate::Ingress;
use crate::http::response::error::ApiError;
use crate::incoming::{check_size, too_large};
use crate::reads::patiently;

/// For what a body holds besides its value.
const ENVELOPE_BYTES: usize = 64 * 1024;

/// An empty key is most likely a variable that was not set. Its sender believes that a repeat is safe, and it is not.
pub(crate) fn check_key(headers: &HeaderMap) -> Result<(), Refusal> {
    if headers.get_all("idempotency-key").iter().any(|key| key.as_bytes().trim_ascii().is_empty()) {
        return Err(Refusal::empty_key());
    }
    Ok(())
}

pub(crate) struct Posted {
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

    /// Makes a secret for each purpose, of which the first is "api key". A repeat of the request with its
    /// `Idempotency-Key` gets the same ones, although none is stored. So does another request with that key, which the
    /// scheduler then refuses.
    pub async fn new_secrets<const N: usize>(
        &self,
        ingress: &Ingress,
        purposes: [&str; N],
    ) -> Result<[String; N], Refusal> {
        let Some(key) = self.header("idempotency-key") else { return Ok(purposes.map(|_| ApiKey::generate_secret())) };
        let derive = |parts: &[&[u8]]| purposes.map(|purpose| ApiKey::secret_of(ingress.vault.derive(purpose, parts)));
        let (caller, path) = (self.caller.key.hash.as_bytes(), self.parts.uri.path().as_bytes());
        // Earlier releases derived them from the body too, and their requests may be repeated after an upgrade.
        let earlier = derive(&[caller, path, key, &self.body]);
        if patiently(ingress.links.to(0).send(GetKey(ApiKey::hash(&earlier[0])))).await?.is_some() {
            return Ok(earlier);
        }
        Ok(derive(&[caller, path, key]))
    }

    /// Its `Idempotency-Key`, kept apart from the same key on other paths.
    pub fn key(&self) -> Option<Digest> {
        let key = self.header("idempotency-key")?;
        Some(idempotency_key(&self.caller.tenant.organization, self.parts.uri.path(), key))
    }

    /// Once for its key.
    pub fn act(&self, action: Action) -> Act {
        self.act_with_keys(self.key(), action)
    }

    pub fn act_with_keys(&self, keys: impl IntoIterator<Item = Digest>, action: Action) -> Act {
        let trace = self.header("traceparent").and_then(|header| Trace::parse(str::from_utf8(header).ok()?));
        let origin = match self.header(stepwell_mcp::MARK) {
            _ if self.caller.in_console => Origin::Dashboard,
            Some(_) => Origin::Mcp,
            None => Origin::Api,
        };
        let act = self.caller.tenant.act_once(self.caller.key.actor(), keys, action, |action| self.fingerprint(action));
        Act { trace, origin, ..act }
    }

    /// It comes from what the caller sent, since an action can also hold the time or what the ingress has looked up.
    fn fingerprint(&self, action: &Action) -> Fingerprint {
        match action {
            Action::Start(_) => Fingerprint::of_start(&self.body),
            Action::Emit { event, body: Document { value: Value::Inline(json), .. }, .. } => Fingerprint::of_event(event, json),
            Action::Signal(_, Signal { body: Value::Inline(json), .. })
            | Action::Update(_, Update { body: Value::Inline(json), .. })
            | Action::Replay { body: Document { value: Value::Inline(json), .. }, .. }
            // One request can have many reports, and each has a receipt of its own.
            | Action::Task(_, TaskReport::Completed(Value::Inline(json))) => Fingerprint::of_json(json),
            Action::Task(_, TaskReport::Failed(failure, _)) => Fingerprint::of_json(b"").and(failure.message.as_bytes()),
            Action::Task(..) => Fingerprint::of_json(b""),
            _ => {
                let body = if self.body.trim_ascii().is_empty() { &b"{}"[..] } else { &self.body };
                // Some paths take two methods, which do opposite things.
                Fingerprint::of_json(body).and(self.parts.method.as_str().as_bytes())
            }
        }
    }
}
