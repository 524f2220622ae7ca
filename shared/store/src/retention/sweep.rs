//! Doing the chores that are due. A chore is finished last, so a sweep can be cut short, repeated or run twice at once.

use anyhow::Result;
use stepwell_ambient::{HashMap, HashSet};
use stepwell_model::action::Redo;
use stepwell_model::{ChunkId, Digest, MIB, Name, Retention, Run, RunId, Timestamp, UnreadSignal, pieces};

use super::{Hold, Queue, Task, Upkeep};
use crate::Store;

const CHORES_PER_ROUND: usize = 32;
/// These keep each transaction short enough for the recorder's writes to go between.
const ROWS_PER_CALL: usize = 2000;
const BYTES_PER_CALL: usize = 16 * MIB;
const CHUNKS_PER_CALL: usize = 32;

/// What a round has deleted.
#[derive(Debug, Default)]
pub struct Swept {
    pub payloads: usize,
    pub runs: usize,
    pub chunks: usize,
    /// Another round may find more that is due.
    pub more: bool,
}

/// One round. The store must have all that any shard has committed up to `now`, and so every hold from before it.
pub async fn sweep(store: &dyn Store, retention: Retention, now: Timestamp) -> Result<Swept> {
    let mut round = Round { store, retention, now, swept: Swept::default() };
    for queue in Queue::ALL {
        let until = Timestamp(now.0.saturating_sub(queue.wait(&retention).as_micros().try_into()?));
        let chores = store.chores(queue, until, CHORES_PER_ROUND).await?;
        if !chores.is_empty() {
            let tasks: Vec<Task> = chores.iter().flat_map(|chore| chore.tasks.clone()).collect();
            for some in tasks.chunks(ROWS_PER_CALL) {
                round.perform(some).await?;
            }
            round.swept.more |= chores.len() == CHORES_PER_ROUND;
            store.finish_chores(chores).await?;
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

fn in_calls(runs: &[Run]) -> Vec<Vec<Run>> {
    pieces(runs, BYTES_PER_CALL, |run| run.size.bytes as usize).map(<[Run]>::to_vec).collect()
}

impl Round<'_> {
    async fn perform(&mut self, tasks: &[Task]) -> Result<()> {
        let (mut payloads, mut runs, mut letters, mut cells, mut chunks) = (vec![], vec![], vec![], vec![], vec![]);
        let (mut stripes, mut upkeep) = (vec![], Upkeep::default());
        for task in tasks.iter().cloned() {
            match task {
                Task::Payload(id) => payloads.push(id),
                Task::Run(id) => runs.push(id),
                Task::Letter(organization, cursor) => letters.push((organization, cursor)),
                Task::Cell(id, position) => cells.push((id, position)),
                Task::Release(hold, blob) => upkeep.release(hold, blob, None, self.now),
                Task::Suspect(chunk) => chunks.push((chunk, None)),
                Task::Orphan(chunk, since) => chunks.push((chunk, Some(since))),
                Task::Prune(stripe) => stripes.push(stripe),
            }
        }
        self.payloads(payloads).await?;
        self.runs(runs).await?;
        self.chunks(chunks, &mut upkeep).await?;
        self.store.delete_dead_letters(letters).await?;
        self.store.delete_cells(cells).await?;
        for stripe in stripes {
            if self.store.prune(&stripe).await? {
                upkeep.tasks.push(self.again(Task::Prune(stripe)));
            }
        }
        self.store.keep_up(upkeep).await
    }

    /// For what is still needed, and may be for long.
    fn again(&self, task: Task) -> (Queue, Timestamp, Task) {
        (Queue::Soon, self.now + self.retention.runs / 10, task)
    }

    /// A write that was cut short, and whose journal was lost, leaves chores for runs that are open or end later.
    async fn ended(&self, ids: Vec<RunId>, keeps: impl Fn(&Run) -> bool) -> Result<(Vec<Run>, Vec<Run>)> {
        let runs = if ids.is_empty() { Vec::new() } else { self.store.runs(ids).await? };
        Ok(runs.into_iter().flatten().filter(|run| !run.is_open()).partition(|run| !keeps(run)))
    }

    async fn payloads(&mut self, ids: Vec<RunId>) -> Result<()> {
        let (runs, _) = self.ended(ids, |run| self.retention.keeps_payload(run.ended_at(), self.now)).await?;
        self.release_blobs(&runs, true).await?;
        for some in in_calls(&runs) {
            self.store.delete_payloads(some).await?;
        }
        self.swept.payloads += runs.len();
        Ok(())
    }

    async fn runs(&mut self, ids: Vec<RunId>) -> Result<()> {
        let (expired, kept) = self.ended(ids, |run| self.retention.keeps_run(run.ended_at(), self.now)).await?;
        let (mut upkeep, mut runs) = (Upkeep::default(), Vec::new());
        // One that was put off can meet a retention that has grown since.
        upkeep.tasks.extend(kept.iter().map(|run| self.again(Task::Run(run.id))));
        let things = expired.iter().map(|run| (run.organization.clone(), run.id.into())).collect();
        for (held, run) in self.store.are_held(things).await?.into_iter().zip(expired) {
            if held {
                upkeep.tasks.push(self.again(Task::Run(run.id)));
            } else {
                upkeep.releases.extend(run.terms().inherits.as_ref().map(|it| (Hold::on_run(&run, it.from), None)));
                runs.push(run);
            }
        }
        self.store.keep_up(upkeep).await?;
        self.release_blobs(&runs, false).await?;
        for some in in_calls(&runs) {
            let marks = self
                .store
                .cells(some.iter().flat_map(|run| [Redo::mark(run.id), UnreadSignal::mark(run.id)]).collect())
                .await?;
            self.store.delete_cells(marks.into_iter().flatten().map(|mark| (mark.id, mark.position)).collect()).await?;
            self.store.delete_runs(some).await?;
        }
        self.swept.runs += runs.len();
        Ok(())
    }

    /// Before their facts go, since only those tell what the runs hold.
    async fn release_blobs(&self, runs: &[Run], only_payloads: bool) -> Result<()> {
        let mut upkeep = Upkeep::default();
        for run in runs.iter().filter(|run| run.size.blob_bytes > 0) {
            let mut read = 0;
            while read < run.length
                && let facts @ [_, ..] = &self.store.history(run.id, read).await?[..]
            {
                read += facts.len() as u32;
                for fact in facts.iter().filter(|fact| !only_payloads || fact.kind.has_payload()) {
                    Hold::of_fact(run, fact).for_each(|(hold, blob)| upkeep.release(hold, blob, None, self.now));
                }
                if upkeep.tasks.len() >= ROWS_PER_CALL {
                    self.store.keep_up(std::mem::take(&mut upkeep)).await?;
                }
            }
        }
        self.store.keep_up(upkeep).await
    }

    /// A chunk goes when it is found without a holder for the second time. One look is not enough: after an outage the
    /// time leaps, and the commands that waited for a scheduler come a moment later.
    async fn chunks(&mut self, chunks: Vec<(ChunkId, Option<Timestamp>)>, upkeep: &mut Upkeep) -> Result<()> {
        let blob = |chunk: &ChunkId| (chunk.organization.clone(), chunk.blob);
        let blobs = Vec::from_iter(chunks.iter().map(|(chunk, _)| blob(chunk)).collect::<HashSet<_>>());
        let held: HashMap<(Name, Digest), bool> =
            blobs.iter().cloned().zip(self.store.are_held(blobs.clone()).await?).collect();
        let (mut orphans, mut seen) = (Vec::new(), HashSet::default());
        for (chunk, since) in chunks {
            if held[&blob(&chunk)] || !seen.insert((blob(&chunk), chunk.index, since)) {
                continue;
            }
            match since {
                None => upkeep.tasks.push((Queue::Soon, self.now, Task::Orphan(chunk, self.now))),
                Some(since) => orphans.push((chunk, since)),
            }
        }
        for some in orphans.chunks(CHUNKS_PER_CALL) {
            self.store.delete_chunks_as_of(some.to_vec()).await?;
        }
        self.swept.chunks += orphans.len();
        Ok(())
    }
}
