//! What a platform admin does with organizations.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use futures_util::future::try_join_all;
use serde_json::{Map, Value};
use stepwell_bus::{callout, triggers};
use stepwell_model::access::{CreateOrganization, NatsUser, SetNatsPassword};
use stepwell_model::command::{GetOrganization, GetOrganizations, SetOrganization};
use stepwell_model::{ApiKey, Organization, OrganizationSettings, Refusal, Role, check_organization_name};
use stepwell_views::access::{Credentials, NewOrganization, OrganizationView};
use stepwell_views::lists;
use stepwell_views::set_fields;

use crate::http::request::input::{Segment, Shared, check_label, parse_object};
use crate::http::request::posted::Posted;
use crate::http::response::error::Answer;
use crate::incoming::invalid;
use crate::reads::patiently;
use crate::{Ingress, Tenant};

pub(crate) async fn create(State(ingress): Shared, posted: Posted) -> Answer {
    let NewOrganization { name, owner } = parse_object(&posted.body)?;
    check_organization_name(&name).map_err(invalid)?;
    check_label("owner", owner.as_deref())?;
    let [secret, password] = posted.new_secrets(&ingress, ["api key", "nats password"]).await?;
    let first_key = ApiKey { owner, ..ApiKey::new(ApiKey::hash(&secret), name.clone(), Role::Admin) };
    let create = CreateOrganization { first_key, password_hash: NatsUser::hash(&password) };
    let key = patiently(ingress.links.to(0).send(create)).await??;
    // So that the credentials work at once. The key must be shown even if this fails: every ingress makes it later.
    patiently(triggers::create(&ingress.bus, &name)).await.ok();
    let answer = Credentials {
        nats_url: nats_url(&ingress, &name, &password),
        name,
        key_id: Some(key.id),
        api_key: Some(secret),
    };
    Ok((StatusCode::CREATED, Json(answer)).into_response())
}

pub(crate) async fn list(State(ingress): Shared) -> Answer {
    let all = patiently(ingress.links.to(0).send(GetOrganizations)).await?;
    let tenants: Vec<Tenant> = all.into_iter().map(|organization| tenant(&ingress, organization)).collect();
    Ok(Json(lists::Organizations { orgs: try_join_all(tenants.iter().map(describe)).await? }).into_response())
}

pub(crate) async fn get(State(ingress): Shared, Segment(name): Segment) -> Answer {
    Ok(Json(describe(&find(&ingress, &name).await?).await?).into_response())
}

pub(crate) async fn change(State(ingress): Shared, Segment(name): Segment, posted: Posted) -> Answer {
    let (changes, tenant) = (parse_object::<Map<String, Value>>(&posted.body)?, find(&ingress, &name).await?);
    // From before the read, so that a change in between is noticed and not overwritten.
    let seen = tenant.now_committed().await?;
    let mut fields = set_fields(&settings(&tenant).await?);
    fields.extend(changes);
    let settings: OrganizationSettings = parse_object(Value::Object(fields).to_string().as_bytes())?;
    patiently(tenant.link.send(SetOrganization { organization: tenant.organization.clone(), settings, seen }))
        .await??;
    Ok(Json(describe(&tenant).await?).into_response())
}

pub(crate) async fn replace_credentials(State(ingress): Shared, Segment(name): Segment) -> Answer {
    let (directory, password) =
        (Tenant { organization: name.into(), link: ingress.links.to(0) }, ApiKey::generate_secret());
    let (name, seen) = (&directory.organization, directory.now_committed().await?);
    let change = SetNatsPassword { organization: name.clone(), password_hash: NatsUser::hash(&password), seen };
    let user = patiently(directory.link.send(change)).await??;
    // Twice, for a client whose old password had just been accepted when the first list was made.
    for _ in 0..2 {
        patiently(callout::disconnect(&ingress.bus, user.account)).await?;
    }
    Ok(Json(Credentials {
        name: name.clone(),
        key_id: None,
        api_key: None,
        nats_url: nats_url(&ingress, name, &password),
    })
    .into_response())
}

pub(crate) fn tenant(ingress: &Ingress, Organization { name, shard }: Organization) -> Tenant {
    Tenant { organization: name, link: ingress.links.to(shard) }
}

pub(crate) async fn find(ingress: &Ingress, name: &str) -> Result<Tenant, Refusal> {
    let all = patiently(ingress.links.to(0).send(GetOrganizations)).await?;
    let found = all.into_iter().find(|organization| organization.name == name);
    found.map(|found| tenant(ingress, found)).ok_or_else(|| Refusal::no_such_organization(name))
}

async fn settings(tenant: &Tenant) -> Result<OrganizationSettings, Refusal> {
    patiently(tenant.link.send(GetOrganization(tenant.organization.clone()))).await
}

async fn describe(tenant: &Tenant) -> Result<OrganizationView, Refusal> {
    Ok(OrganizationView {
        name: tenant.organization.clone(),
        shard: tenant.link.shard(),
        settings: settings(tenant).await?,
    })
}

/// Names the servers as the ingress reaches them.
fn nats_url(ingress: &Ingress, organization: &str, password: &str) -> String {
    let user = format!("{}{organization}", callout::USER_PREFIX);
    let url = |server: &async_nats::ServerAddr| {
        let mut url = server.clone().into_inner();
        url.set_username(&user).and_then(|()| url.set_password(Some(password))).expect("a server's URL has a host");
        url.to_string()
    };
    ingress.bus.servers.iter().map(url).collect::<Vec<_>>().join(",")
}
