//! Answers the other services' queries from the store.

use std::sync::Arc;

use anyhow::{Context as _, Result};
use bytes::Bytes;
use futures_util::StreamExt;
use stepwell_bus::link::BATCH_BYTES;
use stepwell_bus::records::QUERY_TIMEOUT;
use stepwell_bus::{Service, subjects};
use stepwell_model::messages::{
    Diagnose, ListDeadLetters, ListKvEntries, ListRuns, ListSnapshots, Listing, LookUp, Progress, Query,
    QueryWithAnswer, ReadChunk, ReadHistory, ReadKvEntry, ReadProgress, ReadRun,
};
use stepwell_model::{DeadLetter, Page, Position, Run, Shard, codec};
use stepwell_telemetry::Flag;
use tokio::sync::Semaphore;

use crate::assignment::ShardAssignment;
use crate::{Recorder, key_value, snapshots};

const QUERIES_AT_ONCE: usize = 64;
const KV_ENTRIES_PER_PAGE: usize = 256;

pub(crate) async fn serve(recorder: &Arc<Recorder>, ready: &Flag) -> Result<()> {
    let mut messages = recorder.bus.nats.subscribe(subjects::queries("*").into(), Some("recorders")).await?;
    ready.set(true);
    let permits = Arc::new(Semaphore::new(QUERIES_AT_ONCE));
    while let Some(message) = messages.next().await {
        let recorder = recorder.clone();
        let permits = permits.clone();
        let Some(inbox) = message.reply else { continue };
        tokio::spawn(async move {
            let from_executor = subjects::sender(&message.subject) == Some(Service::Executor);
            let answer = match codec::decode::<Query>(&message.payload) {
                Ok(query) if !from_executor || query.is_open_to_executors() => {
                    // The sender is about to give up by then. The timeout keeps queries from piling up while the store
                    // is down.
                    let answer = tokio::time::timeout(QUERY_TIMEOUT * 3 / 4, async {
                        let _permit = permits.acquire().await;
                        answer(&recorder, query).await
                    });
                    answer.await.unwrap_or_else(|_| Err(anyhow::anyhow!("the store is down, or far behind")))
                }
                _ => Err(anyhow::anyhow!("the recorder does not answer this query")),
            };
            let answer = answer.unwrap_or_else(|error| codec::encode(&Err::<(), _>(format!("{error:#}"))));
            recorder.bus.nats.publish(inbox, answer).await.ok();
        });
    }
    Ok(())
}

fn encode<Q: QueryWithAnswer>(answer: Q::Answer) -> Bytes {
    codec::encode(&Ok::<_, ()>(answer))
}

async fn answer(recorder: &Recorder, query: Query) -> Result<Bytes> {
    let Recorder { store, expiry, .. } = recorder;
    Ok(match query {
        Query::ReadProgress(ReadProgress(shard)) => {
            encode::<ReadProgress>(progress(recorder, shard, Position::default()).await?)
        }
        Query::ListSnapshots(ListSnapshots(shard)) => {
            encode::<ListSnapshots>(snapshots::current(recorder, assignment(recorder, shard)?.shard).await?)
        }
        Query::Diagnose(_) => encode::<Diagnose>(store.diagnose().await?),
        Query::ReadRun(ReadRun(id)) => {
            let run = store.runs(vec![id]).await?.pop().flatten();
            encode::<ReadRun>(run.filter(|run| expiry.retains_run(run)).map(Run::for_ingress))
        }
        Query::ReadHistory(ReadHistory { run, from }) => encode::<ReadHistory>(store.history(run, from).await?),
        Query::ReadChunk(ReadChunk(chunk)) => encode::<ReadChunk>(store.chunk(chunk).await?),
        Query::LookUp(LookUp { shard, organization, requests }) => {
            let checked = progress(recorder, shard, Position::default()).await?.checkpoint.position;
            encode::<LookUp>(key_value::look_up(recorder, &organization, requests, checked).await?)
        }
        Query::ReadKvEntry(ReadKvEntry(id)) => encode::<ReadKvEntry>(store.kv_entries(vec![id]).await?.pop().flatten()),
        Query::ListKvEntries(ListKvEntries(after)) => {
            let entries = store.list_kv_entries(after, KV_ENTRIES_PER_PAGE).await?;
            let first_page = stepwell_model::pieces(&entries, BATCH_BYTES, codec::length).next().unwrap_or_default();
            encode::<ListKvEntries>(first_page.to_vec())
        }
        Query::ListRuns(ListRuns { listing, filter }) => {
            let Page { items, next } = store.list_runs(wait_until_fresh(recorder, listing).await?, filter).await?;
            let items = items.into_iter().filter(|run| expiry.retains_run(run)).map(Run::for_list).collect();
            encode::<ListRuns>(Page { items, next }.fitting(Run::cursor))
        }
        Query::ListDeadLetters(ListDeadLetters(listing)) => {
            let mut page = store.list_dead_letters(wait_until_fresh(recorder, listing).await?).await?;
            page.items.retain(|letter| expiry.retains_letter(letter));
            encode::<ListDeadLetters>(page.fitting(DeadLetter::cursor))
        }
    })
}

fn assignment(recorder: &Recorder, shard: Shard) -> Result<&ShardAssignment> {
    let unknown_shard = || format!("a recorder knows of no shard {shard}; give it the schedulers' STEPWELL_SHARDS");
    recorder.assignments.get(shard as usize).with_context(unknown_shard)
}

/// Waits until the store has the shard's journal up to `position`.
async fn progress(recorder: &Recorder, shard: Shard, position: Position) -> Result<Progress> {
    let assignment = assignment(recorder, shard)?;
    let mut changes = assignment.progress.subscribe();
    loop {
        if let Some(progress) = changes.borrow_and_update().filter(|progress| progress.checkpoint.position >= position)
        {
            return Ok(progress);
        }
        assignment.reader_waiting.notify_one();
        changes.changed().await?;
    }
}

/// Waits until the store is as up to date as the listing requires, and then returns the listing.
async fn wait_until_fresh(recorder: &Recorder, listing: Listing) -> Result<Listing> {
    progress(recorder, listing.fresh_to.0, listing.fresh_to.1).await?;
    Ok(listing)
}
