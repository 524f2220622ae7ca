//! Loads a shard from the store, follows its journal, and becomes the leader when the shard has none.

use futures_util::StreamExt;
use stepwell_bus::journal::{GenerationOrigin, Journal, JournalContinuity, JournalError};
use stepwell_bus::{Backoff, Bus, records, retry_forever, snapshots, subjects};
use stepwell_engine::State;
use stepwell_model::messages::{ListSnapshots, Progress, ReadProgress};
use stepwell_model::{Checkpoint, CommitBuffer, JournalEvent, Position, Rebuild, Shard, SnapshotRef, Timestamp, codec};
use stepwell_telemetry::Flag;
use tokio::time::Instant;

use crate::lease::TAKE_OVER_AFTER;

/// What a standby hands to the leader's loop once it has won a shard.
pub(crate) struct Leadership {
    pub shard: Shard,
    pub journal: Journal,
    pub origin: GenerationOrigin,
    pub state: State,
    /// The position of the commit that won the leadership.
    pub position: Position,
    pub won_at: Instant,
}

pub(crate) async fn wait_for_lead(bus: &Bus, shard: Shard, sole: bool, ready: &Flag) -> anyhow::Result<Leadership> {
    let mut progress = bus.nats.subscribe(subjects::progress(shard).into(), None).await?;
    let (journal, mut state, Start { origin, read: mut position, mut end }) = load(bus, shard).await?;
    let mut reader = journal.read_after(position, origin);
    // Only the last record shows whether a lease is held, and the snapshot may already include that record. So the
    // shard counts as vacant at first only if its journal is empty.
    let mut vacant = end.sequence == 0;
    let mut last_record_at = Instant::now();
    let mut recorded = Position::default();
    loop {
        ready.set(position >= end);
        let take_over = async {
            if !sole && !vacant {
                tokio::time::sleep_until(last_record_at + TAKE_OVER_AFTER).await;
            }
        };
        tokio::select! {
            biased;
            Some(message) = progress.next() => {
                if let Ok(Progress { checkpoint, .. }) = codec::decode(&message.payload) {
                    recorded = checkpoint.position;
                }
                state.forget(recorded, Timestamp::now());
            }
            record = reader.next() => {
                let record = record?;
                position = record.position;
                last_record_at = Instant::now();
                let events = record.commit.map_or_else(Vec::new, |commit| commit.events);
                vacant = events.last() == Some(&JournalEvent::Lease(None));
                for event in events {
                    state.apply(event, position);
                }
                state.forget(recorded, Timestamp::now());
            }
            () = take_over, if position >= end => {
                let won_at = Instant::now();
                end = position.next();
                match append(&journal, end, origin, &[JournalEvent::Lease(Some(bus.node))]).await {
                    Err(JournalError::Taken) => continue,
                    other => other?,
                }
                if !sole {
                    tracing::info!(shard, "took the lead");
                }
                return Ok(Leadership { shard, journal, origin, state, position: end, won_at });
            }
        }
    }
}

struct Start {
    origin: GenerationOrigin,
    read: Position,
    end: Position,
}

async fn load(bus: &Bus, shard: Shard) -> anyhow::Result<(Journal, State, Start)> {
    let mut backoff = Backoff::new(format!("load shard {shard}"));
    loop {
        let list_snapshots =
            || retry_forever("get a snapshot from the recorder", || records::query_recorder(bus, ListSnapshots(shard)));
        let (checkpoint, parts) = list_snapshots().await;
        let journal = Journal::open(bus, shard).await;
        let continuity = journal.continuity(checkpoint.position).await;
        // The store may have advanced while NATS was unreachable.
        if continuity.is_err() && list_snapshots().await.0 != checkpoint {
            continue;
        }
        let attempt = match continuity? {
            JournalContinuity::Continues { origin, read, end } => {
                match read_state(bus, &parts, checkpoint.position).await {
                    Ok(state) => return Ok((journal, state, Start { origin, read, end })),
                    Err(error) => Err(error),
                }
            }
            JournalContinuity::Lost(origin) => start_generation(bus, shard, &journal, origin, checkpoint).await,
        };
        if let Err(error) = attempt {
            backoff.pause(error).await;
        }
    }
}

async fn read_state(bus: &Bus, parts: &[SnapshotRef], position: Position) -> anyhow::Result<State> {
    let mut reader = snapshots::Reader::new(bus, parts);
    let mut state = Box::new(State::after(position));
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

/// Starts a new journal generation from the store's checkpoint, after NATS lost its data or a backup was restored.
async fn start_generation(
    bus: &Bus,
    shard: Shard,
    journal: &Journal,
    origin: GenerationOrigin,
    checkpoint: Checkpoint,
) -> anyhow::Result<()> {
    // Until the recorder confirms the loss, it may still be storing commits that it read earlier.
    let progress = records::query_recorder(bus, ReadProgress(shard)).await?;
    anyhow::ensure!(
        progress.journal_lost && progress.checkpoint == checkpoint,
        "the recorder is not done with the lost journal"
    );
    let recorded_until = checkpoint.at;
    let at = Timestamp::now();
    let restored = checkpoint.position.is_restored();
    let events =
        [JournalEvent::Rebuilt(Rebuild { recorded_until, at, restored, settled: false }), JournalEvent::Lease(None)];
    append(journal, origin.start, origin, &events).await?;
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

async fn append(
    journal: &Journal,
    position: Position,
    origin: GenerationOrigin,
    events: &[JournalEvent],
) -> Result<(), JournalError> {
    let mut commit = CommitBuffer::default();
    for event in events {
        commit.push(event);
    }
    journal.append(position.sequence, origin, commit.finish(Timestamp::now()).expect("there are events")).await
}
