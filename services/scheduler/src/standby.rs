//! Loading a shard from the store, following its journal, and taking the lead when nobody has it.

use futures_util::StreamExt;
use stepwell_bus::journal::{Broken, Journal, Lineage, Standing};
use stepwell_bus::{Bus, Patience, persist, records, snapshots, subjects};
use stepwell_engine::State;
use stepwell_model::query::{ListSnapshots, Progress, ReadProgress};
use stepwell_model::{Checkpoint, CommitBuffer, Event, Position, Rebuild, Shard, SnapshotRef, Timestamp, codec};
use stepwell_telemetry::Flag;
use tokio::time::Instant;

use crate::lease::TAKE_OVER_AFTER;

pub(crate) struct Lead {
    pub shard: Shard,
    pub journal: Journal,
    pub lineage: Lineage,
    pub state: State,
    /// Of the commit that won it.
    pub position: Position,
    pub won_at: Instant,
}

pub(crate) async fn wait_for_lead(bus: &Bus, shard: Shard, sole: bool, ready: &Flag) -> anyhow::Result<Lead> {
    let mut progress = bus.nats.subscribe(subjects::progress(shard).into(), None).await?;
    let (journal, mut state, Start { lineage, read: mut position, mut end }) = load(bus, shard).await?;
    let mut reader = journal.read_after(position, lineage);
    // Whether there is a lease is known from the last record, and the store may have had that one already.
    let (mut vacant, mut heard, mut recorded) = (end.sequence == 0, Instant::now(), Position::default());
    loop {
        ready.set(position >= end);
        let take_over = async {
            if !sole && !vacant {
                tokio::time::sleep_until(heard + TAKE_OVER_AFTER).await;
            }
        };
        tokio::select! {
            biased;
            Some(message) = progress.next() => {
                recorded = codec::decode(&message.payload).map_or(recorded, |told: Progress| told.checkpoint.position);
                state.forget(recorded, Timestamp::now());
            }
            record = reader.next() => {
                let record = record?;
                (position, heard) = (record.position, Instant::now());
                let events = record.commit.map_or_else(Vec::new, |commit| commit.events);
                vacant = events.last() == Some(&Event::Lease(None));
                events.into_iter().for_each(|event| state.apply(event, position));
                state.forget(recorded, Timestamp::now());
            }
            () = take_over, if position >= end => {
                let won_at = Instant::now();
                end = position.next();
                match append(&journal, end, lineage, &[Event::Lease(Some(bus.node))]).await {
                    Err(Broken::Taken) => continue,
                    other => other?,
                }
                if !sole {
                    tracing::info!(shard, "took the lead");
                }
                return Ok(Lead { shard, journal, lineage, state, position: end, won_at });
            }
        }
    }
}

struct Start {
    lineage: Lineage,
    read: Position,
    end: Position,
}

async fn load(bus: &Bus, shard: Shard) -> anyhow::Result<(Journal, State, Start)> {
    let mut patience = Patience::new(format!("load shard {shard}"));
    loop {
        let ask = || persist("get a snapshot from the recorder", || records::ask(bus, ListSnapshots(shard)));
        let (checkpoint, parts) = ask().await;
        let journal = Journal::open(bus, shard).await;
        let standing = journal.standing(checkpoint.position).await;
        // The store may have gone on while NATS was out of reach.
        if standing.is_err() && ask().await.0 != checkpoint {
            continue;
        }
        let attempt = match standing? {
            Standing::Continues { lineage, read, end } => match read_state(bus, &parts, checkpoint.position).await {
                Ok(state) => return Ok((journal, state, Start { lineage, read, end })),
                Err(error) => Err(error),
            },
            Standing::Lost(lineage) => begin_generation(bus, shard, &journal, lineage, checkpoint).await,
        };
        if let Err(error) = attempt {
            patience.pause(error).await;
        }
    }
}

async fn read_state(bus: &Bus, parts: &[SnapshotRef], position: Position) -> anyhow::Result<State> {
    let (mut reader, mut state) = (snapshots::Reader::new(bus, parts), Box::new(State::after(position)));
    while let Some(runs) = reader.next_runs().await? {
        state = stepwell_ambient::blocking(move || {
            state.load_runs(runs);
            state
        })
        .await?;
    }
    state.load_rest(reader.finish().await?, position);
    Ok(*state)
}

async fn begin_generation(
    bus: &Bus,
    shard: Shard,
    journal: &Journal,
    lineage: Lineage,
    checkpoint: Checkpoint,
) -> anyhow::Result<()> {
    // Until the recorder says so, it may still be storing commits that it read before the loss.
    let progress = records::ask(bus, ReadProgress(shard)).await?;
    anyhow::ensure!(
        progress.journal_lost && progress.checkpoint == checkpoint,
        "the recorder is not done with the lost journal"
    );
    let (recorded_until, at, restored) = (checkpoint.at, Timestamp::now(), checkpoint.position.is_restored());
    let events = [Event::Rebuilt(Rebuild { recorded_until, at, restored, settled: false }), Event::Lease(None)];
    append(journal, lineage.start, lineage, &events).await?;
    if restored {
        tracing::info!(shard, "going on from a backup made at {recorded_until}; its workflows are paused");
    } else {
        tracing::error!(
            shard,
            "NATS lost its data; rebuilt from the store. What happened between {recorded_until} and {at} is lost"
        );
    }
    Ok(())
}

async fn append(journal: &Journal, position: Position, lineage: Lineage, events: &[Event]) -> Result<(), Broken> {
    let mut commit = CommitBuffer::default();
    events.iter().for_each(|event| commit.push(event));
    journal.append(position.sequence, lineage, commit.finish(Timestamp::now()).expect("there are events")).await
}
