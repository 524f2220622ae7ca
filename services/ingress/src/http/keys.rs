//! An organization's API keys.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stepwell_model::access::{CreateKey, GetKeys, RevokeKey};
use stepwell_model::{ApiKey, Code, Name, Refusal, Role, Timestamp, check_length};

use super::auth::{Caller, REMEMBERED_FOR};
use super::input::{Segment, parse_object};
use super::posted::Posted;
use super::{Answer, Shared, lists};
use crate::incoming::invalid;
use crate::reads::patiently;

const LABEL_BYTES_MAX: usize = 200;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(rename = "NewKey")]
pub(super) struct Wanted {
    owner: Name,
    role: Role,
    name: Option<Name>,
    #[serde(default)]
    platform_admin: bool,
}

#[serde_with::skip_serializing_none]
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Key")]
pub(super) struct View {
    id: Name,
    owner: Option<Name>,
    name: Option<Name>,
    role: Role,
    platform_admin: bool,
    created_at: Option<Timestamp>,
    /// It came from a backup, and does not work until an admin confirms it.
    unconfirmed: Option<bool>,
    api_key: Option<String>,
}

impl From<ApiKey> for View {
    fn from(ApiKey { id, owner, name, role, platform_admin, created_at, unconfirmed, .. }: ApiKey) -> Self {
        Self {
            id,
            owner,
            name,
            role,
            platform_admin,
            created_at,
            unconfirmed: unconfirmed.then_some(true),
            api_key: None,
        }
    }
}

/// An owner or a name, which records and terminals show.
pub(super) fn check_label(what: &str, text: Option<&str>) -> Result<(), Refusal> {
    let Some(text) = text else { return Ok(()) };
    check_length(what, text, LABEL_BYTES_MAX).map_err(invalid)?;
    match text.contains(char::is_control) || text.trim().is_empty() {
        true => Err(invalid(format!("{what} must be one line of visible text"))),
        false => Ok(()),
    }
}

pub(super) async fn create(State(ingress): Shared, posted: Posted) -> Answer {
    let Wanted { owner, role, name, platform_admin } = parse_object(&posted.body)?;
    check_label("owner", Some(&owner))?;
    check_label("name", name.as_deref())?;
    if platform_admin && !posted.caller.key.platform_admin {
        Err(Refusal::new(Code::Forbidden, "only a platform admin can make a platform admin's key"))?;
    } else if platform_admin && role != Role::Admin {
        Err(invalid("platformAdmin needs the role admin"))?;
    }
    let [secret] = posted.new_secrets(&ingress, ["api key"]).await?;
    let key = ApiKey::new(ApiKey::hash(&secret), posted.caller.tenant.organization.clone(), role);
    let key = ApiKey { owner: Some(owner), name, platform_admin, ..key };
    let key = patiently(ingress.links.to(0).send(CreateKey(key))).await??;
    Ok((StatusCode::CREATED, Json(View { api_key: Some(secret), ..key.into() })).into_response())
}

pub(super) async fn list(State(ingress): Shared, Caller { tenant, .. }: Caller) -> Answer {
    let keys = patiently(ingress.links.to(0).send(GetKeys(tenant.organization))).await?;
    Ok(Json(lists::Keys { keys: keys.into_iter().map(View::from).collect() }).into_response())
}

pub(super) async fn revoke(State(ingress): Shared, Caller { tenant, key, .. }: Caller, Segment(id): Segment) -> Answer {
    let revoke = RevokeKey { organization: tenant.organization, id: id.into(), by_platform_admin: key.platform_admin };
    let revoked = patiently(ingress.links.to(0).send(revoke)).await??;
    // Unlike a notice, this also holds for an ingress that is cut off. The margin is for clocks that run unevenly.
    tokio::time::sleep(REMEMBERED_FOR + REMEMBERED_FOR / 20).await;
    Ok(Json(View::from(revoked)).into_response())
}
