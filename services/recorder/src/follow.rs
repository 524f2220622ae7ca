//! Turning the journal into rows, many commits to a write.

use std::collections::hash_map::Entry;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::{Context as _, ensure};
use foldhash::HashMap;
use prometheus::{Gauge, Histogram};
use stepwell_bus::journal::{Journal, Record};
use stepwell_bus::{persist, subjects};
use stepwell_model::{Event, Fact, Run, RunId, Timestamp, codec};
use stepwell_store::{Batch, RunChange};
use stepwell_telemetry::{seconds_gauge, seconds_histogram};

use crate::Recorder;

/// Most runs begin and end within this, and so are written once. Nobody waits for it: readers cut it short.
const GATHER_TIME: Duration = Duration::from_millis(200);
const GATHER_BYTES: usize = 4 * 1024 * 1024;
const ANNOUNCE_EVERY: Duration = Duration::from_secs(1);

static LAG: LazyLock<Gauge> = LazyLock::new(|| {
    seconds_gauge("recorder_lag_seconds", "Age of the oldest commit in the latest write to the store")
});
static WRITE_SECONDS: LazyLock<Histogram> =
    LazyLock::new(|| seconds_histogram("store_write_seconds", "Time of one write to the store"));

pub(crate) async fn run(recorder: &Recorder) -> anyhow::Result<()> {
    let checkpoint = *recorder.checkpoint.borrow();
    let mut journal = Journal::open(&recorder.bus, checkpoint).await?.0.read_after(checkpoint);
    loop {
        let checkpoint = *recorder.checkpoint.borrow();
        recorder.bus.client.publish(subjects::RECORDED, codec::encode(&checkpoint)).await?;
        let Ok(first) = tokio::time::timeout(ANNOUNCE_EVERY, journal.recv()).await else {
            LAG.set(0.0);
            continue;
        };
        let first = first.context("the journal's reader stopped")??;
        let (oldest, mut bytes, mut records) = (first.commit.at, first.bytes, vec![first]);
        let mut enough = std::pin::pin!(tokio::time::timeout(GATHER_TIME, recorder.hurry.notified()));
        while bytes < GATHER_BYTES {
            tokio::select! {
                biased;
                Some(record) = journal.recv() => {
                    let record = record?;
                    bytes += record.bytes;
                    records.push(record);
                }
                _ = &mut enough => break,
            }
        }

        let batch = Arc::new(fold(recorder, records).await?);
        let timer = WRITE_SECONDS.start_timer();
        persist("write to the store", || recorder.store.write(batch.clone())).await;
        timer.observe_duration();
        LAG.set(Timestamp::now().since(oldest).as_secs_f64());
        recorder.checkpoint.send_replace(batch.checkpoint);
    }
}

async fn fold(recorder: &Recorder, records: Vec<Record>) -> anyhow::Result<Batch> {
    let mut batch = Batch::default();
    // In the order of their first event, which for new runs is the order of the store's indexes.
    let mut histories: Vec<(RunId, u32, Vec<Fact>)> = Vec::new();
    let mut places = HashMap::<RunId, usize>::default();
    for record in records {
        batch.checkpoint = record.position;
        for event in record.commit.events {
            match event {
                Event::Run { id, index, facts } => match places.entry(id) {
                    Entry::Occupied(place) => histories[*place.get()].2.extend(facts),
                    Entry::Vacant(place) => {
                        place.insert(histories.len());
                        histories.push((id, index, facts));
                    }
                },
                Event::DeadLetter(letter) => batch.dead_letters.push(*letter),
                _ => {}
            }
        }
    }

    let older: Vec<RunId> = histories.iter().filter(|(_, index, _)| *index > 0).map(|(id, ..)| *id).collect();
    let mut stored = persist("read from the store", || recorder.store.runs(older.clone())).await.into_iter();
    for (id, index, facts) in histories {
        let run = if index == 0 { Run::begin(id, &facts[0]) } else { stored.next().flatten() };
        let mut run = run.with_context(|| format!("the store lacks run {id}, which the journal goes on with"))?;
        ensure!(
            run.length >= index,
            "the store has {} facts of run {id}, and the journal goes on at {index}",
            run.length
        );
        // A write that was cut short may have stored some of them.
        let facts: Vec<Fact> = facts.into_iter().skip((run.length - index) as usize).collect();
        facts.iter().for_each(|fact| run.apply(fact));
        if !facts.is_empty() {
            batch.runs.push(RunChange { run, facts });
        }
    }
    Ok(batch)
}
