//! Events that could not be used, and trying them again.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use schemars::JsonSchema;
use serde::Deserialize;
use stepwell_bus::records;
use stepwell_model::action::{Action, Wanted};
use stepwell_model::query::{Cursor, ListDeadLetters};
use stepwell_model::{Code, DeadLetter, Document, MIB, Refusal, RunId, Timestamp, UnreadSignal, Value};
use stepwell_views::events::{Correction, DeadLetterReason, DeadLetterView, Emitted};
use stepwell_views::lists;

use crate::http::request::auth::Caller;
use crate::http::request::input::{Parameters, Segment, Shared, parse_object};
use crate::http::request::posted::Posted;
use crate::http::response::error::Answer;
use crate::incoming::check_size;
use crate::incoming::json_value;
use crate::reads::patiently;
use crate::{Ingress, Tenant};

/// A page ends with the body that takes it past this.
const BODY_BYTES_PER_PAGE: usize = 16 * MIB;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Paging {
    limit: Option<usize>,
    cursor: Option<String>,
}

pub(crate) async fn list(
    State(ingress): Shared,
    Caller { tenant, .. }: Caller,
    Parameters(paging): Parameters<Paging>,
) -> Answer {
    let listing = tenant.asked_listing(paging.limit, paging.cursor.as_deref()).await?;
    let mut page = patiently(records::ask(&ingress.bus, ListDeadLetters(listing))).await?;
    let (mut letters, mut bytes) = (Vec::new(), 0);
    let marks = page.items.iter().map(|letter| {
        let of_reset = letter.signal.iter().filter(|it| it.goes_with_reset).map(|it| UnreadSignal::mark(it.run));
        Wanted { receipts: [DeadLetter::mark(letter.id)].into_iter().chain(of_reset).collect(), ..Wanted::default() }
    });
    let replays =
        patiently(ingress.look_up(tenant.link.shard(), &tenant.organization, &marks.collect::<Vec<_>>())).await?;
    for (letter, replay) in page.items.iter().zip(replays) {
        let body = ingress.resolve_unless_lost(&letter.organization, &letter.body).await?;
        let text = body.as_ref().and_then(|body| str::from_utf8(body).ok()).map(str::to_owned);
        let receipt = |place: usize| replay.receipts.get(place).and_then(|(_, receipt)| receipt.as_ref());
        // A signal that a reset has taken along counts as replayed to the new run.
        let replayed = receipt(0).or(receipt(1).filter(|reset| reset.created));
        letters.push(DeadLetterView {
            id: letter.id,
            at: letter.at,
            event: letter.event.clone(),
            workflow: letter.workflow.clone(),
            reason: DeadLetterReason { code: letter.reason.code.into(), message: letter.reason.message.clone() },
            signal: letter.signal.as_ref().map(|it| it.name.clone()),
            run_id: letter.signal.as_ref().map(|it| it.run),
            workflow_id: letter.signal.as_ref().and_then(|it| it.workflow_id.clone()),
            replayed: replayed.map(Emitted::from),
            body_hex: body.as_ref().filter(|_| text.is_none()).map(hex::encode),
            body: text,
        });
        bytes += body.map_or(0, |body| body.len());
        if bytes >= BODY_BYTES_PER_PAGE {
            page.next = Some(letter.cursor());
            break;
        }
    }
    Ok(Json(lists::DeadLetters { dead_letters: letters, next_cursor: page.next.map(|cursor| cursor.to_string()) })
        .into_response())
}

/// It acts once for each letter. One that is refused again stays as it is.
pub(crate) async fn replay(State(ingress): Shared, Segment(id): Segment, posted: Posted) -> Answer {
    let (Correction { input }, tenant) = (parse_object(&posted.body)?, &posted.caller.tenant);
    let DeadLetter { id, event, workflow, body, trigger, organization, signal, .. } =
        find(&ingress, tenant, &id).await?;
    let json = match input {
        Some(input) => posted.body.slice_ref(input.get().as_bytes()),
        None => json_value(&ingress.resolve(&organization, &body).await?)?,
    };
    check_size("the input", json.len(), &ingress.limits)?;
    // Copies, since the letter's own values may expire meanwhile.
    let (body, trigger) = (Document::new(json), Value::Inline(ingress.resolve(&organization, &trigger).await?));
    let keys = [DeadLetter::mark(id)].into_iter().chain(posted.key());
    let mut act = posted.act_with_keys(keys, Action::Replay { event, workflow, body, trigger, signal });
    let acted = match ingress.submit(tenant, act.clone()).await {
        // The letter was replayed with a correction. A request that has no input of its own loses nothing by that.
        Err(refusal) if refusal.code == Code::IdempotencyKeyReused && input.is_none() => {
            act.idempotency.fingerprint = None;
            ingress.submit(tenant, act).await?
        }
        Err(refusal) if refusal.code == Code::IdempotencyKeyReused => {
            let message = format!("dead letter {id} was replayed already with another input, so this one was not used");
            Err(Refusal { message, ..refusal })?
        }
        acted => acted?,
    };
    Ok((StatusCode::ACCEPTED, Json(Emitted::from(&acted.receipt))).into_response())
}

/// Its id has the millisecond at which it was kept.
async fn find(ingress: &Ingress, tenant: &Tenant, id: &str) -> Result<DeadLetter, Refusal> {
    let missing = || Refusal::new(Code::DeadLetterNotFound, format!("there is no dead letter {id}"));
    let id: RunId = id.parse().map_err(|_| missing())?;
    let mut cursor = Some(Cursor { at: Timestamp(id.time().0 + 1000), id });
    while cursor.is_some_and(|cursor| cursor.at >= id.time()) {
        let page = patiently(records::ask(&ingress.bus, ListDeadLetters(tenant.listing(50, cursor).await?))).await?;
        cursor = page.next;
        if let Some(letter) = page.items.into_iter().find(|letter| letter.id == id) {
            return Ok(letter);
        }
    }
    Err(missing())
}
