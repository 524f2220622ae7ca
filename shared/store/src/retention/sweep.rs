//! The sweep performs the cleanup tasks that are due. A batch of tasks is removed only after they are done, so a sweep
//! can be interrupted, repeated or run twice at once.

use anyhow::Result;
use stepwell_ambient::{HashMap, HashSet};
use stepwell_model::messages::ResetOrRerun;
use stepwell_model::{ChunkId, Digest, MIB, Name, Retention, Run, RunId, Timestamp, UnreadSignal, pieces};

use super::{CleanupTask, Queue, Reference, RetentionChanges};
use crate::Store;

const BATCHES_PER_ROUND: usize = 32;
/// These limits keep each transaction short, so that the recorder's writes can run between transactions.
const ROWS_PER_CALL: usize = 2000;
const BYTES_PER_CALL: usize = 16 * MIB;
const CHUNKS_PER_CALL: usize = 32;

/// The number of payloads, runs and chunks that one round of the sweep has deleted.
#[derive(Debug, Default)]
pub struct Swept {
    pub payloads: usize,
    pub runs: usize,
    pub chunks: usize,
    /// Whether another round may find more tasks that are due.
    pub more: bool,
}

/// Runs one round of the sweep. The store must contain everything that any shard has committed up to `now`, so that no
/// reference from before that time is missing.
pub async fn sweep(store: &dyn Store, retention: Retention, now: Timestamp) -> Result<Swept> {
    let mut round = Round { store, retention, now, swept: Swept::default() };
    for queue in Queue::ALL {
        let until = Timestamp(now.0.saturating_sub(queue.delay(&retention).as_micros().try_into()?));
        let cleanup_batches = store.cleanup_batches(queue, until, BATCHES_PER_ROUND).await?;
        if !cleanup_batches.is_empty() {
            let tasks: Vec<CleanupTask> = cleanup_batches.iter().flat_map(|batch| batch.tasks.clone()).collect();
            for group in tasks.chunks(ROWS_PER_CALL) {
                round.perform(group).await?;
            }
            if cleanup_batches.len() == BATCHES_PER_ROUND {
                round.swept.more = true;
            }
            store.finish_cleanup_batches(cleanup_batches).await?;
        }
    }
    Ok(round.swept)
}

struct Round<'a> {
    store: &'a dyn Store,
    retention: Retention,
    now: Timestamp,
    swept: Swept,
}

fn split_by_size(runs: &[Run]) -> Vec<Vec<Run>> {
    pieces(runs, BYTES_PER_CALL, |run| run.size.bytes as usize).map(<[Run]>::to_vec).collect()
}

impl Round<'_> {
    async fn perform(&mut self, tasks: &[CleanupTask]) -> Result<()> {
        let mut payloads = Vec::new();
        let mut runs = Vec::new();
        let mut letters = Vec::new();
        let mut kv_entries = Vec::new();
        let mut chunks = Vec::new();
        let mut stripes = Vec::new();
        let mut changes = RetentionChanges::default();
        for task in tasks.iter().cloned() {
            match task {
                CleanupTask::DeletePayload(id) => payloads.push(id),
                CleanupTask::DeleteRun(id) => runs.push(id),
                CleanupTask::DeleteDeadLetter { organization, cursor } => letters.push((organization, cursor)),
                CleanupTask::DeleteKvEntry { id, position } => kv_entries.push((id, position)),
                CleanupTask::ReleaseReference { reference, blob } => changes.release(reference, blob, None, self.now),
                CleanupTask::CheckChunk(chunk) => chunks.push((chunk, None)),
                CleanupTask::DeleteOrphanChunk { chunk, at: since } => chunks.push((chunk, Some(since))),
                CleanupTask::PruneStripe(stripe) => stripes.push(stripe),
            }
        }
        self.sweep_payloads(payloads).await?;
        self.sweep_runs(runs).await?;
        self.sweep_chunks(chunks, &mut changes).await?;
        self.store.delete_dead_letters(letters).await?;
        self.store.delete_kv_entries(kv_entries).await?;
        for stripe in stripes {
            if self.store.prune(&stripe).await? {
                changes.tasks.push(self.postpone(CleanupTask::PruneStripe(stripe)));
            }
        }
        self.store.apply_retention_changes(changes).await
    }

    /// Schedules a task again, for a record that is still needed and may be needed for a long time.
    fn postpone(&self, task: CleanupTask) -> (Queue, Timestamp, CleanupTask) {
        (Queue::Soon, self.now + self.retention.runs / 10, task)
    }

    /// Reads the runs and returns those that have ended, split into expired and retained runs.
    ///
    /// The check is needed because an interrupted write whose journal was lost leaves cleanup tasks for runs that are
    /// still open or that end later.
    async fn ended_runs(&self, ids: Vec<RunId>, is_retained: impl Fn(&Run) -> bool) -> Result<(Vec<Run>, Vec<Run>)> {
        let runs = if ids.is_empty() { Vec::new() } else { self.store.runs(ids).await? };
        Ok(runs.into_iter().flatten().filter(|run| !run.is_open()).partition(|run| !is_retained(run)))
    }

    async fn sweep_payloads(&mut self, ids: Vec<RunId>) -> Result<()> {
        let (runs, _) = self.ended_runs(ids, |run| self.retention.retains_payload(run.ended_at(), self.now)).await?;
        self.release_blobs(&runs, true).await?;
        for group in split_by_size(&runs) {
            self.store.delete_payloads(group).await?;
        }
        self.swept.payloads += runs.len();
        Ok(())
    }

    async fn sweep_runs(&mut self, ids: Vec<RunId>) -> Result<()> {
        let (expired, retained) =
            self.ended_runs(ids, |run| self.retention.retains_run(run.ended_at(), self.now)).await?;
        let mut changes = RetentionChanges::default();
        let mut runs = Vec::new();
        // The retention period may have grown since a run's task was postponed.
        changes.tasks.extend(retained.iter().map(|run| self.postpone(CleanupTask::DeleteRun(run.id))));
        let targets = expired.iter().map(|run| (run.organization.clone(), run.id.into())).collect();
        for (referenced, run) in self.store.are_referenced(targets).await?.into_iter().zip(expired) {
            if referenced {
                changes.tasks.push(self.postpone(CleanupTask::DeleteRun(run.id)));
            } else {
                if let Some(inherits) = &run.parameters().inherits {
                    changes.releases.push((Reference::on_run(&run, inherits.from), None));
                }
                runs.push(run);
            }
        }
        self.store.apply_retention_changes(changes).await?;
        self.release_blobs(&runs, false).await?;
        for group in split_by_size(&runs) {
            let ids = group
                .iter()
                .flat_map(|run| [ResetOrRerun::record_key(run.id), UnreadSignal::record_key(run.id)])
                .collect();
            let records = self.store.kv_entries(ids).await?;
            let deletions = records.into_iter().flatten().map(|record| (record.id, record.position)).collect();
            self.store.delete_kv_entries(deletions).await?;
            self.store.delete_runs(group).await?;
        }
        self.swept.runs += runs.len();
        Ok(())
    }

    /// Releases the runs' references to blobs. This must happen before their history events are deleted, because only
    /// the events say which blobs a run refers to.
    async fn release_blobs(&self, runs: &[Run], only_payloads: bool) -> Result<()> {
        let mut changes = RetentionChanges::default();
        for run in runs.iter().filter(|run| run.size.blob_bytes > 0) {
            let mut read = 0;
            while read < run.length
                && let events @ [_, ..] = &self.store.history(run.id, read).await?[..]
            {
                read += events.len() as u32;
                for event in events.iter().filter(|event| !only_payloads || event.kind.has_payload()) {
                    for (reference, blob) in Reference::of_history_event(run, event) {
                        changes.release(reference, blob, None, self.now);
                    }
                }
                if changes.tasks.len() >= ROWS_PER_CALL {
                    self.store.apply_retention_changes(std::mem::take(&mut changes)).await?;
                }
            }
        }
        self.store.apply_retention_changes(changes).await
    }

    /// Deletes each chunk that is found without a reference for the second time. One check is not enough: after an
    /// outage the time jumps forward, and the commands that waited for a scheduler arrive a moment later.
    async fn sweep_chunks(
        &mut self,
        chunks: Vec<(ChunkId, Option<Timestamp>)>,
        changes: &mut RetentionChanges,
    ) -> Result<()> {
        let blob = |chunk: &ChunkId| (chunk.organization.clone(), chunk.blob);
        let blobs = Vec::from_iter(chunks.iter().map(|(chunk, _)| blob(chunk)).collect::<HashSet<_>>());
        let referenced: HashMap<(Name, Digest), bool> =
            blobs.iter().cloned().zip(self.store.are_referenced(blobs.clone()).await?).collect();
        let mut orphans = Vec::new();
        let mut seen = HashSet::default();
        for (chunk, since) in chunks {
            if referenced[&blob(&chunk)] || !seen.insert((blob(&chunk), chunk.index, since)) {
                continue;
            }
            match since {
                None => {
                    changes.tasks.push((Queue::Soon, self.now, CleanupTask::DeleteOrphanChunk { chunk, at: self.now }))
                }
                Some(since) => orphans.push((chunk, since)),
            }
        }
        for group in orphans.chunks(CHUNKS_PER_CALL) {
            self.store.delete_chunks_as_of(group.to_vec()).await?;
        }
        self.swept.chunks += orphans.len();
        Ok(())
    }
}
