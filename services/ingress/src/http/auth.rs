//! Who is calling. Every handler takes one of these extractors, which names the least role that it needs.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::FromRequestParts;
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use foldhash::HashMap;
use parking_lot::RwLock;
use stepwell_model::command::GetKey;
use stepwell_model::{ApiKey, Code, Digest, Name, Refusal, Role, label};

use super::ApiError;
use crate::reads::patiently;
use crate::{Ingress, Tenant};

const REMEMBERED_FOR: Duration = Duration::from_secs(5);

/// Valid keys only, so that guesses cannot fill it.
#[derive(Default)]
pub(crate) struct Keys(RwLock<HashMap<Digest, (Caller, Instant)>>);

#[derive(Clone)]
pub(super) struct Caller {
    pub tenant: Tenant,
    pub key_id: Name,
    role: Role,
}

macro_rules! extractors {
    ($($role:ident),*) => {$(
        pub(super) struct $role(pub Caller);

        impl FromRequestParts<Arc<Ingress>> for $role {
            type Rejection = ApiError;

            async fn from_request_parts(parts: &mut Parts, ingress: &Arc<Ingress>) -> Result<Self, ApiError> {
                Ok(Self(authorize(parts, ingress, Role::$role).await?))
            }
        }
    )*};
}

extractors!(Viewer, Operator, Developer);

async fn authorize(parts: &Parts, ingress: &Ingress, needed: Role) -> Result<Caller, Refusal> {
    let header = parts.headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let Some((_, secret)) = header.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")) else {
        return Err(Refusal::new(Code::Unauthenticated, "send an API key as `Authorization: Bearer KEY`"));
    };
    let hash = ApiKey::hash(secret.trim());
    let remembered = ingress.keys.0.read().get(&hash).filter(|(_, at)| at.elapsed() < REMEMBERED_FOR).cloned();
    let caller = match remembered {
        Some((caller, _)) => caller,
        None => {
            let found = Box::pin(patiently(ingress.links.to(0).send(GetKey(hash)))).await?;
            let (key, shard) = found.ok_or_else(|| Refusal::new(Code::Unauthenticated, "the API key is not valid"))?;
            let tenant = Tenant { organization: key.organization, link: ingress.links.to(shard) };
            let caller = Caller { tenant, key_id: key.id, role: key.role };
            ingress.keys.0.write().insert(hash, (caller.clone(), Instant::now()));
            caller
        }
    };
    if caller.role < needed {
        let message = format!("this needs a key with the role {}; yours has {}", label(needed), label(caller.role));
        return Err(Refusal::new(Code::Forbidden, message));
    }
    Ok(caller)
}
