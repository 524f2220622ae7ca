//! Recovers from an interrupted write to the store after the journal has been lost.
//!
//! An interrupted write is normally repeated from the journal. Without the journal, the recorder accepts whatever part
//! of the write reached the store, and moves the checkpoint past it.

use std::sync::Arc;

use anyhow::Result;
use stepwell_model::{Checkpoint, Position, RunId, Shard, Snapshot, codec};
use stepwell_store::{Batch, RetentionChanges, RunChange, Store};

use crate::Recorder;
use crate::snapshots::Writer;

/// Adopts an interrupted write after `checkpoint`, and returns whether there was such a write.
pub(crate) async fn unfinished_write(recorder: &Recorder, shard: Shard, checkpoint: Checkpoint) -> Result<bool> {
    let mut parts = Vec::new();
    for part in recorder.store.snapshots(shard).await?.into_iter().filter(|part| part.position > checkpoint.position) {
        parts.push((part.position, stepwell_bus::snapshots::read(&recorder.bus, part.blob).await?));
    }
    adopt(&*recorder.store, shard, checkpoint, parts).await
}

/// Moves the checkpoint past `parts`, the partial snapshots that list the runs which the write may have changed.
async fn adopt(
    store: &dyn Store,
    shard: Shard,
    checkpoint: Checkpoint,
    parts: Vec<(Position, Snapshot)>,
) -> Result<bool> {
    let Some(position) = parts.last().map(|(position, _)| position.next()) else { return Ok(false) };
    let mut run_ids = Vec::<RunId>::new();
    let mut upkeep = RetentionChanges::default();
    for (position, changes) in parts {
        upkeep.add_snapshot(&changes, position, checkpoint.at);
        run_ids.extend(changes.open_runs.keys().chain(&changes.closed_runs));
    }
    run_ids.sort();
    run_ids.dedup();
    let mut corrections = Snapshot::default();
    let mut runs = Vec::new();
    for (id, run) in run_ids.iter().zip(store.runs(run_ids.clone()).await?) {
        let Some(mut run) = run else {
            corrections.closed_runs.push(*id);
            continue;
        };
        // History events are written before their run's record. If the record did not take them in, they would mix with
        // the events of the next journal generation.
        let mut events = Vec::new();
        while let page @ [_, ..] = &store.history(*id, run.length).await?[..] {
            for event in page {
                run.apply(event);
            }
            events.extend_from_slice(page);
        }
        corrections.apply_run(&run);
        if !events.is_empty() {
            runs.push(RunChange { run, events });
        }
    }
    Writer::new(store, shard, position, false).finish(&codec::encode(&corrections)).await?;
    let checkpoint = Checkpoint { position, ..checkpoint };
    store.write(Arc::new(Batch { shard, checkpoint, retention_changes: upkeep, runs, ..Batch::default() })).await?;
    Ok(true)
}

#[cfg(test)]
mod tests {
    use stepwell_model::*;

    use super::*;

    #[tokio::test]
    async fn history_events_stored_without_their_run_record_are_adopted() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("store");
        let store = stepwell_store::open(&format!("sqlite://{}", path.display())).await.unwrap();
        let acceptance = Acceptance {
            organization: DEFAULT_ORGANIZATION,
            workflow: "w".into(),
            version: "v".into(),
            workflow_id: None,
            origin: Origin::Api,
            origin_ref: "key".into(),
            source: RunInput { input: Value::null(), trigger: None, seed: Digest::random() },
            trace: None,
            parameters: None,
        };
        let kinds = [HistoryEventKind::Accepted(Box::new(acceptance)), HistoryEventKind::Paused];
        let events = Vec::from(kinds.map(|kind| HistoryEvent { at: Timestamp::now(), kind }));
        let id = RunId::generate();
        let unwritten = RunId::generate();
        let [before, after] = [1, 2].map(|length| Run::of_history(id, &events[..length]).unwrap());
        let runs = vec![RunChange { run: after.clone(), events }];
        store.write(Arc::new(Batch { runs, ..Batch::default() })).await.unwrap();
        // CQL has no transactions, so an interrupted write can leave the record behind its history.
        let database = rusqlite::Connection::open(&path).unwrap();
        database.execute("UPDATE runs SET length = 1, record = ?", [&codec::encode(&before)[..]]).unwrap();

        let mut changes = Snapshot::default();
        let position = Position::default().next();
        changes.apply_run(&after);
        changes.apply_run(&Run { id: unwritten, ..after.clone() });
        assert!(adopt(&*store, 0, Checkpoint::default(), vec![(position, changes)]).await.unwrap());

        assert_eq!(store.runs(vec![id]).await.unwrap(), [Some(after.clone())]);
        assert_eq!(store.checkpoint(0).await.unwrap().position, position.next());
        let chunk = store.snapshots(0).await.unwrap()[0].blob.chunks(&SNAPSHOTS_OWNER).next().unwrap();
        let corrections: Snapshot = codec::decode(&store.chunk(chunk).await.unwrap().unwrap()).unwrap();
        assert_eq!((corrections.open_runs, corrections.closed_runs), ([(id, Box::new(after))].into(), vec![unwritten]));
    }
}
