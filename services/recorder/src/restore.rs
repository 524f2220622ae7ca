//! The last step of a restore, which stores a shard's state so that a scheduler continues from the backup.

use std::sync::Arc;

use stepwell_model::{Checkpoint, JournalEvent, Restore, Shard, Snapshot};
use stepwell_store::{Batch, Store};

use crate::snapshots::save_whole_snapshot;

/// Stores `snapshot`, the shard's whole state at `checkpoint`, with every workflow paused. The store must already have
/// the shard's records up to that checkpoint.
pub async fn restore_shard(
    store: &dyn Store,
    shard: Shard,
    checkpoint: Checkpoint,
    mut snapshot: Snapshot,
    original_stopped: bool,
) -> anyhow::Result<()> {
    let checkpoint = Checkpoint { position: checkpoint.position.restored(), ..checkpoint };
    let mut batch = Batch { shard, checkpoint, ..Batch::default() };
    batch.retention_changes.add_snapshot(&snapshot, checkpoint.position, checkpoint.at);
    pause_workflows(&mut snapshot);
    snapshot.apply(&JournalEvent::Restored(Restore { original_stopped, settled_at: None }));
    save_whole_snapshot(store, shard, checkpoint.position, snapshot).await?;
    store.write(Arc::new(batch)).await
}

/// Pauses every workflow, because the original installation may have continued after the backup and may still be
/// running.
fn pause_workflows(snapshot: &mut Snapshot) {
    let mut pauses = Vec::new();
    for event in snapshot.settings() {
        if let JournalEvent::VersionPublished { organization, workflow, .. } = event.clone() {
            pauses.push(JournalEvent::WorkflowPaused { organization, workflow, paused: true });
        }
    }
    for pause in &pauses {
        snapshot.apply(pause);
    }
}
