//! The last step of a restore: giving a shard its state, so that a scheduler goes on from the backup.

use std::sync::Arc;

use stepwell_model::{Checkpoint, Event, Restore, Shard, Snapshot};
use stepwell_store::{Batch, Store};

use crate::snapshots::save_whole_snapshot;

/// `snapshot` is the shard's whole state at `checkpoint`, and the store has the shard's records up to there.
pub async fn restore_shard(
    store: &dyn Store,
    shard: Shard,
    checkpoint: Checkpoint,
    mut snapshot: Snapshot,
    original_stopped: bool,
) -> anyhow::Result<()> {
    let checkpoint = Checkpoint { position: checkpoint.position.restored(), ..checkpoint };
    let mut batch = Batch { shard, checkpoint, ..Batch::default() };
    batch.upkeep.adopt(&snapshot, checkpoint.position, checkpoint.at);
    pause_workflows(&mut snapshot);
    snapshot.note(&Event::Restored(Restore { original_stopped, settled_at: None }));
    save_whole_snapshot(store, shard, checkpoint.position, snapshot).await?;
    store.write(Arc::new(batch)).await
}

/// The original may have gone on after the backup, and may be running still.
fn pause_workflows(snapshot: &mut Snapshot) {
    let mut pauses = Vec::new();
    for event in snapshot.settings() {
        if let Event::VersionPublished { organization, workflow, .. } = event.clone() {
            pauses.push(Event::WorkflowPaused { organization, workflow, paused: true });
        }
    }
    for pause in &pauses {
        snapshot.note(pause);
    }
}
