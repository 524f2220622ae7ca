//! Turning commits into rows, and into changes to the shard's snapshot.

use std::collections::hash_map::Entry;

use anyhow::{Context as _, ensure};
use stepwell_ambient::HashMap;
use stepwell_model::{Checkpoint, Commit, Event, Fact, Position, Run, RunId, Shard, Snapshot};
use stepwell_store::{Batch, RunChange};

use crate::cells::Cells;
use crate::{Recorder, stored};

pub(crate) async fn fold(
    recorder: &Recorder,
    shard: Shard,
    commits: Vec<(Position, Commit)>,
) -> anyhow::Result<(Batch, Snapshot)> {
    let (mut batch, mut changes) = (Batch { shard, ..Batch::default() }, Snapshot::default());
    // In the order of their first event, which for new runs is the order of the store's indexes.
    let mut histories: Vec<(RunId, u32, Vec<Fact>)> = Vec::new();
    let mut places = HashMap::<RunId, usize>::default();
    let mut cells = Cells::default();
    for (position, commit) in commits {
        batch.checkpoint = Checkpoint { position, at: commit.at };
        for event in commit.events {
            batch.upkeep.note(&event, position, commit.at);
            match event {
                Event::Run { id, index, facts } => match places.entry(id) {
                    Entry::Occupied(place) => histories[*place.get()].2.extend(facts),
                    Entry::Vacant(place) => {
                        place.insert(histories.len());
                        histories.push((id, index, facts));
                    }
                },
                Event::DeadLetter(letter) => batch.dead_letters.push(*letter),
                Event::Receipt { key, at, lasting, receipt } => {
                    cells.receipt(key, position, (!lasting).then_some(at), receipt)
                }
                Event::State(key, change) => cells.change(key, position, change),
                other => changes.note(&other),
            }
        }
    }

    batch.cells = cells.finish(recorder).await;
    let older: Vec<RunId> = histories.iter().filter(|(_, index, _)| *index > 0).map(|(id, ..)| *id).collect();
    let mut known = stored(|| recorder.store.runs(older.clone())).await.into_iter();
    for (id, index, facts) in histories {
        let run = if index == 0 { Run::begin(id, &facts[0]) } else { known.next().flatten() };
        let mut run = run.with_context(|| format!("the store lacks run {id}, which the journal goes on with"))?;
        ensure!(
            run.length >= index,
            "the store has {} facts of run {id}, and the journal goes on at {index}",
            run.length
        );
        // A write that was cut short may have stored some of them.
        let facts: Vec<Fact> = facts.into_iter().skip((run.length - index) as usize).collect();
        facts.iter().for_each(|fact| run.apply(fact));
        changes.note_run(&run);
        if !facts.is_empty() {
            batch.runs.push(RunChange { run, facts });
        }
    }
    Ok((batch, changes))
}
