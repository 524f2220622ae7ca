//! The routes for an organization's API keys.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use stepwell_model::messages::{CreateKey, GetKeys, RevokeKey};
use stepwell_model::{ApiKey, Code, Refusal, Role};
use stepwell_views::access::{KeyView, NewKey};
use stepwell_views::lists;

use crate::http::request::api_request::ApiRequest;
use crate::http::request::auth::{Caller, KEY_CACHE_TIME};
use crate::http::request::input::{IngressState, Segment, check_label, parse_object};
use crate::http::response::error::ApiResult;
use crate::incoming::invalid;
use crate::reads::with_timeout;

pub(crate) async fn create(State(ingress): IngressState, request: ApiRequest) -> ApiResult {
    let NewKey { owner, role, name, platform_admin } = parse_object(&request.body)?;
    check_label("owner", Some(&owner))?;
    check_label("name", name.as_deref())?;
    if platform_admin && !request.caller.key.platform_admin {
        Err(Refusal::new(Code::Forbidden, "only a platform admin can make a platform admin's key"))?;
    } else if platform_admin && role != Role::Admin {
        Err(invalid("platformAdmin needs the role admin"))?;
    }
    let [secret] = request.new_secrets(&ingress, ["api key"]).await?;
    let key = ApiKey::new(ApiKey::hash(&secret), request.caller.tenant.organization.clone(), role);
    let key = ApiKey { owner: Some(owner), name, platform_admin, ..key };
    let key = with_timeout(ingress.links.to(0).send(CreateKey(key))).await??;
    Ok((StatusCode::CREATED, Json(KeyView { api_key: Some(secret), ..key.into() })).into_response())
}

pub(crate) async fn list(State(ingress): IngressState, Caller { tenant, .. }: Caller) -> ApiResult {
    let keys = with_timeout(ingress.links.to(0).send(GetKeys(tenant.organization))).await?;
    Ok(Json(lists::Keys { keys: keys.into_iter().map(KeyView::from).collect() }).into_response())
}

pub(crate) async fn revoke(
    State(ingress): IngressState,
    Caller { tenant, key, .. }: Caller,
    Segment(id): Segment,
) -> ApiResult {
    let revoke = RevokeKey { organization: tenant.organization, id: id.into(), by_platform_admin: key.platform_admin };
    let revoked = with_timeout(ingress.links.to(0).send(revoke)).await??;
    // The handler waits for the key caches to expire. Unlike a notification, this also works for an ingress that is
    // disconnected. The margin allows for clock drift.
    tokio::time::sleep(KEY_CACHE_TIME + KEY_CACHE_TIME / 20).await;
    Ok(Json(KeyView::from(revoked)).into_response())
}
