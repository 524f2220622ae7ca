//! Trigger messages that could not be used.

use axum::Json;
use axum::extract::State;
use axum::response::IntoResponse;
use serde::Deserialize;
use serde_json::json;
use stepwell_bus::records;
use stepwell_model::MIB;
use stepwell_model::query::ListDeadLetters;

use super::auth::Caller;
use super::input::Parameters;
use super::{Answer, Shared};
use crate::reads::patiently;

/// A page ends with the body that takes it past this.
const BODY_BYTES_PER_PAGE: usize = 16 * MIB;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Paging {
    limit: Option<usize>,
    cursor: Option<String>,
}

pub(super) async fn list(
    State(ingress): Shared,
    Caller { tenant, .. }: Caller,
    Parameters(paging): Parameters<Paging>,
) -> Answer {
    let listing = tenant.asked_listing(paging.limit, paging.cursor.as_deref()).await?;
    let mut page = patiently(records::ask(&ingress.bus, ListDeadLetters(listing))).await?;
    let (mut letters, mut bytes) = (Vec::new(), 0);
    for letter in &page.items {
        let body = ingress.resolve(&letter.organization, &letter.body).await?;
        let reason = json!({ "code": letter.reason.code, "message": letter.reason.message });
        let mut view = json!({ "id": letter.id, "at": letter.at, "event": letter.event, "reason": reason });
        match str::from_utf8(&body) {
            Ok(text) => view["body"] = text.into(),
            Err(_) => view["bodyHex"] = hex::encode(&body).into(),
        }
        letters.push(view);
        bytes += body.len();
        if bytes >= BODY_BYTES_PER_PAGE {
            page.next = Some(letter.cursor());
            break;
        }
    }
    Ok(Json(json!({ "deadLetters": letters, "nextCursor": page.next.map(|cursor| cursor.to_string()) }))
        .into_response())
}
