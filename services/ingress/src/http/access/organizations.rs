//! The routes with which a platform admin manages organizations.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use futures_util::future::try_join_all;
use serde_json::{Map, Value};
use stepwell_bus::{callout, triggers};
use stepwell_model::messages::{
    CreateOrganization, GetOrganization, GetOrganizations, SetNatsPassword, SetOrganization,
};
use stepwell_model::{ApiKey, NatsUser, Organization, OrganizationSettings, Refusal, Role, check_organization_name};
use stepwell_views::access::{Credentials, NewOrganization, OrganizationView};
use stepwell_views::lists;
use stepwell_views::set_fields;

use crate::http::request::api_request::ApiRequest;
use crate::http::request::input::{IngressState, Segment, check_label, parse_object};
use crate::http::response::error::ApiResult;
use crate::incoming::invalid;
use crate::reads::with_timeout;
use crate::{Ingress, Tenant};

pub(crate) async fn create(State(ingress): IngressState, request: ApiRequest) -> ApiResult {
    let NewOrganization { name, owner } = parse_object(&request.body)?;
    check_organization_name(&name).map_err(invalid)?;
    check_label("owner", owner.as_deref())?;
    let [secret, password] = request.new_secrets(&ingress, ["api key", "nats password"]).await?;
    let first_key = ApiKey { owner, ..ApiKey::new(ApiKey::hash(&secret), name.clone(), Role::Admin) };
    let create = CreateOrganization { first_key, password_hash: NatsUser::hash(&password) };
    let key = with_timeout(ingress.links.to(0).send(create)).await??;
    // The stream is created now so that the credentials work immediately. A failure is ignored, because the key must
    // still be shown, and every ingress creates missing streams later.
    with_timeout(triggers::create(&ingress.bus, &name)).await.ok();
    let credentials = Credentials {
        nats_url: nats_url(&ingress, &name, &password),
        name,
        key_id: Some(key.id),
        api_key: Some(secret),
    };
    Ok((StatusCode::CREATED, Json(credentials)).into_response())
}

pub(crate) async fn list(State(ingress): IngressState) -> ApiResult {
    let all = with_timeout(ingress.links.to(0).send(GetOrganizations)).await?;
    let tenants: Vec<Tenant> = all.into_iter().map(|organization| tenant(&ingress, organization)).collect();
    Ok(Json(lists::Organizations { orgs: try_join_all(tenants.iter().map(describe)).await? }).into_response())
}

pub(crate) async fn get(State(ingress): IngressState, Segment(name): Segment) -> ApiResult {
    Ok(Json(describe(&find(&ingress, &name).await?).await?).into_response())
}

pub(crate) async fn change(State(ingress): IngressState, Segment(name): Segment, request: ApiRequest) -> ApiResult {
    let changes = parse_object::<Map<String, Value>>(&request.body)?;
    let tenant = find(&ingress, &name).await?;
    // The position is taken before the read, so that a concurrent change is detected and not overwritten.
    let seen = tenant.committed_position().await?;
    let mut fields = set_fields(&settings(&tenant).await?);
    fields.extend(changes);
    let settings: OrganizationSettings = parse_object(Value::Object(fields).to_string().as_bytes())?;
    with_timeout(tenant.link.send(SetOrganization { organization: tenant.organization.clone(), settings, seen }))
        .await??;
    Ok(Json(describe(&tenant).await?).into_response())
}

pub(crate) async fn replace_credentials(State(ingress): IngressState, Segment(name): Segment) -> ApiResult {
    let directory = Tenant { organization: name.into(), link: ingress.links.to(0) };
    let password = ApiKey::generate_secret();
    let name = &directory.organization;
    let seen = directory.committed_position().await?;
    let change = SetNatsPassword { organization: name.clone(), password_hash: NatsUser::hash(&password), seen };
    let user = with_timeout(directory.link.send(change)).await??;
    // The second pass disconnects a client whose old password had just been accepted when the first pass listed the
    // connections.
    for _ in 0..2 {
        with_timeout(callout::disconnect(&ingress.bus, user.account)).await?;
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
    let all = with_timeout(ingress.links.to(0).send(GetOrganizations)).await?;
    let found = all.into_iter().find(|organization| organization.name == name);
    found.map(|found| tenant(ingress, found)).ok_or_else(|| Refusal::no_such_organization(name))
}

async fn settings(tenant: &Tenant) -> Result<OrganizationSettings, Refusal> {
    with_timeout(tenant.link.send(GetOrganization(tenant.organization.clone()))).await
}

async fn describe(tenant: &Tenant) -> Result<OrganizationView, Refusal> {
    Ok(OrganizationView {
        name: tenant.organization.clone(),
        shard: tenant.link.shard(),
        settings: settings(tenant).await?,
    })
}

/// Returns an organization's NATS URL, with the server addresses that the ingress itself uses.
fn nats_url(ingress: &Ingress, organization: &str, password: &str) -> String {
    let user = format!("{}{organization}", callout::USER_PREFIX);
    let url = |server: &async_nats::ServerAddr| {
        let mut url = server.clone().into_inner();
        url.set_username(&user).and_then(|()| url.set_password(Some(password))).expect("a server's URL has a host");
        url.to_string()
    };
    ingress.bus.servers.iter().map(url).collect::<Vec<_>>().join(",")
}
