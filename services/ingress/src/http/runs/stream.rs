//! A run as server-sent events: its timeline and logs as they grow, and the run itself after each stretch of them.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::IntoResponse;
use axum::response::sse::{Event, KeepAlive, Sse};
use futures_util::{StreamExt, stream};
use stepwell_model::{Digest, Fact, Refusal, Run};
use stepwell_views as views;
use tokio::time::Instant;

use super::history::From;
use super::read;
use crate::http::request::auth::{Caller, authenticate};
use crate::http::request::input::{Addressed, Parameters, Shared};
use crate::http::response::error::Answer;
use crate::http::response::masking;
use crate::{Ingress, Tenant};

pub(crate) async fn stream(
    State(ingress): Shared,
    Caller { tenant, key, .. }: Caller,
    Addressed(target): Addressed,
    Parameters(From { cursor }): Parameters<From>,
    headers: HeaderMap,
) -> Answer {
    let run = ingress.run(&tenant, &target, None).await?;
    let from = headers.get("last-event-id").and_then(|id| id.to_str().ok()?.parse().ok()).unwrap_or(cursor);
    let follower = Follower { read: from.min(run.length), ingress, tenant, key: key.hash, run, began: false };
    // After an error the stream just ends, and a client comes back with the last id.
    let stretches = stream::unfold(follower, async |mut follower| Some((follower.next().await.ok()??, follower)));
    Ok(Sse::new(stretches.flat_map(stream::iter).map(Ok::<_, Infallible>)).keep_alive(KeepAlive::new()).into_response())
}

struct Follower {
    ingress: Arc<Ingress>,
    tenant: Tenant,
    key: Digest,
    run: Box<Run>,
    read: u32,
    began: bool,
}

impl Follower {
    async fn next(&mut self) -> Result<Option<Vec<Event>>, Refusal> {
        let Self { ingress, tenant, key, run, read, began } = self;
        while *began && *read >= run.length {
            if !run.is_open() || ingress.stopping.is_cancelled() {
                return Ok(None);
            }
            *run = ingress.await_growth(tenant, run.id, *read, Instant::now() + Duration::from_secs(60)).await?;
        }
        *began = true;
        // A stream can outlast its key.
        let reader = masking::reader(authenticate(ingress, *key).await?.key.role);
        // A page at a time, so that a slow reader holds little, and no further than the run that is shown with it.
        let facts = if *read < run.length { ingress.page(tenant, run.id, *read).await? } else { Vec::new() };
        let mut events = Vec::new();
        for fact in facts.iter().take((run.length - *read) as usize) {
            *read += 1;
            events.extend(event(fact).map(|(kind, json)| (kind, *read, json)));
        }
        if *read == run.length {
            // An output keeps its own bytes, but a carriage return between its tokens would end a line here.
            let json = read::json(ingress, tenant, run, None).await?.replace(['\r', '\n'], "");
            events.push(("run", *read, json));
        }
        if facts.is_empty() && events.is_empty() {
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

/// Gives its type and its JSON.
fn event(fact: &Fact) -> Option<(&'static str, String)> {
    match views::log_line(fact) {
        Some(line) => Some(("log", serde_json::to_string(&line).ok()?)),
        None => Some(("timeline", serde_json::to_string(&views::timeline_event(fact)?).ok()?)),
    }
}
