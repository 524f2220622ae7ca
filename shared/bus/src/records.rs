//! Reading records from the recorder, and histories from the recorder and the scheduler together.

use std::time::Duration;

use anyhow::Context as _;
use stepwell_model::messages::{GetHistory, GetState, HistoryPage, Query, Question, ReadCell, ReadHistory};
use stepwell_model::{Change, Digest, Fact, RunId, StateKey, codec, state_value};

use crate::link::Link;
use crate::{Bus, subjects};

/// Queries have a longer timeout than other requests, because a list waits for the recorder to catch up.
pub const QUERY_TIMEOUT: Duration = Duration::from_secs(6);

/// Sends a query to a recorder and returns its answer.
pub async fn ask<Q: Question>(bus: &Bus, query: Q) -> anyhow::Result<Q::Answer> {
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
        Some((_, Change::Set(_))) => None,
        _ => ask(bus, ReadCell(key.cell())).await?,
    };
    Ok(state_value(entry, &changes))
}

/// Returns a run's history from the index `from` to its end.
pub async fn history_from(bus: &Bus, link: &Link, run: RunId, from: u32) -> anyhow::Result<Vec<Fact>> {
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
) -> anyhow::Result<Vec<Fact>> {
    let mut facts = Vec::new();
    let next = |facts: &Vec<Fact>| from + facts.len() as u32;
    let length = page.as_ref().map(|page| page.length);
    loop {
        let recorded = page.as_ref().map(|page| page.index);
        while recorded.is_none_or(|recorded| next(&facts) < recorded) {
            let stored = ask(bus, ReadHistory { run, from: next(&facts) }).await?;
            if stored.is_empty() {
                let known = recorded.or(length).unwrap_or(0);
                anyhow::ensure!(next(&facts) >= known, "the store lacks the history of {run} from {}", next(&facts));
                return Ok(facts);
            }
            facts.extend(stored);
        }
        let HistoryPage { index, facts: tail, .. } = page.take().expect("without a page the loop returns");
        let overlap = (next(&facts) - index) as usize;
        facts.extend(tail.into_iter().skip(overlap));
        if length.is_some_and(|length| next(&facts) >= length) {
            return Ok(facts);
        }
        page = link.send(GetHistory { run, from: next(&facts) }).await?;
    }
}
