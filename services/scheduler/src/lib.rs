//! The scheduler: it makes every decision, and says nothing before the journal has it.

mod dispatcher;
mod leader;
mod liveness;
mod metrics;
mod watchers;

use anyhow::Context as _;
use stepwell_bus::journal::Journal;
use stepwell_bus::{Bus, persist, records};
use stepwell_engine::State;
use stepwell_model::query::ReadCheckpoint;
use stepwell_model::{Limits, Position, Timestamp};
use tokio_util::sync::CancellationToken;

/// Runs until `stop`, or until it cannot safely go on.
pub async fn run(bus: Bus, limits: Limits, stop: CancellationToken) -> anyhow::Result<()> {
    let lead = async {
        let recorded = persist("ask the recorder for its checkpoint", || records::ask(&bus, ReadCheckpoint)).await;
        let (journal, end) = Journal::open(&bus, recorded).await?;
        let state = replay(&journal, end, recorded).await?;
        leader::lead(bus, journal, state, end, limits).await
    };
    // Stopping at any moment is safe: what was answered is synced, and the rest is sent again.
    stop.run_until_cancelled(lead).await.unwrap_or(Ok(()))
}

async fn replay(journal: &Journal, end: Position, recorded: Position) -> anyhow::Result<State> {
    let (mut state, mut position) = (State::default(), Position::default());
    let mut records = journal.read_after(position);
    while position < end {
        let record = records.recv().await.context("the journal's reader stopped")??;
        position = record.position;
        for event in record.commit.events {
            state.apply(event, position);
        }
        state.forget(recorded, Timestamp::now());
    }
    Ok(state)
}
