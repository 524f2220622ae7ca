//! Credentials that came from a backup. Any of them may have been revoked or replaced after the backup was made, so none
//! works until an admin confirms it. An unconfirmed key is refused on every route, and so cannot confirm itself.

use axum::Json;
use axum::extract::State;
use axum::response::IntoResponse;
use futures_util::future::try_join_all;
use schemars::JsonSchema;
use serde::Deserialize;
use stepwell_model::access::{ConfirmCredential, Credential, GetKeys, GetNatsUser};
use stepwell_model::command::GetOrganizations;
use stepwell_model::{Code, Name, Refusal};
use stepwell_views::access::{Confirmation, CredentialType, RestoredCredential};
use stepwell_views::lists;

use super::organizations;
use crate::http::request::auth::Caller;
use crate::http::request::input::{Parameters, Shared, parse_object};
use crate::http::request::posted::Posted;
use crate::http::response::error::Answer;
use crate::incoming::invalid;
use crate::reads::patiently;
use crate::{Ingress, Tenant};

const NATS_ID: &str = "nats";

struct Found {
    view: RestoredCredential,
    credential: Credential,
    unconfirmed: bool,
}

fn webhook_id(workflow: &str) -> String {
    format!("webhook:{workflow}")
}

/// Senders try again after a 503, while many drop a delivery that gets a 4xx.
pub(crate) fn unconfirmed_webhook(workflow: &str) -> Refusal {
    let message = format!(
        "this webhook's URL was restored from a backup and may have been replaced since, so nothing was done; send the \
         request again after an admin has run `stepwell credentials confirm {}`",
        webhook_id(workflow)
    );
    Refusal::new(Code::Unavailable, message)
}

/// All of an organization's credentials, confirmed or not.
async fn credentials(ingress: &Ingress, tenant: &Tenant) -> Result<Vec<Found>, Refusal> {
    let (organization, directory) = (&tenant.organization, ingress.links.to(0));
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
    for key in patiently(directory.send(GetKeys(organization.clone()))).await? {
        let view = RestoredCredential {
            owner: key.owner,
            name: key.name,
            role: Some(key.role.into()),
            platform_admin: Some(key.platform_admin),
            ..view(key.id.to_string(), CredentialType::ApiKey)
        };
        all.push(Found { view, credential: Credential::ApiKey(key.hash), unconfirmed: key.unconfirmed });
    }
    for workflow in tenant.workflows().await? {
        if workflow.controls.webhook_token.is_some() {
            let name = workflow.draft.definition.name;
            all.push(Found {
                view: view(webhook_id(&name), CredentialType::WebhookUrl),
                credential: Credential::WebhookUrl(name),
                unconfirmed: workflow.controls.webhook_unconfirmed,
            });
        }
    }
    if let Some(user) = patiently(directory.send(GetNatsUser(organization.clone()))).await? {
        let view = view(NATS_ID.to_owned(), CredentialType::NatsPassword);
        all.push(Found { view, credential: Credential::NatsPassword, unconfirmed: user.unconfirmed });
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
pub(crate) struct Which {
    /// Unset, a platform admin gets those of every organization, and another admin those of its own.
    organization: Option<Name>,
}

pub(crate) async fn list(State(ingress): Shared, caller: Caller, Parameters(which): Parameters<Which>) -> Answer {
    let tenants = if which.organization.is_none() && caller.key.platform_admin {
        let all = patiently(ingress.links.to(0).send(GetOrganizations)).await?;
        all.into_iter().map(|organization| organizations::tenant(&ingress, organization)).collect()
    } else {
        vec![chosen_tenant(&ingress, &caller, which.organization).await?]
    };
    let found = try_join_all(tenants.iter().map(|tenant| credentials(&ingress, tenant))).await?;
    let credentials = found.into_iter().flatten().filter(|found| found.unconfirmed).map(|found| found.view).collect();
    Ok(Json(lists::RestoredCredentials { credentials }).into_response())
}

/// Answers with those that it has confirmed. Naming one that works already is no error, so a repeat is safe.
pub(crate) async fn confirm(State(ingress): Shared, posted: Posted) -> Answer {
    let Confirmation { organization, ids, all } = parse_object(&posted.body)?;
    if all != ids.is_empty() {
        Err(invalid("give either `ids` or `all: true`"))?;
    }
    let tenant = chosen_tenant(&ingress, &posted.caller, organization).await?;
    let mut chosen = credentials(&ingress, &tenant).await?;
    let may_confirm = |found: &Found| found.view.platform_admin != Some(true) || posted.caller.key.platform_admin;
    for id in &ids {
        let missing = || format!("{} has no credential {id:?}; `stepwell credentials` lists them", tenant.organization);
        let found = chosen.iter().find(|found| found.view.id == *id);
        if !may_confirm(found.ok_or_else(|| Refusal::new(Code::NotFound, missing()))?) {
            Err(Refusal::new(Code::Forbidden, "only a platform admin can confirm a platform admin's key"))?;
        }
    }
    chosen.retain(|found| found.unconfirmed && may_confirm(found) && (all || ids.contains(&found.view.id)));
    let confirmations = chosen.iter().map(|Found { credential, .. }| {
        let link = if let Credential::WebhookUrl(_) = credential { tenant.link.clone() } else { ingress.links.to(0) };
        link.send(ConfirmCredential { organization: tenant.organization.clone(), credential: credential.clone() })
    });
    patiently(try_join_all(confirmations)).await?;
    let credentials = chosen.into_iter().map(|found| found.view).collect();
    Ok(Json(lists::RestoredCredentials { credentials }).into_response())
}
