//! Backing the store up while the engine works, and going back to that backup later.

use anyhow::{Context as _, Result};
use rusqlite::Connection;
use serde_json::json;
use stepwell_bus::blobs;
use stepwell_model::{Merger, OpenRuns, Position, SNAPSHOTS_OWNER, Snapshot, codec, snapshots_for};
use stepwell_store::Store;

use crate::client::{get, post};
use crate::network::Line;
use crate::parties::Deployment;
use crate::world::{elapsed, world};

/// A database in memory lasts as long as a connection to it.
pub struct Backup(#[expect(dead_code, reason = "it is held, not read")] Connection);

/// Any connection in the process finds a database in memory by its name.
pub fn database(name: &str) -> String {
    let thread = format!("{:?}", std::thread::current().id()).replace(|c: char| !c.is_alphanumeric(), "");
    format!("file:/{thread}-{name}?vfs=memdb")
}

pub fn back_up() -> Result<Backup> {
    tracing::info!("the store is backed up");
    let copy = Connection::open(database("backup"))?;
    Connection::open(database("original"))?.execute("VACUUM INTO ?", [database("backup")])?;
    Ok(Backup(copy))
}

/// Everything that the original has done since the backup is unknown to the engine, but the ledger has it.
pub async fn restore(original: &Deployment, _backup: Backup) -> Result<Deployment> {
    tracing::info!("the engine is restored from the backup");
    world(|world| {
        for party in 0..world.parties.len() {
            if world.parties[party].service != stepwell_bus::Service::Admin && world.line(party) != Line::Dead {
                world.kill(party);
            }
        }
        world.broker.stop(true);
        world.books.has_lost_data = true;
        world.books.executors_were_harmed = true;
        world.books.wipes.push(elapsed());
        world.count("restore");
    });
    let store = stepwell_store::open(&format!("sqlite://{}", database("backup"))).await?;
    let checkpoint = store.checkpoint(0).await?;
    world(|world| world.books.backed_up_to = Some(checkpoint.position));
    let snapshot = whole_snapshot(&*store, checkpoint.position).await?;
    stepwell_recorder::restore_shard(&*store, 0, checkpoint, snapshot, false).await?;
    world(|world| {
        world.broker.is_down = false;
        (0..world.parties.len()).for_each(|party| world.release(party));
    });
    let deployment = Deployment { store, ..original.clone() };
    deployment.start_all();
    resume_workflows().await;
    Ok(deployment)
}

pub async fn resume_workflows() {
    let workflows = get("/v1/workflows").await.1["workflows"].take();
    for workflow in workflows.as_array().into_iter().flatten() {
        post(&format!("/v1/workflows/{}/resume", workflow["name"].as_str().unwrap_or_default()), json!({})).await;
    }
}

async fn whole_snapshot(store: &dyn Store, position: Position) -> Result<Snapshot> {
    let (all, mut merger, mut open_runs) = (store.snapshots(0).await?, Merger::default(), OpenRuns::new());
    for part in snapshots_for(&all, position).iter().rev() {
        for blob in part.blobs() {
            let read = |chunk| async { store.chunk(chunk).await?.context("the backup lacks part of a snapshot") };
            let bytes = blobs::assemble(blob, blob.chunks(&SNAPSHOTS_OWNER), read).await?;
            open_runs.extend(merger.take(codec::decode(&bytes)?, part.whole));
        }
    }
    let mut whole = merger.finish();
    whole.open_runs = open_runs;
    Ok(whole)
}
