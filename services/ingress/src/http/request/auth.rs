//! Authenticates the caller, and checks that the caller's key may use a route.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::FromRequestParts;
use axum::http::HeaderMap;
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use parking_lot::RwLock;
use stepwell_ambient::HashMap;
use stepwell_model::messages::GetKey;
use stepwell_model::{ApiKey, Code, Digest, Refusal, Role, label};
use tokio::time::Instant;

use super::sessions;
use crate::reads::with_timeout;
use crate::{Ingress, Tenant};

/// How long a key is cached, counted from when the scheduler was asked for it. A request that revokes a key waits this
/// long before it responds.
pub(crate) const KEY_CACHE_TIME: Duration = Duration::from_secs(2);

/// The cache of API keys. It holds only valid keys, so that guessed keys cannot fill it.
#[derive(Default)]
pub(crate) struct Keys(RwLock<HashMap<Digest, (Caller, Instant)>>);

/// The minimum permission that a route requires of a key.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RequiredAccess {
    Role(Role),
    /// The worker role, or at least the developer role. Tasks contain inputs, which otherwise only developers may read.
    Tasks,
    PlatformAdmin,
}

/// The authenticated caller, as an argument of a handler. The route checks the key before the handler runs.
#[derive(Clone)]
pub(crate) struct Caller {
    pub tenant: Tenant,
    pub key: Arc<ApiKey>,
    pub in_console: bool,
}

impl<S: Sync> FromRequestParts<S> for Caller {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        Ok(parts.extensions.get::<Self>().expect("every route is in the table, and checks a key").clone())
    }
}

pub(crate) async fn authorize(headers: &HeaderMap, ingress: &Ingress, need: RequiredAccess) -> Result<Caller, Refusal> {
    let header = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let secret = header.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, secret)| secret.trim());
    let Some(hash) = secret.map(ApiKey::hash).or_else(|| sessions::key_of(headers, ingress)) else {
        return Err(Refusal::new(Code::Unauthenticated, "send an API key as `Authorization: Bearer KEY`"));
    };
    let caller = Caller { in_console: secret.is_none(), ..authenticate(ingress, hash).await? };
    let message = match need {
        RequiredAccess::Role(role) if caller.key.role < role => {
            format!("this needs a key with the role {}; yours has {}", label(role), label(caller.key.role))
        }
        RequiredAccess::Tasks if matches!(caller.key.role, Role::Viewer | Role::Operator) => {
            format!("this needs a key with the role worker or developer; yours has {}", label(caller.key.role))
        }
        RequiredAccess::PlatformAdmin if !caller.key.platform_admin => {
            "this needs the key of a platform admin".to_owned()
        }
        _ => return Ok(caller),
    };
    Err(Refusal::new(Code::Forbidden, message))
}

pub(crate) async fn authenticate(ingress: &Ingress, hash: Digest) -> Result<Caller, Refusal> {
    let cached = ingress.keys.0.read().get(&hash).filter(|(_, at)| at.elapsed() < KEY_CACHE_TIME).cloned();
    if let Some((caller, _)) = cached {
        return Ok(caller);
    }
    let requested_at = Instant::now();
    let Some((key, shard)) = Box::pin(with_timeout(ingress.links.to(0).send(GetKey(hash)))).await? else {
        ingress.keys.0.write().remove(&hash);
        return Err(Refusal::new(Code::Unauthenticated, "the API key is not valid"));
    };
    if key.unconfirmed {
        ingress.keys.0.write().remove(&hash);
        return Err(unconfirmed_key(&key));
    }
    let tenant = Tenant { organization: key.organization.clone(), link: ingress.links.to(shard) };
    let caller = Caller { tenant, key: Arc::new(key), in_console: false };
    ingress.keys.0.write().insert(hash, (caller.clone(), requested_at));
    Ok(caller)
}

fn unconfirmed_key(key: &ApiKey) -> Refusal {
    let message = format!(
        "this API key was restored from a backup and may have been revoked since, so it does not work until an admin runs \
         `stepwell credentials confirm {} --organization {}`; if no admin has a key that works, whoever runs the engine \
         gets one with `stepwell credentials recover`",
        key.id, key.organization
    );
    Refusal::new(Code::CredentialUnconfirmed, message)
}
