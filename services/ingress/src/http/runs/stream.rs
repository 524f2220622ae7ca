//! Streams a run as server-sent events: new timeline entries and log lines, followed by the run itself whenever the
//! stream has caught up.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::IntoResponse;
use axum::response::sse::{Event, KeepAlive, Sse};
use futures_util::{StreamExt, stream};
use stepwell_model::{Digest, HistoryEvent, Refusal, Run};
use stepwell_views as views;
use tokio::time::Instant;

use super::history::HistoryCursor;
use super::read;
use crate::http::request::auth::{Caller, authenticate};
use crate::http::request::input::{IngressState, Parameters, RunTarget};
use crate::http::response::error::ApiResult;
use crate::http::response::masking;
use crate::{Ingress, Tenant};

pub(crate) async fn stream(
    State(ingress): IngressState,
    Caller { tenant, key, .. }: Caller,
    RunTarget(target): RunTarget,
    Parameters(HistoryCursor { cursor }): Parameters<HistoryCursor>,
    headers: HeaderMap,
) -> ApiResult {
    let run = ingress.run(&tenant, &target, None).await?;
    let from = headers.get("last-event-id").and_then(|id| id.to_str().ok()?.parse().ok()).unwrap_or(cursor);
    let follower = Follower { read: from.min(run.length), ingress, tenant, key: key.hash, run, has_started: false };
    // After an error the stream ends, and the client reconnects with the last event id.
    let pages = stream::unfold(follower, async |mut follower| Some((follower.next().await.ok()??, follower)));
    Ok(Sse::new(pages.flat_map(stream::iter).map(Ok::<_, Infallible>)).keep_alive(KeepAlive::new()).into_response())
}

struct Follower {
    ingress: Arc<Ingress>,
    tenant: Tenant,
    key: Digest,
    run: Box<Run>,
    read: u32,
    has_started: bool,
}

impl Follower {
    async fn next(&mut self) -> Result<Option<Vec<Event>>, Refusal> {
        let Self { ingress, tenant, key, run, read, has_started } = self;
        while *has_started && *read >= run.length {
            if !run.is_open() || ingress.stopping.is_cancelled() {
                return Ok(None);
            }
            *run = ingress.await_new_events(tenant, run.id, *read, Instant::now() + Duration::from_secs(60)).await?;
        }
        *has_started = true;
        // The key is checked again, because it can be revoked while the stream is open.
        let reader = masking::reader(authenticate(ingress, *key).await?.key.role);
        // The history is read one page at a time, so that a slow client holds little memory. Events beyond the length
        // of `run` are left for later, so that they match the run that is sent with them.
        let history_events = if *read < run.length { ingress.page(tenant, run.id, *read).await? } else { Vec::new() };
        let mut events = Vec::new();
        for event in history_events.iter().take((run.length - *read) as usize) {
            *read += 1;
            if let Some((kind, json)) = to_server_sent_event(event) {
                events.push((kind, *read, json));
            }
        }
        if *read == run.length {
            // An output is included verbatim, but a line break between its JSON tokens would end a line of the stream.
            let json = read::json(ingress, tenant, run, None).await?.replace(['\r', '\n'], "");
            events.push(("run", *read, json));
        }
        if history_events.is_empty() && events.is_empty() {
            return Ok(None);
        }
        let masker = ingress.masker(tenant).await?;
        let masked = events.into_iter().map(|(kind, id, mut json)| {
            if let Some(masker) = &masker {
                json = String::from_utf8_lossy(&masker.mask_record(json.into(), reader)).into_owned();
            }
            Event::default().event(kind).id(id.to_string()).data(json)
        });
        Ok(Some(masked.collect()))
    }
}

/// Returns the type and the JSON of the server-sent event for a history event.
fn to_server_sent_event(event: &HistoryEvent) -> Option<(&'static str, String)> {
    match views::log_line(event) {
        Some(line) => Some(("log", serde_json::to_string(&line).ok()?)),
        None => Some(("timeline", serde_json::to_string(&views::timeline_event(event)?).ok()?)),
    }
}
