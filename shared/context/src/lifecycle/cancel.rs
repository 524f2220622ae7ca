//! A cancel: every step that the code is waiting for throws, and later ones work as usual, so that it can clean up.

use stepwell_model::{FactKind, Failure, StepKind, Timestamp};

use crate::{Call, RunContext};

#[derive(Default)]
pub(crate) struct Cancels(Vec<Cancel>);

struct Cancel {
    /// Its index in the history, or `None` if it came under this claim. Earlier results were delivered as they were.
    index: Option<usize>,
    /// How many steps the code had called by then.
    calls: Call,
    why: Box<Failure>,
}

impl Cancels {
    pub fn replay(&mut self, index: usize, calls: Call, why: Box<Failure>) {
        self.0.push(Cancel { index: Some(index), calls, why });
    }

    /// Returns whether the code made this call before a cancel.
    pub fn covers(&self, call: Call) -> bool {
        self.0.iter().any(|cancel| call < cancel.calls)
    }

    /// Returns whether the code made this call before the latest cancel.
    pub fn latest_covers(&self, call: Call) -> bool {
        self.0.last().is_some_and(|cancel| call < cancel.calls)
    }

    /// Returns the error that the code gets in place of a new result of this call.
    pub fn error_for(&self, call: Call) -> Option<Box<Failure>> {
        self.0.iter().rfind(|cancel| call < cancel.calls).map(|cancel| cancel.why.clone())
    }

    /// Returns the error that the code gets in place of the result that the history has at `index`.
    pub fn error_for_recorded(&self, call: Call, index: usize) -> Option<Box<Failure>> {
        let came_first = |cancel: &&Cancel| call < cancel.calls && cancel.index.is_some_and(|own| own < index);
        self.0.iter().rfind(came_first).map(|cancel| cancel.why.clone())
    }
}

impl RunContext {
    pub(crate) fn cancel(&mut self, why: Box<Failure>, now: Timestamp) {
        self.record(FactKind::CancelSeen { calls: self.calls.count() }, now);
        self.cancels.0.push(Cancel { index: None, calls: self.calls.count(), why: why.clone() });
        let steps = self.halt_steps();
        if steps.is_empty() {
            // It waits for an update, and there is nothing to throw from.
            return self.fail(*why, now);
        }
        for (call, running) in steps {
            match running {
                // It may be in the middle of a change, so it ends by itself and its result is kept for its undo.
                Some(handle) => {
                    self.steps.stop(call);
                    self.abort(handle, why.clone());
                }
                None => self.cancel_step(call, now),
            }
        }
    }

    /// Cancels a step that has no running attempt.
    pub(crate) fn cancel_step(&mut self, call: Call, now: Timestamp) {
        let why = self.cancels.error_for(call).expect("the step was cancelled");
        let step = &mut self.steps[call];
        step.stopped = true;
        // The scheduler says what came of these, and a child gets to clean up before its parent does.
        let is_in_flight = step.progress.task_sent_at.is_some() || step.awaits_scheduler();
        if !is_in_flight || matches!(step.kind, StepKind::WaitForEvent | StepKind::Approval) {
            let failure = self.failure_when_given_up(call, "the run was cancelled").map_or(why, Box::new);
            self.finish(call, Err(failure), now);
        }
    }
}
