//! Turns commits into rows for the store, and into changes to the shard's snapshot.

use std::collections::hash_map::Entry;

use anyhow::{Context as _, ensure};
use stepwell_ambient::HashMap;
use stepwell_model::{Checkpoint, Commit, HistoryEvent, JournalEvent, Position, Run, RunId, Shard, Snapshot};
use stepwell_store::{Batch, RunChange};

use crate::key_value::KvWrites;
use crate::{Recorder, retry_store};

pub(crate) async fn fold(
    recorder: &Recorder,
    shard: Shard,
    commits: Vec<(Position, Commit)>,
) -> anyhow::Result<(Batch, Snapshot)> {
    let mut batch = Batch { shard, ..Batch::default() };
    let mut changes = Snapshot::default();
    // Runs are listed in the order of their first journal event, which for new runs is the order of the store's
    // indexes.
    let mut histories: Vec<(RunId, u32, Vec<HistoryEvent>)> = Vec::new();
    let mut index_of_run = HashMap::<RunId, usize>::default();
    let mut entries = KvWrites::default();
    for (position, commit) in commits {
        batch.checkpoint = Checkpoint { position, at: commit.at };
        for event in commit.events {
            batch.retention_changes.add_journal_event(&event, position, commit.at);
            match event {
                JournalEvent::Run { id, index, events } => match index_of_run.entry(id) {
                    Entry::Occupied(entry) => histories[*entry.get()].2.extend(events),
                    Entry::Vacant(entry) => {
                        entry.insert(histories.len());
                        histories.push((id, index, events));
                    }
                },
                JournalEvent::DeadLetter(letter) => batch.dead_letters.push(*letter),
                JournalEvent::IdempotencyRecord { key, at, lasting, idempotency_record } => {
                    entries.add_idempotency_record(key, position, (!lasting).then_some(at), idempotency_record)
                }
                JournalEvent::State { key, change } => entries.add_state_change(key, position, change),
                other => changes.apply(&other),
            }
        }
    }

    batch.kv_entries = entries.finish(recorder).await;
    let existing_ids: Vec<RunId> = histories.iter().filter(|(_, index, _)| *index > 0).map(|(id, ..)| *id).collect();
    let mut existing_runs = retry_store(|| recorder.store.runs(existing_ids.clone())).await.into_iter();
    for (id, index, events) in histories {
        let run = if index == 0 { Run::from_first_event(id, &events[0]) } else { existing_runs.next().flatten() };
        let mut run = run.with_context(|| format!("the store lacks run {id}, which the journal goes on with"))?;
        ensure!(
            run.length >= index,
            "the store has {} history events of run {id}, and the journal goes on at {index}",
            run.length
        );
        // An interrupted write may have stored some of these history events already.
        let events: Vec<HistoryEvent> = events.into_iter().skip((run.length - index) as usize).collect();
        for history_event in &events {
            run.apply(history_event);
        }
        changes.apply_run(&run);
        if !events.is_empty() {
            batch.runs.push(RunChange { run, events });
        }
    }
    Ok((batch, changes))
}
