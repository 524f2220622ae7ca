//! Answering the other services' questions from the store.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use bytes::Bytes;
use futures_util::StreamExt;
use stepwell_bus::link::BATCH_BYTES;
use stepwell_bus::records::QUERY_TIMEOUT;
use stepwell_bus::{Service, subjects};
use stepwell_model::query::{
    Cursor, FindStarts, FoundStarts, ListDeadLetters, ListRuns, Listing, Page, Query, Question, ReadCheckpoint,
    ReadChunk, ReadHistory, ReadRun,
};
use stepwell_model::{Ending, Phase, Timestamp, codec};
use tokio::sync::Semaphore;

use crate::Recorder;

const QUERIES_AT_ONCE: usize = 32;
/// How long a start key is honoured.
const START_KEY_LIFE: Duration = Duration::from_secs(24 * 60 * 60);

pub(crate) async fn serve(recorder: &Arc<Recorder>) -> Result<()> {
    let mut messages =
        recorder.bus.client.queue_subscribe(format!("{}.*", subjects::QUERIES), "recorders".into()).await?;
    let room = Arc::new(Semaphore::new(QUERIES_AT_ONCE));
    while let Some(message) = messages.next().await {
        let (recorder, place) = (recorder.clone(), room.clone().acquire_owned().await?);
        let Some(inbox) = message.reply else { continue };
        tokio::spawn(async move {
            let from_executor = subjects::sender(&message.subject) == Some(Service::Executor);
            let answer = match codec::decode::<Query>(&message.payload) {
                Ok(query) if !from_executor || query.is_open_to_executors() => answer(&recorder, query).await,
                _ => Err(anyhow::anyhow!("the recorder does not answer this query")),
            };
            let answer = answer.unwrap_or_else(|error| codec::encode(&Err::<(), _>(format!("{error:#}"))));
            recorder.bus.client.publish(inbox, answer).await.ok();
            drop(place);
        });
    }
    Ok(())
}

fn encode<Q: Question>(answer: Q::Answer) -> Bytes {
    codec::encode(&Ok::<_, ()>(answer))
}

async fn answer(recorder: &Recorder, query: Query) -> Result<Bytes> {
    let store = &recorder.store;
    Ok(match query {
        Query::ReadCheckpoint(_) => encode::<ReadCheckpoint>(*recorder.checkpoint.borrow()),
        Query::ReadRun(ReadRun(id)) => encode::<ReadRun>(store.runs(vec![id]).await?.pop().flatten()),
        Query::ReadHistory(ReadHistory { run, from }) => encode::<ReadHistory>(store.history(run, from).await?),
        Query::ReadChunk(ReadChunk(chunk)) => encode::<ReadChunk>(store.chunk(chunk).await?),
        Query::FindStarts(FindStarts(keys)) => {
            // Read first: the lookup then covers at least this much.
            let checked = *recorder.checkpoint.borrow();
            let fresh = |(run, at): (_, Timestamp)| (at + START_KEY_LIFE > Timestamp::now()).then_some(run);
            let runs = store.starts(keys).await?.into_iter().map(|start| start.and_then(fresh)).collect();
            encode::<FindStarts>(FoundStarts { checked, runs })
        }
        Query::ListRuns(ListRuns { listing, filter }) => {
            let mut runs = store.list_runs(one_more(recorder, &listing).await?, filter).await?;
            for run in &mut runs {
                if let Phase::Ended { ending: Ending::Completed(output), .. } = &mut run.phase {
                    *output = None;
                }
            }
            encode::<ListRuns>(page(runs, &listing, |run| Cursor { at: run.started_at, id: run.id }))
        }
        Query::ListDeadLetters(ListDeadLetters(listing)) => {
            let letters = store.list_dead_letters(one_more(recorder, &listing).await?).await?;
            encode::<ListDeadLetters>(page(letters, &listing, |letter| Cursor { at: letter.at, id: letter.id }))
        }
    })
}

/// Waits until the store is fresh enough, and asks for one more than a page, to learn whether there is a next.
async fn one_more(recorder: &Recorder, listing: &Listing) -> Result<Listing> {
    let mut checkpoint = recorder.checkpoint.subscribe();
    let caught_up = checkpoint.wait_for(|checkpoint| {
        let fresh = *checkpoint >= listing.fresh_to;
        if !fresh {
            recorder.hurry.notify_one();
        }
        fresh
    });
    tokio::time::timeout(QUERY_TIMEOUT / 2, caught_up).await.context("the store is behind the journal")??;
    Ok(Listing { limit: listing.limit + 1, ..listing.clone() })
}

/// A page ends early if it would not fit in a message.
fn page<T: serde::Serialize>(mut items: Vec<T>, listing: &Listing, cursor: impl Fn(&T) -> Cursor) -> Page<T> {
    let fitting =
        stepwell_model::pieces(&items, BATCH_BYTES, |item| codec::encode(item).len()).next().map_or(0, <[T]>::len);
    let length = fitting.min(listing.limit);
    let more = items.len() > length;
    items.truncate(length);
    Page { next: items.last().filter(|_| more).map(cursor), items }
}
