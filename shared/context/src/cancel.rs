//! A cancel: every step that the code is waiting for throws, and later ones work as usual, so that it can clean up.

use stepwell_model::{FactKind, Failure, StepKind, Timestamp};

use crate::{Call, RunContext};

pub(crate) struct Cancel {
    /// In the history. Results before it were given as they were.
    pub place: usize,
    pub calls: Call,
    pub why: Box<Failure>,
}

impl RunContext {
    pub(crate) fn cancel(&mut self, why: Box<Failure>, now: Timestamp) {
        self.record(FactKind::CancelSeen { calls: self.next_call }, now);
        self.cancels.push(Cancel { place: usize::MAX - 1, calls: self.next_call, why: why.clone() });
        let steps = self.halt_steps();
        if steps.is_empty() {
            // It waits for an update, and there is nothing to throw from.
            return self.fail(*why, now);
        }
        for (call, running) in steps {
            match running {
                // It may be in the middle of a change, so it ends by itself and its result is kept for its undo.
                Some(handle) => {
                    self.steps.entry(call).and_modify(|step| step.stopped = true);
                    self.abort(handle, why.clone());
                }
                None => self.cancel_step(call, now),
            }
        }
    }

    /// The error that the code gets in place of a result at `place`.
    pub(crate) fn cancel_of(&self, call: Call, place: usize) -> Option<Box<Failure>> {
        self.cancels.iter().rfind(|cancel| call < cancel.calls && cancel.place < place).map(|cancel| cancel.why.clone())
    }

    /// One with no running try.
    pub(crate) fn cancel_step(&mut self, call: Call, now: Timestamp) {
        let why = self.cancel_of(call, usize::MAX).expect("the step was cancelled");
        let step = self.steps.get_mut(&call).expect("it is unfinished");
        step.stopped = true;
        // The scheduler says what came of these, and a child gets to clean up before its parent does.
        let is_out = step.progress.out_since.is_some() || step.asking.as_ref().is_some_and(|asking| asking.is_out);
        if !is_out || matches!(step.kind, StepKind::WaitForEvent | StepKind::Approval) {
            let failure = self.failure_when_given_up(call, "the run was cancelled").map_or(why, Box::new);
            self.finish(call, Err(failure), now);
        }
    }
}
