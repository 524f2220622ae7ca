//! Backs up the store while the engine is working, and restores that backup later.

use anyhow::{Context as _, Result};
use rusqlite::Connection;
use serde_json::json;
use stepwell_bus::blobs;
use stepwell_model::{Merger, OpenRuns, Position, SNAPSHOTS_OWNER, Snapshot, codec, snapshots_for};
use stepwell_store::Store;

use crate::client::{get, post};
use crate::network::LinkState;
use crate::processes::Cluster;
use crate::world::{elapsed, world};

/// Keeps the backup alive, because an in-memory database lasts only as long as a connection to it.
pub struct Backup(#[expect(dead_code, reason = "it is held, not read")] Connection);

/// Returns the URI of an in-memory database. It includes the thread id, because any connection in the simulator can
/// open such a database by its name.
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

/// Kills the cluster and starts a new cluster from the backup. The new engine does not know what the original did after
/// the backup, but the ledger does.
pub async fn restore(original: &Cluster, _backup: Backup) -> Result<Cluster> {
    tracing::info!("the engine is restored from the backup");
    world(|world| {
        for process in 0..world.processes.len() {
            if world.processes[process].service != stepwell_bus::Service::Admin
                && world.link_state(process) != LinkState::Dead
            {
                world.kill(process);
            }
        }
        world.broker.stop(true);
        world.audit.has_lost_data = true;
        world.audit.executors_had_faults = true;
        world.audit.wipes.push(elapsed());
        world.count("restore");
    });
    let store = stepwell_store::open(&format!("sqlite://{}", database("backup"))).await?;
    let checkpoint = store.checkpoint(0).await?;
    world(|world| world.audit.backed_up_to = Some(checkpoint.position));
    let snapshot = whole_snapshot(&*store, checkpoint.position).await?;
    stepwell_recorder::restore_shard(&*store, 0, checkpoint, snapshot, false).await?;
    world(|world| {
        world.broker.is_down = false;
        for process in 0..world.processes.len() {
            world.release(process);
        }
    });
    let cluster = Cluster { store, ..original.clone() };
    cluster.start_all();
    resume_workflows().await;
    Ok(cluster)
}

pub async fn resume_workflows() {
    let workflows = get("/v1/workflows").await.1["workflows"].take();
    for workflow in workflows.as_array().into_iter().flatten() {
        post(&format!("/v1/workflows/{}/resume", workflow["name"].as_str().unwrap_or_default()), json!({})).await;
    }
}

async fn whole_snapshot(store: &dyn Store, position: Position) -> Result<Snapshot> {
    let all = store.snapshots(0).await?;
    let mut merger = Merger::default();
    let mut open_runs = OpenRuns::new();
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
