//! A write that was cut short is normally made again from the journal. With the journal lost, whatever of it reached
//! the store is taken as it is, and the checkpoint moves past it.

use std::sync::Arc;

use anyhow::Result;
use stepwell_model::{Checkpoint, Position, RunId, Shard, Snapshot, codec};
use stepwell_store::{Batch, RunChange, Store, Upkeep};

use crate::Recorder;
use crate::snapshots::Writer;

/// Gives whether there was one.
pub(crate) async fn unfinished_write(recorder: &Recorder, shard: Shard, checkpoint: Checkpoint) -> Result<bool> {
    let mut parts = Vec::new();
    for part in recorder.store.snapshots(shard).await?.into_iter().filter(|part| part.position > checkpoint.position) {
        parts.push((part.position, stepwell_bus::snapshots::read(&recorder.bus, part.blob).await?));
    }
    adopt(&*recorder.store, shard, checkpoint, parts).await
}

/// `parts` name the runs that the write may have changed.
async fn adopt(
    store: &dyn Store,
    shard: Shard,
    checkpoint: Checkpoint,
    parts: Vec<(Position, Snapshot)>,
) -> Result<bool> {
    let Some(position) = parts.last().map(|(position, _)| position.next()) else { return Ok(false) };
    let (mut named, mut upkeep) = (Vec::<RunId>::new(), Upkeep::default());
    for (position, changes) in parts {
        upkeep.adopt(&changes, position, checkpoint.at);
        named.extend(changes.open_runs.keys().chain(&changes.closed_runs));
    }
    named.sort();
    named.dedup();
    let (mut truth, mut runs) = (Snapshot::default(), Vec::new());
    for (id, run) in named.iter().zip(store.runs(named.clone()).await?) {
        let Some(mut run) = run else {
            truth.closed_runs.push(*id);
            continue;
        };
        // Facts are written before their run's record. Left there, they would mix with those of the next generation.
        let mut facts = Vec::new();
        while let page @ [_, ..] = &store.history(*id, run.length).await?[..] {
            page.iter().for_each(|fact| run.apply(fact));
            facts.extend_from_slice(page);
        }
        truth.note_run(&run);
        runs.extend((!facts.is_empty()).then_some(RunChange { run, facts }));
    }
    Writer::new(store, shard, position, false).finish(&codec::encode(&truth)).await?;
    let checkpoint = Checkpoint { position, ..checkpoint };
    store.write(Arc::new(Batch { shard, checkpoint, upkeep, runs, ..Batch::default() })).await.map(|()| true)
}

#[cfg(test)]
mod tests {
    use stepwell_model::*;

    use super::*;

    #[tokio::test]
    async fn facts_that_were_stored_without_their_record_are_taken_up() {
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
            source: Source { input: Value::null(), trigger: None, seed: Digest::random() },
            trace: None,
            terms: None,
        };
        let kinds = [FactKind::Accepted(Box::new(acceptance)), FactKind::Paused];
        let facts = Vec::from(kinds.map(|kind| Fact { at: Timestamp::now(), kind }));
        let (id, unwritten) = (RunId::generate(), RunId::generate());
        let [before, after] = [1, 2].map(|length| Run::of_history(id, &facts[..length]).unwrap());
        let runs = vec![RunChange { run: after.clone(), facts }];
        store.write(Arc::new(Batch { runs, ..Batch::default() })).await.unwrap();
        // As CQL leaves it, which has no transactions.
        let database = rusqlite::Connection::open(&path).unwrap();
        database.execute("UPDATE runs SET length = 1, record = ?", [&codec::encode(&before)[..]]).unwrap();

        let (mut changes, position) = (Snapshot::default(), Position::default().next());
        [&after, &Run { id: unwritten, ..after.clone() }].into_iter().for_each(|run| changes.note_run(run));
        assert!(adopt(&*store, 0, Checkpoint::default(), vec![(position, changes)]).await.unwrap());

        assert_eq!(store.runs(vec![id]).await.unwrap(), [Some(after.clone())]);
        assert_eq!(store.checkpoint(0).await.unwrap().position, position.next());
        let chunk = store.snapshots(0).await.unwrap()[0].blob.chunks(&SNAPSHOTS_OWNER).next().unwrap();
        let truth: Snapshot = codec::decode(&store.chunk(chunk).await.unwrap().unwrap()).unwrap();
        assert_eq!((truth.open_runs, truth.closed_runs), ([(id, Box::new(after))].into(), vec![unwritten]));
    }
}
