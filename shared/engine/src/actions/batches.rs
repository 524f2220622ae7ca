//! The records of batches. An ingress does the work of a batch, one page of runs at a time.

use std::collections::BTreeMap;
use std::time::Duration;

use stepwell_model::messages::{AdvanceBatch, GetBatches};
use stepwell_model::{BatchJob, BatchSpec, BatchStatus, Code, JournalEvent, Name, Refusal, RunId, label};

use crate::Decider;
use crate::runs::start::Cause;

/// The most batches that are retained per organization. The oldest ended batch makes room for a new one.
const RETAINED_MAX: usize = 100;
/// After this long without progress, another ingress may take the batch over.
const ABANDONED_AFTER: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct Batches(BTreeMap<RunId, BatchJob>);

impl Batches {
    pub fn put(&mut self, job: BatchJob) {
        self.0.insert(job.id, job);
    }

    pub fn remove(&mut self, id: RunId) {
        self.0.remove(&id);
    }

    fn of<'a>(&'a self, organization: &'a Name) -> impl DoubleEndedIterator<Item = &'a BatchJob> {
        self.0.values().filter(move |job| job.organization == *organization)
    }

    pub fn list(&self, GetBatches { organization, only_running }: &GetBatches) -> Vec<BatchJob> {
        self.of(organization).rev().filter(|job| !only_running || job.status == BatchStatus::Running).cloned().collect()
    }
}

impl Decider<'_> {
    pub(crate) fn start_batch(&mut self, id: RunId, mut spec: BatchSpec, cause: &Cause) -> Result<RunId, Refusal> {
        let organization = cause.organization.clone();
        let by = cause.origin_ref.clone();
        let now = self.context.now;
        if self.state.batches.of(&organization).count() >= RETAINED_MAX {
            let oldest = self.state.batches.of(&organization).find(|job| job.status != BatchStatus::Running);
            let full = || Refusal::new(Code::Overloaded, format!("limit runningBatches={RETAINED_MAX} was reached"));
            self.emit(JournalEvent::BatchDropped(oldest.ok_or_else(full)?.id));
        }
        spec.filter.until = Some(spec.filter.until.map_or(now, |until| until.min(now)));

        self.change_batch(BatchJob {
            id,
            organization,
            spec,
            by,
            status: BatchStatus::Running,
            started_at: now,
            changed_at: now,
            worker: None,
            cursor: None,
            looked_at: 0,
            done: 0,
            last_skip: None,
        });
        Ok(id)
    }

    pub(crate) fn running_batch(&self, organization: &Name, id: RunId) -> Result<&BatchJob, Refusal> {
        match self.state.batches.0.get(&id).filter(|job| job.organization == *organization) {
            Some(job) if job.status == BatchStatus::Running => Ok(job),
            Some(job) => Err(Refusal::new(Code::BatchEnded, format!("batch {id} is {}", label(job.status)))),
            None => Err(Refusal::new(Code::BatchNotFound, format!("there is no batch {id}"))),
        }
    }

    pub(crate) fn stop_batch(&mut self, organization: &Name, id: RunId) -> Result<RunId, Refusal> {
        self.change_batch(BatchJob { status: BatchStatus::Stopped, ..self.running_batch(organization, id)?.clone() });
        Ok(id)
    }

    /// Stops the batches that make new runs. After a rebuild, such a batch would reset or rerun a second time the runs
    /// that it handled during the unknown period.
    pub(crate) fn stop_repeating_batches(&mut self, why: &str) {
        let mut running = Vec::from_iter(self.state.batches.0.values().cloned());
        running.retain(|job| job.status == BatchStatus::Running && job.spec.action.makes_new_runs());
        for job in running {
            let last_skip = Some(format!("the batch was stopped, since {why}"));
            self.change_batch(BatchJob { status: BatchStatus::Stopped, last_skip, ..job });
        }
    }

    /// Counts an action in its batch. This is in the same commit as the action, so the count is exact after a crash.
    pub(crate) fn count_in_batch(&mut self, id: RunId) {
        let job = &self.state.batches.0[&id];
        self.change_batch(BatchJob { done: job.done + 1, ..job.clone() });
    }

    pub(crate) fn advance_batch(
        &mut self,
        AdvanceBatch { organization, batch, worker, page }: AdvanceBatch,
    ) -> Option<Box<BatchJob>> {
        let mut job = self.running_batch(&organization, batch).ok()?.clone();
        if job.worker.is_some_and(|other| other != worker) && self.context.now < job.changed_at + ABANDONED_AFTER {
            return None;
        }
        job.worker = Some(worker);
        if let Some(page) = page.filter(|page| page.from == job.cursor) {
            job.cursor = page.next;
            job.last_skip = page.last_skip.or(job.last_skip);
            job.looked_at += page.runs;
            job.status = if page.next.is_some() { BatchStatus::Running } else { BatchStatus::Completed };
        }
        self.change_batch(job.clone());
        (job.status == BatchStatus::Running).then(|| Box::new(job))
    }

    fn change_batch(&mut self, job: BatchJob) {
        self.emit(JournalEvent::Batch(Box::new(BatchJob { changed_at: self.context.now, ..job })));
    }
}
