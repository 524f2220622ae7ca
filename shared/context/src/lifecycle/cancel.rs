//! Cancellation. Every step that the code is waiting for throws, and later steps work as usual, so that the code can
//! clean up.

use stepwell_model::{Failure, HistoryEventKind, StepKind, Timestamp};

use crate::{Call, RunContext};

#[derive(Default)]
pub(crate) struct Cancels(Vec<SeenCancel>);

struct SeenCancel {
    /// The cancel's index in the history, or `None` if it arrived under this claim. Earlier results were delivered
    /// unchanged.
    index: Option<usize>,
    /// How many steps the code had called by then.
    calls: Call,
    reason: Box<Failure>,
}

impl Cancels {
    pub fn replay(&mut self, index: usize, calls: Call, reason: Box<Failure>) {
        self.0.push(SeenCancel { index: Some(index), calls, reason });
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
        self.0.iter().rfind(|cancel| call < cancel.calls).map(|cancel| cancel.reason.clone())
    }

    /// Returns the error that the code gets in place of the result that the history has at `index`.
    pub fn error_for_recorded(&self, call: Call, index: usize) -> Option<Box<Failure>> {
        let came_first = |cancel: &&SeenCancel| call < cancel.calls && cancel.index.is_some_and(|own| own < index);
        self.0.iter().rfind(came_first).map(|cancel| cancel.reason.clone())
    }
}

impl RunContext {
    pub(crate) fn cancel(&mut self, reason: Box<Failure>, now: Timestamp) {
        self.record(HistoryEventKind::CancelSeen { calls: self.calls.count() }, now);
        self.cancels.0.push(SeenCancel { index: None, calls: self.calls.count(), reason: reason.clone() });
        let steps = self.halt_steps();
        if steps.is_empty() {
            // The code waits for an update, so there is no step to throw from.
            return self.fail(*reason, now);
        }
        for (call, running) in steps {
            match running {
                // The attempt may be in the middle of a side effect, so it ends by itself and its result is stored for
                // its undo.
                Some(handle) => {
                    self.steps.stop(call);
                    self.abort(handle, reason.clone());
                }
                None => self.cancel_step(call, now),
            }
        }
    }

    /// Cancels a step that has no running attempt.
    pub(crate) fn cancel_step(&mut self, call: Call, now: Timestamp) {
        let reason = self.cancels.error_for(call).expect("the step was cancelled");
        let step = &mut self.steps[call];
        step.stopped = true;
        // The scheduler reports the outcome of a step that is in flight, and a child gets to clean up before its parent
        // does.
        let is_in_flight = step.progress.task_sent_at.is_some() || step.awaits_scheduler();
        if !is_in_flight || matches!(step.kind, StepKind::WaitForEvent | StepKind::Approval) {
            let failure = self.failure_when_abandoned(call, "the run was cancelled").map_or(reason, Box::new);
            self.finish(call, Err(failure), now);
        }
    }
}
