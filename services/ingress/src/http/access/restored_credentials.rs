//! The routes for credentials that were restored from a backup. Such a credential may have been revoked or replaced
//! after the backup was made, so it does not work until an admin confirms it. An unconfirmed key is refused on every
//! route, so it cannot confirm itself.

use axum::Json;
use axum::extract::State;
use axum::response::IntoResponse;
use futures_util::future::try_join_all;
use schemars::JsonSchema;
use serde::Deserialize;
use stepwell_model::messages::{ConfirmCredential, Credential, GetKeys, GetNatsUser, GetOrganizations};
use stepwell_model::{Code, Name, Refusal};
use stepwell_views::access::{Confirmation, CredentialType, RestoredCredential};
use stepwell_views::lists;

use super::organizations;
use crate::http::request::api_request::ApiRequest;
use crate::http::request::auth::Caller;
use crate::http::request::input::{IngressState, Parameters, parse_object};
use crate::http::response::error::ApiResult;
use crate::incoming::invalid;
use crate::reads::with_timeout;
use crate::{Ingress, Tenant};

const NATS_ID: &str = "nats";

struct CredentialEntry {
    view: RestoredCredential,
    credential: Credential,
    unconfirmed: bool,
}

fn webhook_id(workflow: &str) -> String {
    format!("webhook:{workflow}")
}

/// Returns the refusal for an unconfirmed webhook URL. Its status is 503, because senders retry after a 503 while many
/// drop a delivery that gets a 4xx.
pub(crate) fn unconfirmed_webhook(workflow: &str) -> Refusal {
    let message = format!(
        "this webhook's URL was restored from a backup and may have been replaced since, so nothing was done; send the \
         request again after an admin has run `stepwell credentials confirm {}`",
        webhook_id(workflow)
    );
    Refusal::new(Code::Unavailable, message)
}

/// Returns all of an organization's credentials, whether or not they are confirmed.
async fn credentials(ingress: &Ingress, tenant: &Tenant) -> Result<Vec<CredentialEntry>, Refusal> {
    let organization = &tenant.organization;
    let directory = ingress.links.to(0);
    let view = |id, kind: CredentialType| RestoredCredential {
        organization: organization.clone(),
        id,
        r#type: kind.into(),
        owner: None,
        name: None,
        role: None,
        platform_admin: None,
    };
    let mut all = Vec::new();
    for key in with_timeout(directory.send(GetKeys(organization.clone()))).await? {
        let view = RestoredCredential {
            owner: key.owner,
            name: key.name,
            role: Some(key.role.into()),
            platform_admin: Some(key.platform_admin),
            ..view(key.id.to_string(), CredentialType::ApiKey)
        };
        all.push(CredentialEntry { view, credential: Credential::ApiKey(key.hash), unconfirmed: key.unconfirmed });
    }
    for workflow in tenant.workflows().await? {
        if workflow.controls.webhook_token.is_some() {
            let name = workflow.draft.definition.name;
            all.push(CredentialEntry {
                view: view(webhook_id(&name), CredentialType::WebhookUrl),
                credential: Credential::WebhookUrl(name),
                unconfirmed: workflow.controls.webhook_unconfirmed,
            });
        }
    }
    if let Some(user) = with_timeout(directory.send(GetNatsUser(organization.clone()))).await? {
        let view = view(NATS_ID.to_owned(), CredentialType::NatsPassword);
        all.push(CredentialEntry { view, credential: Credential::NatsPassword, unconfirmed: user.unconfirmed });
    }
    Ok(all)
}

async fn chosen_tenant(ingress: &Ingress, caller: &Caller, organization: Option<Name>) -> Result<Tenant, Refusal> {
    match organization.filter(|name| *name != caller.tenant.organization) {
        None => Ok(caller.tenant.clone()),
        Some(name) if caller.key.platform_admin => organizations::find(ingress, &name).await,
        Some(_) => {
            Err(Refusal::new(Code::Forbidden, "another organization's credentials need the key of a platform admin"))
        }
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct OrganizationFilter {
    /// The organization whose credentials are listed. The default is every organization for a platform admin, and the
    /// caller's own organization for other admins.
    organization: Option<Name>,
}

pub(crate) async fn list(
    State(ingress): IngressState,
    caller: Caller,
    Parameters(filter): Parameters<OrganizationFilter>,
) -> ApiResult {
    let tenants = if filter.organization.is_none() && caller.key.platform_admin {
        let all = with_timeout(ingress.links.to(0).send(GetOrganizations)).await?;
        all.into_iter().map(|organization| organizations::tenant(&ingress, organization)).collect()
    } else {
        vec![chosen_tenant(&ingress, &caller, filter.organization).await?]
    };
    let found = try_join_all(tenants.iter().map(|tenant| credentials(&ingress, tenant))).await?;
    let credentials = found.into_iter().flatten().filter(|found| found.unconfirmed).map(|found| found.view).collect();
    Ok(Json(lists::RestoredCredentials { credentials }).into_response())
}

/// Confirms credentials and responds with the credentials that it confirmed. Naming a credential that already works is
/// not an error, so a retry is safe.
pub(crate) async fn confirm(State(ingress): IngressState, request: ApiRequest) -> ApiResult {
    let Confirmation { organization, ids, all } = parse_object(&request.body)?;
    if all != ids.is_empty() {
        Err(invalid("give either `ids` or `all: true`"))?;
    }
    let tenant = chosen_tenant(&ingress, &request.caller, organization).await?;
    let mut chosen = credentials(&ingress, &tenant).await?;
    let may_confirm =
        |found: &CredentialEntry| found.view.platform_admin != Some(true) || request.caller.key.platform_admin;
    for id in &ids {
        let missing = || format!("{} has no credential {id:?}; `stepwell credentials` lists them", tenant.organization);
        let found = chosen.iter().find(|found| found.view.id == *id);
        if !may_confirm(found.ok_or_else(|| Refusal::new(Code::NotFound, missing()))?) {
            Err(Refusal::new(Code::Forbidden, "only a platform admin can confirm a platform admin's key"))?;
        }
    }
    chosen.retain(|found| found.unconfirmed && may_confirm(found) && (all || ids.contains(&found.view.id)));
    let confirmations = chosen.iter().map(|CredentialEntry { credential, .. }| {
        let link = if let Credential::WebhookUrl(_) = credential { tenant.link.clone() } else { ingress.links.to(0) };
        link.send(ConfirmCredential { organization: tenant.organization.clone(), credential: credential.clone() })
    });
    with_timeout(try_join_all(confirmations)).await?;
    let credentials = chosen.into_iter().map(|found| found.view).collect();
    Ok(Json(lists::RestoredCredentials { credentials }).into_response())
}
