//! An organization's secrets. A value is encrypted before it leaves this process, and no route gives it back.

use axum::Json;
use axum::extract::State;
use axum::response::IntoResponse;
use serde_json::{Value, json};
use stepwell_model::access::{GetSecretNames, SetSecret};
use stepwell_model::{Refusal, Timestamp, check_length, check_secret_name};

use super::auth::Caller;
use super::error::invalid;
use super::input::{Segment, parse_json};
use super::posted::Posted;
use super::{Answer, Shared};
use crate::Tenant;
use crate::reads::patiently;

const VALUE_BYTES_MAX: usize = 16 * 1024;

pub(super) async fn set(State(ingress): Shared, Segment(name): Segment, posted: Posted) -> Answer {
    check_secret_name(&name).map_err(invalid)?;
    // Not into a struct, since serde's complaints quote what they found.
    let body: Value = parse_json(&posted.body, b"{}")?;
    let value = body.as_object().filter(|fields| fields.len() == 1).and_then(|fields| fields.get("value")?.as_str());
    let value = value.ok_or_else(|| invalid("the body must be an object whose one field, `value`, is a string"))?;
    check_length("a secret's value", value, VALUE_BYTES_MAX).map_err(invalid)?;
    let tenant = &posted.caller.tenant;
    let at = store(tenant, &name, Some(ingress.vault.seal(&tenant.organization, &name, value))).await?;
    Ok(Json(describe(&name, at)).into_response())
}

pub(super) async fn list(Caller { tenant, .. }: Caller) -> Answer {
    let names = patiently(tenant.link.send(GetSecretNames(tenant.organization.clone()))).await?;
    Ok(Json(json!({ "secrets": Vec::from_iter(names.iter().map(|(name, at)| describe(name, *at))) })).into_response())
}

pub(super) async fn delete(Caller { tenant, .. }: Caller, Segment(name): Segment) -> Answer {
    Ok(Json(json!({ "name": name, "deletedAt": store(&tenant, &name, None).await? })).into_response())
}

async fn store(tenant: &Tenant, name: &str, sealed: Option<Vec<u8>>) -> Result<Timestamp, Refusal> {
    let (organization, seen) = (tenant.organization.clone(), tenant.now_committed().await?);
    patiently(tenant.link.send(SetSecret { organization, name: name.into(), sealed: sealed.map(Into::into), seen }))
        .await?
}

fn describe(name: &str, at: Timestamp) -> Value {
    json!({ "name": name, "updatedAt": at })
}
