//! The routes for an organization's secrets. A value is encrypted before it leaves this process, and no route returns
//! it.

use axum::Json;
use axum::extract::State;
use axum::response::IntoResponse;
use serde_json::Value;
use stepwell_model::messages::{GetSecretNames, SetSecret};
use stepwell_model::{Refusal, Timestamp, check_length, check_secret_name};
use stepwell_views::access::{DeletedSecret, SecretValue, SecretView};
use stepwell_views::lists;

use crate::Tenant;
use crate::http::request::api_request::ApiRequest;
use crate::http::request::auth::Caller;
use crate::http::request::input::{IngressState, Segment};
use crate::http::response::error::ApiResult;
use crate::incoming::{invalid, parse_json};
use crate::reads::with_timeout;

const VALUE_BYTES_MAX: usize = 16 * 1024;

pub(crate) async fn set(State(ingress): IngressState, Segment(name): Segment, request: ApiRequest) -> ApiResult {
    check_secret_name(&name).map_err(invalid)?;
    // The body is parsed in two steps, because serde's error about a field would quote the secret.
    let body: Value = parse_json(&request.body, b"{}")?;
    let parsed = Some(body).filter(Value::is_object).and_then(|body| serde_json::from_value(body).ok());
    let SecretValue { value } =
        parsed.ok_or_else(|| invalid("the body must be an object whose one field, `value`, is a string"))?;
    check_length("a secret's value", &value, VALUE_BYTES_MAX).map_err(invalid)?;
    let tenant = &request.caller.tenant;
    let at = store(tenant, &name, Some(ingress.vault.encrypt(&tenant.organization, &name, &value))).await?;
    Ok(Json(describe(&name, at)).into_response())
}

pub(crate) async fn list(Caller { tenant, .. }: Caller) -> ApiResult {
    let names = with_timeout(tenant.link.send(GetSecretNames(tenant.organization.clone()))).await?;
    Ok(Json(lists::Secrets { secrets: names.iter().map(|(name, at)| describe(name, *at)).collect() }).into_response())
}

pub(crate) async fn delete(Caller { tenant, .. }: Caller, Segment(name): Segment) -> ApiResult {
    Ok(Json(DeletedSecret { deleted_at: store(&tenant, &name, None).await?, name }).into_response())
}

async fn store(tenant: &Tenant, name: &str, encrypted: Option<Vec<u8>>) -> Result<Timestamp, Refusal> {
    let organization = tenant.organization.clone();
    let seen = tenant.committed_position().await?;
    with_timeout(tenant.link.send(SetSecret {
        organization,
        name: name.into(),
        encrypted: encrypted.map(Into::into),
        seen,
    }))
    .await?
}

fn describe(name: &str, at: Timestamp) -> SecretView {
    SecretView { name: name.to_owned(), updated_at: at }
}
