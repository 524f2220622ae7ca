//! Reading records from the recorder, and histories from the recorder and the scheduler together.

use std::time::Duration;

use anyhow::Context as _;
use stepwell_model::messages::{GetHistory, GetState, HistoryPage, Query, QueryWithAnswer, ReadHistory, ReadKvEntry};
use stepwell_model::{Digest, HistoryEvent, RunId, StateChange, StateKey, codec, state_value};

use crate::link::Link;
use crate::{Bus, subjects};

/// Queries have a longer timeout than other requests, because a list waits for the recorder to catch up.
pub const QUERY_TIMEOUT: Duration = Duration::from_secs(6);

/// Sends a query to a recorder and returns its answer.
pub async fn query_recorder<Q: QueryWithAnswer>(bus: &Bus, query: Q) -> anyhow::Result<Q::Answer> {
    let payload = codec::encode(&Into::<Query>::into(query));
    // Each query has its own inbox. On its shared inbox, the client remembers every request that was never answered.
    let inbox = format!("{}.{}", bus.service.inbox_prefix(), Digest::random());
    let answer =
        bus.nats.request(subjects::queries(bus.service.name()).into(), payload, QUERY_TIMEOUT, Some(inbox)).await;
    let answer = answer.map_err(|error| anyhow::anyhow!("no recorder answered: {error}"))?;
    codec::decode::<Result<Q::Answer, String>>(&answer)?.map_err(anyhow::Error::msg)
}

/// Returns the current value of a state key. The scheduler is asked first, so any change that it has already dropped
/// from memory is in the store by the time the store is read.
pub async fn state(bus: &Bus, link: &Link, key: &StateKey) -> anyhow::Result<Option<bytes::Bytes>> {
    let changes = link.send(GetState(key.clone())).await?.context("the store is far behind")?;
    let entry = match changes.first() {
        Some((_, StateChange::Set(_))) => None,
        _ => query_recorder(bus, ReadKvEntry(key.entry_id())).await?,
    };
    Ok(state_value(entry, &changes))
}

/// Returns a run's history from the index `from` to its end.
pub async fn history_from(bus: &Bus, link: &Link, run: RunId, from: u32) -> anyhow::Result<Vec<HistoryEvent>> {
    history(bus, link, run, from, link.send(GetHistory { run, from }).await?).await
}

/// Works like [`history_from`], for a caller that already has `page`, the scheduler's answer for the index `from`.
///
/// The scheduler drops history events only once they are stored, so the store must have any event that it lacks.
pub async fn history(
    bus: &Bus,
    link: &Link,
    run: RunId,
    from: u32,
    mut page: Option<HistoryPage>,
) -> anyhow::Result<Vec<HistoryEvent>> {
    let mut events = Vec::new();
    let next = |events: &Vec<HistoryEvent>| from + events.len() as u32;
    let length = page.as_ref().map(|page| page.length);
    loop {
        let recorded = page.as_ref().map(|page| page.index);
        while recorded.is_none_or(|recorded| next(&events) < recorded) {
            let stored = query_recorder(bus, ReadHistory { run, from: next(&events) }).await?;
            if stored.is_empty() {
                let known = recorded.or(length).unwrap_or(0);
                anyhow::ensure!(next(&events) >= known, "the store lacks the history of {run} from {}", next(&events));
                return Ok(events);
            }
            events.extend(stored);
        }
        let HistoryPage { index, events: tail, .. } = page.take().expect("without a page the loop returns");
        let overlap = (next(&events) - index) as usize;
        events.extend(tail.into_iter().skip(overlap));
        if length.is_some_and(|length| next(&events) >= length) {
            return Ok(events);
        }
        page = link.send(GetHistory { run, from: next(&events) }).await?;
    }
}
