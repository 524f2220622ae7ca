//! Indexes and counts that are derived from the open runs, and updated as the runs change.

use std::collections::BTreeSet;

use stepwell_ambient::HashMap;
use stepwell_model::{Awaited, Cursor, HistoryEventId, Name, Pending, Phase, Run, RunId, Status, Timestamp};

use crate::admission::queues::AdmissionQueues;
use crate::triggers::event_waits::EventWaits;

#[derive(Default)]
pub(crate) struct Indexes {
    pub timers: BTreeSet<(Timestamp, RunId)>,
    pub organizations: HashMap<Name, OpenRuns>,
    pub event_waits: EventWaits,
    pub admission: AdmissionQueues,
    pub task_queues: crate::tasks::queues::TaskQueues,
    pub schedules: crate::schedules::Schedules,
    pub counts: Counts,
}

/// The open runs of one organization.
#[derive(Default)]
pub(crate) struct OpenRuns {
    /// All open runs, in the order in which they are listed.
    pub all: BTreeSet<Cursor>,
    pub approvals: BTreeSet<(Timestamp, HistoryEventId)>,
    /// The number of runs that may still wait for an event.
    pub listeners: usize,
    pub queued: usize,
}

/// The number of open runs in each state, and the size of the data that the store does not have yet.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Counts {
    /// The number of runs that wait only for their first executor.
    pub queued: usize,
    pub in_admission_queue: usize,
    pub running: usize,
    /// The number of sleeping runs. It includes delayed runs, because they need no executor yet.
    pub sleeping: usize,
    pub held: usize,
    pub unrecorded_bytes: usize,
}

pub(crate) fn set<T: Ord>(set: &mut BTreeSet<T>, item: T, present: bool) {
    if present {
        set.insert(item)
    } else {
        set.remove(&item)
    };
}

fn count(count: &mut usize, present: bool) {
    *count = if present { *count + 1 } else { *count - 1 };
}

/// Each method adds entries if `present` is true, and removes them otherwise.
impl Indexes {
    /// Indexes the properties that stay the same while the run is open.
    pub fn open(&mut self, run: &Run, present: bool) {
        let open = self.organizations.entry(run.organization.clone()).or_default();
        set(&mut open.all, run.cursor(), present);
        if run.parameters().listens {
            count(&mut open.listeners, present);
        }
    }

    /// Indexes the properties that any history event may change.
    pub fn phase(&mut self, run: &Run, present: bool) {
        self.schedules.count(run, present);
        let status = run.status();
        if status == Status::Queued && !matches!(run.phase, Phase::Delayed(_)) {
            count(&mut self.organizations.entry(run.organization.clone()).or_default().queued, present);
        }
        let counted = match status {
            Status::Queued if run.phase == Phase::Ready => &mut self.counts.queued,
            Status::Queued | Status::Running if matches!(run.phase, Phase::Queued(_)) => {
                &mut self.counts.in_admission_queue
            }
            Status::Running => &mut self.counts.running,
            Status::Queued | Status::Sleeping => &mut self.counts.sleeping,
            Status::Held | Status::Paused => &mut self.counts.held,
            _ => return,
        };
        count(counted, present);
        if let Some(due) = run.deadline().map(|(due, ..)| due).into_iter().chain(run.wakes_at()).min() {
            set(&mut self.timers, (due, run.id), present);
        }
    }

    pub fn pending(&mut self, run: &Run, Pending { step, what, .. }: &Pending, present: bool) {
        match *what {
            Awaited::Event(ref pattern) => {
                self.event_waits.set_waiting(&run.organization, pattern, run.id, step, present)
            }
            Awaited::Approval { since, index } => {
                let open = self.organizations.entry(run.organization.clone()).or_default();
                set(&mut open.approvals, (since, HistoryEventId { run: run.id, index }), present);
            }
            Awaited::Task(ref task) => self.task_queues.index(run, task, present),
            Awaited::Child { .. } => {}
        }
    }
}
