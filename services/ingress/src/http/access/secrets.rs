//! An organization's secrets. A value is encrypted before it leaves this process, and no route gives it back.

use axum::Json;
use axum::extract::State;
use axum::response::IntoResponse;
use serde_json::Value;
use stepwell_model::access::{GetSecretNames, SetSecret};
use stepwell_model::{Refusal, Timestamp, check_length, check_secret_name};
use stepwell_views::access::{DeletedSecret, SecretValue, SecretView};
use stepwell_views::lists;

use crate::Tenant;
use crate::http::request::auth::Caller;
use crate::http::request::input::{Segment, Shared};
use crate::http::request::posted::Posted;
use crate::http::response::error::Answer;
use crate::incoming::{invalid, parse_json};
use crate::reads::patiently;

const VALUE_BYTES_MAX: usize = 16 * 1024;

pub(crate) async fn set(State(ingress): Shared, Segment(name): Segment, posted: Posted) -> Answer {
    check_secret_name(&name).map_err(invalid)?;
    // In two steps, since serde's complaints about a field quote what they found.
    let body: Value = parse_json(&posted.body, b"{}")?;
    let given = Some(body).filter(Value::is_object).and_then(|body| serde_json::from_value(body).ok());
    let SecretValue { value } =
        given.ok_or_else(|| invalid("the body must be an object whose one field, `value`, is a string"))?;
    check_length("a secret's value", &value, VALUE_BYTES_MAX).map_err(invalid)?;
    let tenant = &posted.caller.tenant;
    let at = store(tenant, &name, Some(ingress.vault.seal(&tenant.organization, &name, &value))).await?;
    Ok(Json(describe(&name, at)).into_response())
}

pub(crate) async fn list(Caller { tenant, .. }: Caller) -> Answer {
    let names = patiently(tenant.link.send(GetSecretNames(tenant.organization.clone()))).await?;
    Ok(Json(lists::Secrets { secrets: names.iter().map(|(name, at)| describe(name, *at)).collect() }).into_response())
}

pub(crate) async fn delete(Caller { tenant, .. }: Caller, Segment(name): Segment) -> Answer {
    Ok(Json(DeletedSecret { deleted_at: store(&tenant, &name, None).await?, name }).into_response())
}

async fn store(tenant: &Tenant, name: &str, sealed: Option<Vec<u8>>) -> Result<Timestamp, Refusal> {
    let (organization, seen) = (tenant.organization.clone(), tenant.now_committed().await?);
    patiently(tenant.link.send(SetSecret { organization, name: name.into(), sealed: sealed.map(Into::into), seen }))
        .await?
}

fn describe(name: &str, at: Timestamp) -> SecretView {
    SecretView { name: name.to_owned(), updated_at: at }
}
