//! Receives webhook requests. Their senders have no API key: they know the URL, and may have to sign the request.

use std::sync::Arc;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use aws_lc_rs::hmac;
use axum::Json;
use axum::extract::{Path, Request, State};
use axum::http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::http::request::Parts;
use axum::http::{HeaderName, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response as HttpResponse};
use bytes::Bytes;
use parking_lot::RwLock;
use serde_json::json;
use stepwell_ambient::HashMap;
use stepwell_model::messages::{Action, ActionRequest, GetShard, GetWebhook, OpenWebhook};
use stepwell_model::{
    Code, Digest, Document, Fingerprint, Name, Position, Refusal, Response, Scheme, Signature, Timestamp, Topic,
    WEBHOOK_BYTES_MAX, idempotency_key,
};
use stepwell_vault::Reader;
use stepwell_views::{BriefRunView, raw};

use crate::http::access::restored_credentials::unconfirmed_webhook;
use crate::http::request::api_request::check_idempotency_key;
use crate::http::request::input::{IngressState, wait_until};
use crate::http::response::error::ApiResult;
use crate::http::response::masking::{self, ResponseContent};
use crate::http::runs::start::status_of;
use crate::incoming::signatures::Delivery;
use crate::incoming::{self, Headers, Incoming, TriggerInfo, check_size, invalid, signatures};
use crate::reads::with_timeout;
use crate::{Ingress, Tenant};

pub(crate) const PATH: &str = "/hooks/{organization}/{workflow}/{token}";
/// The maximum number of attempts for a request that conflicts with concurrent deploys.
const ATTEMPTS_MAX: usize = 4;

/// The cache of existing webhooks, by organization and workflow. The scheduler refuses a request that is based on an
/// outdated entry.
#[derive(Default)]
pub(crate) struct Webhooks(RwLock<HashMap<(Name, Name), Arc<CachedWebhook>>>);

struct CachedWebhook {
    tenant: Tenant,
    open: OpenWebhook,
    key: Option<hmac::Key>,
    seen: Position,
}

pub(crate) fn path(organization: &str, workflow: &str, token: Digest) -> String {
    format!("/hooks/{organization}/{workflow}/{token}")
}

fn not_found() -> Refusal {
    Refusal::new(Code::NotFound, "there is no webhook at this URL")
}

pub(crate) async fn receive(
    State(ingress): IngressState,
    path: Result<Path<(Name, Name, String)>, axum::extract::rejection::PathRejection>,
    request: Request,
) -> ApiResult {
    let Path((organization, workflow, token)) =
        path.ok().filter(|Path(names)| names.0.len() + names.1.len() < 256).ok_or_else(not_found)?;
    let names = (organization, workflow);
    let (parts, body) = request.into_parts();
    let cache_hit = ingress.webhooks.0.read().get(&names).filter(|cached| cached.has_token(&token)).cloned();
    let mut is_fresh = cache_hit.is_none();
    let mut cached = match cache_hit {
        Some(cached) => cached,
        None => Box::pin(fetch_webhook(&ingress, &names, &token)).await?,
    };
    let oversized = |bytes| {
        Refusal::new(
            Code::PayloadTooLarge,
            format!("limit webhookBytes={WEBHOOK_BYTES_MAX} was reached by {bytes} bytes"),
        )
    };
    let (body, budget) = ingress.bodies.read(body, WEBHOOK_BYTES_MAX, oversized).await?;
    let headers = incoming::headers(parts.headers.iter().map(|(name, value)| (name.as_str(), value.as_bytes())));

    let mut attempts = 1;
    let (submitted, until) = loop {
        let submit = async {
            let (action_request, until) = prepare(&ingress, &cached, &names.1, &parts, &headers, &body).await?;
            Ok::<_, Refusal>((ingress.submit_start(&cached.tenant, action_request, until).await?, until))
        };
        match submit.await {
            Err(refusal) if refusal.code == Code::ConcurrentChange && attempts < ATTEMPTS_MAX => attempts += 1,
            // The webhook's secret or scheme may have changed since it was cached.
            Err(refusal) if !is_fresh && matches!(refusal.code, Code::InvalidSignature | Code::SecretNotFound) => {}
            Err(refusal) if refusal.code == Code::SecretNotFound => {
                Err(Refusal { code: Code::Unavailable, ..refusal })?
            }
            // A duplicate gets a success response, because the sender would keep retrying after an error.
            Err(Refusal { code: Code::WorkflowIdInUse | Code::WorkflowIdReused, run, .. }) => {
                crate::triggers::count("duplicate");
                return Ok(Json(json!({ "id": run, "created": false, "duplicate": true })).into_response());
            }
            submitted => break submitted?,
        }
        cached = Box::pin(fetch_webhook(&ingress, &names, &token)).await?;
        is_fresh = true;
    };
    drop((body, budget));
    let Some(created) = submitted.created() else { return Ok(Json(json!({ "filtered": true })).into_response()) };
    let run = ingress.await_result(&cached.tenant, submitted, until).await?;
    if let Some(response) = ingress.response(&cached.tenant, &run).await?
        && until.is_some()
    {
        return Ok(respond(&response)?);
    }
    let output = ingress.output(&run).await?;
    let view = BriefRunView::of(&run, created, output.as_deref().map(raw).transpose()?);
    let response = (status_of(&run), Json(view)).into_response();
    Ok(masking::mask(&ingress, &cached.tenant, Reader::Untrusted, ResponseContent::Records, response).await?)
}

impl CachedWebhook {
    fn has_token(&self, token: &str) -> bool {
        token
            .parse()
            .is_ok_and(|token: Digest| verify_slices_are_equal(token.as_bytes(), self.open.token.as_bytes()).is_ok())
    }

    /// Verifies the request's signature. Returns `None` if the webhook does not require a signature.
    fn verify(&self, headers: &Headers, body: &[u8]) -> Result<Option<Delivery>, Refusal> {
        let Some(Signature { scheme, secret }) = &self.open.webhook.signature else { return Ok(None) };
        let unset = || {
            Refusal::new(
                Code::SecretNotFound,
                format!("the webhook's secret {secret} is not set, or is not a key of its scheme"),
            )
        };
        signatures::verify(*scheme, self.key.as_ref().ok_or_else(unset)?, headers, body, Timestamp::now())
            .map(Some)
            .map_err(|why| Refusal::new(Code::InvalidSignature, why))
    }
}

async fn fetch_webhook(ingress: &Ingress, names: &(Name, Name), token: &str) -> Result<Arc<CachedWebhook>, Refusal> {
    let (organization, workflow) = names.clone();
    let shard = with_timeout(ingress.links.to(0).send(GetShard(organization.clone()))).await?.ok_or_else(not_found)?;
    let tenant = Tenant { organization: organization.clone(), link: ingress.links.to(shard) };
    let seen = tenant.committed_position().await?;
    let open = with_timeout(tenant.link.send(GetWebhook { organization, workflow })).await?.ok_or_else(not_found)?;
    let key = open.webhook.signature.as_ref().zip(open.encrypted_secret.as_ref()).and_then(|(signature, encrypted)| {
        signatures::key(signature.scheme, &ingress.vault.decrypt(&tenant.organization, &signature.secret, encrypted)?)
    });
    let cached = Arc::new(CachedWebhook { tenant, open, key, seen });
    // An unconfirmed webhook is not cached, so that it works as soon as it is confirmed.
    if cached.open.unconfirmed {
        ingress.webhooks.0.write().remove(names);
        return Err(if cached.has_token(token) { unconfirmed_webhook(&names.1) } else { not_found() });
    }
    ingress.webhooks.0.write().insert(names.clone(), cached.clone());
    if cached.has_token(token) { Ok(cached) } else { Err(not_found()) }
}

/// Verifies and parses a webhook request. Returns its action request, and the time until which the sender waits.
async fn prepare(
    ingress: &Ingress,
    cached: &CachedWebhook,
    workflow: &Name,
    parts: &Parts,
    headers: &Headers,
    body: &Bytes,
) -> Result<(ActionRequest, Option<tokio::time::Instant>), Refusal> {
    let delivery = cached.verify(headers, body)?;
    check_idempotency_key(&parts.headers)?;
    let mut query = incoming::fields(parts.uri.query().unwrap_or_default().as_bytes(), None)?;
    let wait = query.as_object_mut().and_then(|fields| fields.remove("wait"));
    let wait = wait.as_ref().map(|wait| wait.as_str().ok_or_else(|| invalid("wait is given twice"))).transpose()?;
    let until = wait_until(wait, cached.open.webhook.wait)?;

    let incoming = Incoming::webhook(headers, body).await?;
    let organization = &cached.tenant.organization;
    check_size("the body, as JSON,", incoming.input.len(), &ingress.limits)?;
    let topic = Topic::Webhook(workflow).name();
    let scheme = cached.open.webhook.signature.as_ref().map(|signature| signature.scheme);
    let by_id = |id: &String| idempotency_key(organization, &topic, id.as_bytes());
    let signed = delivery.map(|delivery| match delivery {
        Delivery::Id(id) => by_id(&id),
        Delivery::Content(hash) => idempotency_key(organization, &format!("signed {topic}"), hash.as_bytes()),
    });
    // An unsigned key can only mark a request as a duplicate. It can never make a duplicate count as new.
    let github = headers.get("x-github-delivery").filter(|id| scheme == Some(Scheme::Github) && !id.is_empty());
    let keys =
        [signed, github.map(by_id), headers.get("idempotency-key").map(by_id), incoming.key(organization, &topic)];
    let input = incoming.input.clone();
    let query_text = query.to_string();
    let fingerprint = |_: &Action| match scheme {
        None => Fingerprint::of_json(&input).and(query_text.as_bytes()),
        // A Stripe event includes the number of its pending deliveries, which can differ in a retry.
        Some(Scheme::Stripe) => Fingerprint::of_fields(&input, |name| name == "pending_webhooks"),
        Some(_) => Fingerprint::of_json(&input),
    };
    let trigger = TriggerInfo {
        webhook: Some(true),
        method: Some(parts.method.as_str()),
        query: Some(query),
        headers: headers.clone(),
        cloud_event: incoming.cloud_event.as_ref(),
        ..TriggerInfo::default()
    };
    let trigger = trigger.value();
    let trace = incoming::trace(headers);
    let action =
        Action::Webhook { workflow: workflow.clone(), body: Document::new(incoming.input), trigger, seen: cached.seen };
    let mut action_request =
        cached.tenant.idempotent_action_request(Name::default(), keys.into_iter().flatten(), action, fingerprint);
    // GitHub does not sign a timestamp, so a recorded request stays valid. Only its idempotency record prevents it from
    // starting another run.
    if scheme == Some(Scheme::Github) {
        action_request.idempotency.retained_until = Some(Timestamp::now() + ingress.limits.retention.runs);
    }
    Ok((ActionRequest { trace, ..action_request }, until))
}

/// Builds the HTTP response that a `respond` step describes.
fn respond(json: &[u8]) -> Result<HttpResponse, Refusal> {
    let Response { status, headers, body } = Response::parse(json).map_err(invalid)?;
    let wants_json =
        headers.iter().any(|(name, value)| name.eq_ignore_ascii_case("content-type") && value.contains("json"));
    let (content_type, body) = match body.map(|json| (json, serde_json::from_str::<String>(json.get()))) {
        None => (None, String::new()),
        Some((_, Ok(text))) if !wants_json => (Some("text/plain; charset=utf-8"), text),
        Some((json, _)) => (Some("application/json"), json.get().to_owned()),
    };
    let mut response = HttpResponse::new(body.into());
    *response.status_mut() = status.and_then(|status| StatusCode::from_u16(status).ok()).unwrap_or(StatusCode::OK);
    // A page that a workflow has produced must not run with the origin of the API's host.
    let guards = [(CONTENT_SECURITY_POLICY, "sandbox allow-forms allow-scripts"), (X_CONTENT_TYPE_OPTIONS, "nosniff")];
    let own = guards.into_iter().chain(content_type.map(|kind| (CONTENT_TYPE, kind)));
    response.headers_mut().extend(own.map(|(name, value)| (name, HeaderValue::from_static(value))));
    for (name, value) in
        headers.into_iter().filter_map(|(name, value)| HeaderName::try_from(name).ok().zip(value.try_into().ok()))
    {
        response.headers_mut().try_insert(name, value).map_err(|_| invalid("the response has too many headers"))?;
    }
    Ok(response)
}
