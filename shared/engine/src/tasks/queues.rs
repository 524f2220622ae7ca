//! The tasks that wait for workers and the tasks that workers hold, derived from the runs' records.
//!
//! The journal does not record when a worker was last heard from, so a new leader restarts every heartbeat timeout.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use stepwell_ambient::{HashMap, HashSet};
use stepwell_model::messages::QueueStats;
use stepwell_model::{Digest, HistoryEventId, Name, OpenTask, Run, TaskEnvironment, Timestamp};

use crate::state::indexes::set;

/// How long a worker counts as present after it was heard from. An ingress repeats a waiting poll every two seconds.
const PRESENT_FOR: Duration = Duration::from_secs(10);
/// How long a finished poll is remembered. This is longer than a poll can wait.
const SPENT_FOR: Duration = Duration::from_secs(45);

/// An organization, and the [key](TaskEnvironment::queue_key) of one of its queues.
pub(crate) type TaskQueueId = (Name, Name);
/// The sort key of a waiting task: its priority, its time, and the history event with its step command.
type SortKey = (Reverse<i32>, Timestamp, HistoryEventId);

/// Returns a task's queue. The environment is derived from the run and not stored, so the tasks that an earlier release
/// queued are separated by environment too.
pub(crate) fn queue_of(run: &Run, task: &OpenTask) -> TaskQueueId {
    (run.organization.clone(), TaskEnvironment::of(run).queue_key(&task.queue))
}

#[derive(Default)]
pub(crate) struct TaskQueues {
    all: BTreeMap<TaskQueueId, Queue>,
    /// For each lease, when its worker was last heard from and how long the worker may be silent.
    leases: HashMap<HistoryEventId, (Timestamp, Duration)>,
    by_poll: BTreeSet<(Digest, HistoryEventId)>,
    spent_polls: HashSet<Digest>,
    spent_by_time: VecDeque<(Timestamp, Digest)>,
}

#[derive(Default)]
struct Queue {
    /// The waiting tasks, grouped by workflow so that the tasks of a paused workflow can be skipped.
    waiting: BTreeMap<Name, BTreeSet<SortKey>>,
    running: usize,
    seen_at: Option<Timestamp>,
}

impl Queue {
    fn has_worker(&self, now: Timestamp) -> bool {
        self.running > 0 || self.seen_at.is_some_and(|at| now.since(at) < PRESENT_FOR)
    }
}

impl TaskQueues {
    pub fn index(&mut self, run: &Run, task: &OpenTask, present: bool) {
        let queue = self.all.entry(queue_of(run, task)).or_default();
        match &task.lease {
            Some(lease) => {
                let id = HistoryEventId { run: run.id, index: lease.index };
                queue.running = if present { queue.running + 1 } else { queue.running - 1 };
                set(&mut self.by_poll, (lease.poll, id), present);
                if present {
                    self.leases.insert(id, (lease.since, task.heartbeat))
                } else {
                    self.leases.remove(&id)
                };
            }
            None if run.state().paused || run.holds_back(task) => {}
            None => {
                let sort_keys = queue.waiting.entry(run.workflow.clone()).or_default();
                let priority = Reverse(run.parameters().options.priority.unwrap_or(0));
                set(sort_keys, (priority, task.since, HistoryEventId { run: run.id, index: task.index }), present);
                if sort_keys.is_empty() {
                    queue.waiting.remove(&run.workflow);
                }
            }
        }
    }

    pub fn first(&self, queue: &TaskQueueId, is_paused: impl Fn(&Name) -> bool) -> Option<HistoryEventId> {
        let workflows = self.all.get(queue)?.waiting.iter().filter(|(workflow, _)| !is_paused(workflow));
        workflows.filter_map(|(_, sort_keys)| sort_keys.first()).min().map(|(.., command)| *command)
    }

    pub fn worker_seen(&mut self, queue: TaskQueueId, now: Timestamp) {
        self.all.entry(queue).or_default().seen_at = Some(now);
    }

    pub fn lease_renewed(&mut self, lease: HistoryEventId, now: Timestamp) {
        self.leases.entry(lease).and_modify(|(seen_at, _)| *seen_at = now);
    }

    pub fn of_poll(&self, poll: Digest) -> Vec<HistoryEventId> {
        let first = (poll, HistoryEventId { run: stepwell_model::RunId::from_bytes([0; 16]), index: 0 });
        self.by_poll.range(first..).take_while(|(other, _)| *other == poll).map(|(_, id)| *id).collect()
    }

    pub fn is_spent(&self, poll: Digest) -> bool {
        self.spent_polls.contains(&poll)
    }

    pub fn spend(&mut self, poll: Digest, now: Timestamp) {
        if self.spent_polls.insert(poll) {
            self.spent_by_time.push_back((now, poll));
        }
    }

    /// Returns the leases whose workers have been silent too long. Silence counts from `hearing_since` at the earliest.
    pub fn silent(&self, listening_since: Timestamp, now: Timestamp) -> BTreeSet<HistoryEventId> {
        let is_silent =
            |(seen_at, allowed): &(Timestamp, Duration)| now.since(listening_since.max(*seen_at)) > *allowed;
        self.leases.iter().filter(|(_, lease)| is_silent(lease)).map(|(id, _)| *id).collect()
    }

    pub fn has_worker(&self, queue: &TaskQueueId, now: Timestamp) -> bool {
        self.all.get(queue).is_some_and(|queue| queue.has_worker(now))
    }

    /// Returns the statistics of each queue with its organization, starting at the organization `from`.
    pub fn stats(&self, from: Name, now: Timestamp) -> impl Iterator<Item = (&Name, QueueStats)> {
        self.all.range((from, Name::default())..).map(move |((organization, key), queue)| {
            let (environment, name) = TaskEnvironment::split_queue_key(key);
            let stats = QueueStats {
                name,
                environment,
                waiting: queue.waiting.values().map(BTreeSet::len).sum(),
                running: queue.running,
                oldest_waiting_since: queue.waiting.values().filter_map(oldest).min(),
                has_worker: queue.has_worker(now),
            };
            (organization, stats)
        })
    }

    pub fn forget(&mut self, now: Timestamp) {
        self.all.retain(|_, queue| !queue.waiting.is_empty() || queue.has_worker(now));
        while let Some((_, poll)) = self.spent_by_time.pop_front_if(|(at, _)| now.since(*at) > SPENT_FOR) {
            self.spent_polls.remove(&poll);
        }
    }
}

/// Returns the time of the oldest task. It needs to read only the first task of each priority.
fn oldest(sort_keys: &BTreeSet<SortKey>) -> Option<Timestamp> {
    let next = |(priority, _, id): &&SortKey| sort_keys.range((*priority, Timestamp(i64::MAX), *id)..).next();
    std::iter::successors(sort_keys.first(), next).map(|(_, since, _)| *since).min()
}
