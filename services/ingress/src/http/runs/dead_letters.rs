//! The routes that list and replay dead letters, which are events that could not be delivered.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use schemars::JsonSchema;
use serde::Deserialize;
use stepwell_bus::records;
use stepwell_model::messages::{Action, ListDeadLetters};
use stepwell_model::{
    Code, Cursor, DeadLetter, Document, LookupRequest, MIB, Refusal, RunId, Timestamp, UnreadSignal, Value,
};
use stepwell_views::events::{Correction, DeadLetterReason, DeadLetterView, Emitted};
use stepwell_views::lists;

use crate::http::request::api_request::ApiRequest;
use crate::http::request::auth::Caller;
use crate::http::request::input::{IngressState, Parameters, Segment, parse_object};
use crate::http::response::error::ApiResult;
use crate::incoming::check_size;
use crate::incoming::json_value;
use crate::reads::with_timeout;
use crate::{Ingress, Tenant};

/// A page ends once its bodies reach this size.
const BODY_BYTES_PER_PAGE: usize = 16 * MIB;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Paging {
    limit: Option<usize>,
    cursor: Option<String>,
}

pub(crate) async fn list(
    State(ingress): IngressState,
    Caller { tenant, .. }: Caller,
    Parameters(paging): Parameters<Paging>,
) -> ApiResult {
    let listing = tenant.requested_listing(paging.limit, paging.cursor.as_deref()).await?;
    let mut page = with_timeout(records::query_recorder(&ingress.bus, ListDeadLetters(listing))).await?;
    let mut letters = Vec::new();
    let mut bytes = 0;
    let requests = page.items.iter().map(|letter| {
        let of_reset = letter
            .signal
            .iter()
            .filter(|signal| signal.goes_with_reset)
            .map(|signal| UnreadSignal::record_key(signal.run));
        LookupRequest {
            idempotency_records: [DeadLetter::replay_key(letter.id)].into_iter().chain(of_reset).collect(),
            ..LookupRequest::default()
        }
    });
    let replays =
        with_timeout(ingress.look_up(tenant.link.shard(), &tenant.organization, &requests.collect::<Vec<_>>())).await?;
    for (letter, replay) in page.items.iter().zip(replays) {
        let body = ingress.resolve_unless_lost(&letter.organization, &letter.body).await?;
        let text = body.as_ref().and_then(|body| str::from_utf8(body).ok()).map(str::to_owned);
        let idempotency_record = |index: usize| {
            replay.idempotency_records.get(index).and_then(|(_, idempotency_record)| idempotency_record.as_ref())
        };
        // A signal that a reset has carried over counts as replayed to the new run.
        let replayed = idempotency_record(0).or(idempotency_record(1).filter(|reset| reset.created));
        letters.push(DeadLetterView {
            id: letter.id,
            at: letter.at,
            event: letter.event.clone(),
            workflow: letter.workflow.clone(),
            reason: DeadLetterReason { code: letter.reason.code.into(), message: letter.reason.message.clone() },
            signal: letter.signal.as_ref().map(|signal| signal.name.clone()),
            run_id: letter.signal.as_ref().map(|signal| signal.run),
            workflow_id: letter.signal.as_ref().and_then(|signal| signal.workflow_id.clone()),
            replayed: replayed.map(Emitted::from),
            body_hex: if text.is_none() { body.as_ref().map(hex::encode) } else { None },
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

/// Replays a dead letter at most once. A dead letter that is refused again stays unchanged.
pub(crate) async fn replay(State(ingress): IngressState, Segment(id): Segment, request: ApiRequest) -> ApiResult {
    let Correction { input } = parse_object(&request.body)?;
    let tenant = &request.caller.tenant;
    let DeadLetter { id, event, workflow, body, trigger, organization, signal, .. } =
        find(&ingress, tenant, &id).await?;
    let json = match input {
        Some(input) => request.body.slice_ref(input.get().as_bytes()),
        None => json_value(&ingress.resolve(&organization, &body).await?)?,
    };
    check_size("the input", json.len(), &ingress.limits)?;
    // The values are copied, because the dead letter's own values may expire in the meantime.
    let body = Document::new(json);
    let trigger = Value::Inline(ingress.resolve(&organization, &trigger).await?);
    let keys = [DeadLetter::replay_key(id)].into_iter().chain(request.key());
    let mut action_request =
        request.action_request_with_keys(keys, Action::Replay { event, workflow, body, trigger, signal });
    let action_result = match ingress.submit(tenant, action_request.clone()).await {
        // The dead letter was already replayed with a corrected input. This request has no input of its own, so it can
        // be treated as a repeat of that replay.
        Err(refusal) if refusal.code == Code::IdempotencyKeyReused && input.is_none() => {
            action_request.idempotency.fingerprint = None;
            ingress.submit(tenant, action_request).await?
        }
        Err(refusal) if refusal.code == Code::IdempotencyKeyReused => {
            let message = format!("dead letter {id} was replayed already with another input, so this one was not used");
            Err(Refusal { message, ..refusal })?
        }
        action_result => action_result?,
    };
    Ok((StatusCode::ACCEPTED, Json(Emitted::from(&action_result.idempotency_record))).into_response())
}

/// Finds a dead letter by listing the millisecond in which it was stored, which its id contains.
async fn find(ingress: &Ingress, tenant: &Tenant, id: &str) -> Result<DeadLetter, Refusal> {
    let missing = || Refusal::new(Code::DeadLetterNotFound, format!("there is no dead letter {id}"));
    let id: RunId = id.parse().map_err(|_| missing())?;
    let mut cursor = Some(Cursor { at: Timestamp(id.time().0 + 1000), id });
    while cursor.is_some_and(|cursor| cursor.at >= id.time()) {
        let page =
            with_timeout(records::query_recorder(&ingress.bus, ListDeadLetters(tenant.listing(50, cursor).await?)))
                .await?;
        cursor = page.next;
        if let Some(letter) = page.items.into_iter().find(|letter| letter.id == id) {
            return Ok(letter);
        }
    }
    Err(missing())
}
