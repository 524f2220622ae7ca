//! An organization's API keys.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use stepwell_model::access::{CreateKey, GetKeys, RevokeKey};
use stepwell_model::{ApiKey, Code, Refusal, Role};
use stepwell_views::access::{KeyView, NewKey};
use stepwell_views::lists;

use crate::http::request::auth::{Caller, REMEMBERED_FOR};
use crate::http::request::input::{Segment, Shared, check_label, parse_object};
use crate::http::request::posted::Posted;
use crate::http::response::error::Answer;
use crate::incoming::invalid;
use crate::reads::patiently;

pub(crate) async fn create(State(ingress): Shared, posted: Posted) -> Answer {
    let NewKey { owner, role, name, platform_admin } = parse_object(&posted.body)?;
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
    Ok((StatusCode::CREATED, Json(KeyView { api_key: Some(secret), ..key.into() })).into_response())
}

pub(crate) async fn list(State(ingress): Shared, Caller { tenant, .. }: Caller) -> Answer {
    let keys = patiently(ingress.links.to(0).send(GetKeys(tenant.organization))).await?;
    Ok(Json(lists::Keys { keys: keys.into_iter().map(KeyView::from).collect() }).into_response())
}

pub(crate) async fn revoke(State(ingress): Shared, Caller { tenant, key, .. }: Caller, Segment(id): Segment) -> Answer {
    let revoke = RevokeKey { organization: tenant.organization, id: id.into(), by_platform_admin: key.platform_admin };
    let revoked = patiently(ingress.links.to(0).send(revoke)).await??;
    // Unlike a notice, this also holds for an ingress that is cut off. The margin is for clocks that run unevenly.
    tokio::time::sleep(REMEMBERED_FOR + REMEMBERED_FOR / 20).await;
    Ok(Json(KeyView::from(revoked)).into_response())
}
