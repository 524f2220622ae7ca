//! Leases tasks to workers, and accepts their reports. The run's holder decides whether another attempt follows.

use stepwell_model::messages::{QueueStats, TakeTasks, TakenTask, TakenTasks, TaskReport};
use stepwell_model::{
    Answer, Awaited, HistoryEventId, HistoryEventKind, MIB, Name, OpenTask, Pending, Phase, Refusal, Run, RunId,
    StepCommand, StepEvent, StepId, TaskLease, TaskSpec, TaskState, Timestamp, Value, WaitingOn,
};

use crate::runs::ending::cancelled;
use crate::tasks::queues::queue_of;
use crate::{Decider, State};

/// These limits keep the reply to a poll within one message, and within an ingress's memory once the ingress has
/// fetched the inputs.
const POLLED_BYTES_MAX: u64 = 256 * 1024;
const INPUT_BYTES_MAX: u64 = 16 * MIB as u64;
const LISTED_QUEUES_MAX: usize = 1000;

fn tasks_of(run: &Run) -> impl Iterator<Item = (&Pending, &OpenTask)> {
    run.state()
        .pending
        .iter()
        .filter_map(|pending| if let Awaited::Task(task) = &pending.what { Some((pending, &**task)) } else { None })
}

impl State {
    fn leased(&self, id: HistoryEventId) -> Option<(&Run, &Pending, &OpenTask)> {
        let run = self.open_run(id.run)?;
        let (pending, task) =
            tasks_of(run).find(|(_, task)| task.lease.as_ref().is_some_and(|lease| lease.index == id.index))?;
        Some((run, pending, task))
    }

    fn taken(&self, id: HistoryEventId) -> Option<TakenTask> {
        let ((run, pending, task), tail) = (self.leased(id)?, &self.runs.get(id.run)?.tail);
        let issued = tail.len().checked_sub((run.length - task.index) as usize).map(|index| &tail[index].kind);
        let spec = match issued {
            Some(HistoryEventKind::Step { event: StepEvent::CommandIssued { command, .. }, .. })
                if let StepCommand::Task(spec) = &**command =>
            {
                Ok(spec.clone())
            }
            _ => Err(task.index),
        };
        let step = pending.step.clone();
        let workflow = run.workflow.clone();
        let workflow_id = run.workflow_id.clone();
        Some(TakenTask {
            id,
            step,
            workflow,
            workflow_id,
            test: run.is_test(),
            trace: run.trace,
            deadline: pending.until?,
            spec,
        })
    }

    pub(crate) fn task_state(&self, run: &Run, now: Timestamp) -> Option<Box<TaskState>> {
        let Phase::Waiting(wait) = &run.phase else { return None };
        let (_, task) =
            tasks_of(run).find(|(pending, _)| wait.on == WaitingOn::Task && pending.step.name == wait.step)?;
        let queue_has_worker = self.indexes.task_queues.has_worker(&queue_of(run, task), now);
        let worker = task.lease.as_ref().map(|lease| lease.worker.clone());
        Some(Box::new(TaskState { queue: task.queue.clone(), queue_has_worker, worker }))
    }

    /// Returns the task queues of all organizations, each with its organization.
    pub fn all_queues(&self, now: Timestamp) -> impl Iterator<Item = (&Name, QueueStats)> {
        self.indexes.task_queues.stats(Name::default(), now)
    }

    pub(crate) fn queues(&self, organization: &Name, now: Timestamp) -> Vec<QueueStats> {
        let own =
            self.indexes.task_queues.stats(organization.clone(), now).take_while(|(owner, _)| *owner == organization);
        own.map(|(_, stats)| stats).take(LISTED_QUEUES_MAX).collect()
    }
}

impl Decider<'_> {
    /// Puts a task into its queue. `index` is the index of the task's step command in the history.
    pub(crate) fn queue_task(&mut self, id: RunId, step: StepId, spec: TaskSpec, index: u32) {
        let input_bytes =
            if let Value::Blob(blob) = spec.input { blob.bytes } else { spec.input.inline_bytes() as u64 };
        let TaskSpec { queue, heartbeat, timeout, idempotent, .. } = spec;
        self.put_task(
            id,
            step,
            OpenTask {
                queue,
                index,
                since: self.context.now,
                input_bytes,
                heartbeat,
                timeout,
                lease: None,
                idempotent,
            },
        );
    }

    fn put_task(&mut self, id: RunId, step: StepId, task: OpenTask) {
        let until = task.lease.as_ref().map(|lease| lease.since + task.timeout);
        self.register(id, Pending { step, until, what: Awaited::Task(Box::new(task)) });
    }

    pub(crate) fn take_tasks(
        &mut self,
        TakeTasks { organization, queue, worker, poll, count }: TakeTasks,
    ) -> TakenTasks {
        let queue = (organization, queue);
        let now = self.context.now;
        let earlier = self.state.indexes.task_queues.of_poll(poll);
        let count = if earlier.is_empty() && !self.state.indexes.task_queues.is_spent(poll) { count } else { 0 };
        let mut tasks: Vec<TakenTask> = earlier.into_iter().filter_map(|id| self.state.taken(id)).collect();
        let first = |state: &State| {
            state.indexes.task_queues.first(&queue, |workflow| state.catalog.is_paused(&queue.0, workflow))
        };
        let mut bytes = 0;
        let mut input_bytes = 0;
        while tasks.len() < count
            && bytes < POLLED_BYTES_MAX
            && input_bytes < INPUT_BYTES_MAX
            && let Some(next) = first(self.state)
        {
            let run = self.run(next.run);
            let (pending, task) = tasks_of(run).find(|(_, task)| task.index == next.index).expect("it is in its queue");
            let lease = TaskLease { index: run.length, since: now, poll, worker: worker.clone(), cancelled: false };
            let id = HistoryEventId { run: run.id, index: run.length };
            input_bytes += task.input_bytes;
            self.put_task(id.run, pending.step.clone(), OpenTask { lease: Some(lease), ..task.clone() });
            let taken = tasks.push_mut(self.state.taken(id).expect("it was just leased"));
            bytes += stepwell_model::codec::length(taken) as u64;
        }
        let more = first(self.state).is_some();
        let queues = &mut self.state.indexes.task_queues;
        for task in &tasks {
            queues.lease_renewed(task.id, now);
        }
        if count == 0 || !tasks.is_empty() {
            queues.spend(poll, now);
        }
        queues.worker_seen(queue, now);
        TakenTasks { tasks, more }
    }

    /// Handles a worker's report, and returns whether the worker is asked to stop.
    pub(crate) fn report_task(
        &mut self,
        organization: &Name,
        id: HistoryEventId,
        report: TaskReport,
    ) -> Result<bool, Refusal> {
        let held = self.state.leased(id).filter(|(run, ..)| run.organization == *organization);
        let (run, pending, task) = held.ok_or_else(|| Refusal::lease_expired(id))?;
        let queue = queue_of(run, task);
        let step = pending.step.clone();
        let task = task.clone();
        let now = self.context.now;
        let is_cancelled = task.lease.as_ref().is_some_and(|lease| lease.cancelled);
        self.state.indexes.task_queues.worker_seen(queue, now);
        self.state.indexes.task_queues.lease_renewed(id, now);
        match report {
            TaskReport::Heartbeat(None) => {}
            TaskReport::Heartbeat(Some(progress)) => {
                self.append_history(id.run, [HistoryEventKind::Progress { step, json: progress }]);
                self.enforce_limits(id.run);
            }
            TaskReport::Completed(output) => self.answer(id.run, step, Answer::Outcome(Ok(Some(output)))),
            TaskReport::Failed { error: failure, retry } => {
                self.answer(id.run, step, Answer::TaskFailed { error: failure, retry })
            }
            TaskReport::Released if is_cancelled => self.drop_task(id.run, step),
            TaskReport::Released => self.put_task(id.run, step, OpenTask { lease: None, ..task }),
        }
        Ok(is_cancelled)
    }

    /// Cancels the tasks of the run, or only the task of one step. A leased task may be causing a side effect, so its
    /// worker is only asked to stop.
    pub(crate) fn cancel_tasks(&mut self, id: RunId, only: Option<&StepId>) {
        let chosen = tasks_of(self.run(id)).filter(|(pending, _)| only.is_none_or(|step| *step == pending.step));
        for (step, mut task) in chosen.map(|(pending, task)| (pending.step.clone(), task.clone())).collect::<Vec<_>>() {
            match &mut task.lease {
                None => self.drop_task(id, step),
                Some(lease) if !lease.cancelled => {
                    lease.cancelled = true;
                    let lease = HistoryEventId { run: id, index: lease.index };
                    self.put_task(id, step, task);
                    self.state.indexes.task_queues.lease_renewed(lease, self.context.now);
                }
                Some(_) => {}
            }
        }
    }

    fn drop_task(&mut self, id: RunId, step: StepId) {
        self.answer(id, step, Answer::Outcome(Err(cancelled("no worker had begun the task".to_owned()))));
    }

    /// Ends the attempts whose workers have missed their heartbeats. The scheduler has been able to receive heartbeats
    /// without a break since `hearing_since`.
    pub fn lose_silent_workers(&mut self, listening_since: Timestamp) {
        for id in self
            .state
            .indexes
            .task_queues
            .silent(listening_since, self.context.now)
            .into_iter()
            .take(crate::runs::timers::RUNS_MAX)
        {
            let Some((_, pending, task)) = self.state.leased(id) else { continue };
            self.answer(id.run, pending.step.clone(), lost(task, false));
        }
        self.admit();
    }
}

pub(crate) fn lost(task: &OpenTask, timed_out: bool) -> Answer {
    Answer::TaskLost { worker: task.lease.as_ref().map(|lease| lease.worker.clone()).unwrap_or_default(), timed_out }
}
