//! The routes that sign in to the console and sign out of it.

use std::time::Duration;

use axum::Json;
use axum::extract::{Request, State};
use axum::http::HeaderMap;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use serde::Deserialize;
use serde_json::json;
use stepwell_model::{ApiKey, Code, Refusal, Role, Timestamp};
use stepwell_views::access::ConsoleTicket;

use crate::http::request::auth::{RequiredAccess, authenticate, authorize};
use crate::http::request::input::{IngressState, parse_object};
use crate::http::request::sessions::{SESSION, TICKET, TOKEN_HEADER, cookie, token_of};
use crate::http::response::error::ApiResult;
use crate::incoming::invalid;

const BODY_BYTES_MAX: usize = 4096;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
enum Proof {
    ApiKey(String),
    Ticket(String),
}

pub(crate) async fn sign_in(State(ingress): IngressState, request: Request) -> ApiResult {
    let (parts, body) = request.into_parts();
    // A form on another site cannot send this content type.
    if parts.headers.get(CONTENT_TYPE).is_none_or(|kind| kind != "application/json") {
        Err(invalid("the Content-Type must be application/json"))?;
    }
    let (body, _) = ingress.bodies.read(body, BODY_BYTES_MAX, |_| invalid("that is too long for an API key")).await?;
    let expired = || Refusal::new(Code::Unauthenticated, "the link has expired; `stepwell console` prints a new one");
    let hash = match parse_object(&body)? {
        Proof::ApiKey(secret) => ApiKey::hash(secret.trim()),
        Proof::Ticket(ticket) => TICKET.check(&ingress.vault, &ticket, Timestamp::now()).ok_or_else(expired)?,
    };
    let key = authenticate(&ingress, hash).await?.key;
    if key.role < Role::Viewer {
        Err(Refusal::new(Code::Forbidden, "a worker's key cannot use the console"))?;
    }
    let session = SESSION.issue(&ingress.vault, hash, Timestamp::now());
    let who = json!({
        "csrf": token_of(&ingress, &session), "organization": key.organization, "actor": key.actor(), "role": key.role,
        "platformAdmin": key.platform_admin,
    });
    Ok((cookie(&ingress, &parts.headers, session, SESSION.lifetime), Json(who)).into_response())
}

pub(crate) async fn sign_out(State(ingress): IngressState, headers: HeaderMap) -> ApiResult {
    Ok((cookie(&ingress, &headers, String::new(), Duration::ZERO), Json(json!({}))).into_response())
}

pub(crate) async fn ticket(State(ingress): IngressState, mut headers: HeaderMap) -> ApiResult {
    // The session token is removed, because a session could otherwise extend itself with a new ticket.
    headers.remove(TOKEN_HEADER);
    let key = authorize(&headers, &ingress, RequiredAccess::Role(Role::Viewer)).await?.key;
    Ok(Json(ConsoleTicket { ticket: TICKET.issue(&ingress.vault, key.hash, Timestamp::now()) }).into_response())
}
