//! What the open steps wait for outside the run, which a suspended run reports as its reason.

use std::collections::{BTreeSet, VecDeque};

use stepwell_model::WaitingOn;

use crate::Call;
use crate::steps::commands::OPEN_MAX;

#[derive(Default)]
pub(crate) struct Waits {
    steps: BTreeSet<(WaitingOn, Call)>,
    /// The steps of a restored run that wait for its release, in the order in which they were held.
    held: Vec<Call>,
    /// How many of `steps` wait for a task.
    tasks: usize,
    /// These tasks start as others end.
    queued_tasks: VecDeque<Call>,
}

impl Waits {
    pub fn add(&mut self, on: WaitingOn, call: Call) {
        if self.steps.insert((on, call)) && on == WaitingOn::Task {
            self.tasks += 1;
        }
    }

    /// Returns whether the step was waiting for that.
    pub fn remove(&mut self, on: WaitingOn, call: Call) -> bool {
        let was_waiting = self.steps.remove(&(on, call));
        if was_waiting && on == WaitingOn::Task {
            self.tasks -= 1;
        }
        was_waiting
    }

    /// Returns the first wait that time alone does not end.
    pub fn first_untimed(&self) -> Option<(WaitingOn, Call)> {
        self.steps.first().copied().filter(|(on, _)| *on != WaitingOn::Timer)
    }

    pub fn hold_until_release(&mut self, call: Call) {
        self.held.push(call);
        self.add(WaitingOn::Release, call);
    }

    pub fn take_held(&mut self) -> Vec<Call> {
        std::mem::take(&mut self.held)
    }

    /// Returns whether the task may start now, and queues it if it may not.
    pub fn admit_task(&mut self, call: Call) -> bool {
        let has_room = self.tasks < OPEN_MAX;
        if !has_room {
            self.queued_tasks.push_back(call);
        }
        has_room
    }

    /// Returns the oldest queued task, if there is room for it.
    pub fn pop_queued_task(&mut self) -> Option<Call> {
        self.queued_tasks.pop_front_if(|_| self.tasks < OPEN_MAX)
    }

    pub fn clear_queued_tasks(&mut self) {
        self.queued_tasks.clear();
    }
}
