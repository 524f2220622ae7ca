//! Undoes the finished steps of a run that has not succeeded, newest first.

use std::collections::BTreeMap;

use stepwell_model::{
    Code, Effects, Ending, HistoryEventKind, INLINE_BYTES_MAX, Outcome, StepId, StepKind, Timestamp, Value,
};

use crate::history::deliveries::{Delivery, inline};
use crate::steps::open::Step;
use crate::{Action, Call, RunContext, StepOptions};

pub(crate) struct Undo {
    of: Call,
    id: StepId,
    options: StepOptions,
    result: Option<Value>,
}

#[derive(Default)]
pub(crate) struct Undos {
    /// The pending undos, in the order in which their steps finished. The key says whether the step finished under this
    /// claim, and then gives its position.
    due: BTreeMap<(bool, usize), Undo>,
    /// The number of calls up to and including the last call of a step with an undo.
    calls: Call,
    /// A result was too large to hold in memory, so a replay must read it from the history.
    lacks_results: bool,
    bytes: usize,
    /// The history says that the run has a step with an undo.
    is_recorded: bool,
    unwinding: Option<Unwinding>,
}

struct Unwinding {
    /// How the run ends after its undos.
    ending: Ending,
    /// How many calls a replay must reach to know all the undos.
    calls: Call,
}

impl Undo {
    pub fn result_mut(&mut self) -> Option<&mut Value> {
        self.result.as_mut()
    }
}

impl Undos {
    pub fn replay_undoable(&mut self) {
        self.is_recorded = true;
    }

    pub fn start_unwinding(&mut self, ending: Ending, calls: Call) {
        self.unwinding = Some(Unwinding { ending, calls });
    }

    pub fn stop_unwinding(&mut self) {
        self.unwinding = None;
    }

    pub fn is_unwinding(&self) -> bool {
        self.unwinding.is_some()
    }

    /// Returns how the run will end, if it is being undone.
    pub fn ending(&self) -> Option<&Ending> {
        self.unwinding.as_ref().map(|unwinding| &unwinding.ending)
    }

    /// Returns the size of the results that are held for undos.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn are_expected(&self) -> bool {
        self.calls > 0
    }

    pub fn are_all_known(&self, calls: Call) -> bool {
        self.unwinding.as_ref().is_some_and(|unwinding| calls >= unwinding.calls)
    }

    /// Notes that a step has finished, and queues its undo if it needs one. `index` is set for a result from the
    /// history.
    pub fn finished(
        &mut self,
        of: Call,
        id: &StepId,
        options: StepOptions,
        outcome: &Outcome,
        index: Option<usize>,
        effects: &Effects,
    ) {
        let mut result = match outcome {
            _ if !options.undo => return,
            Ok(result) => result.clone(),
            // A failed step is undone if it had a side effect or may have had one, whatever its error is.
            Err(error) if error.code == Code::OutcomeUnknown || effects.of(id).side_effects().next().is_some() => None,
            Err(_) => return,
        };
        if index.is_none() && result.as_ref().is_some_and(|value| value.inline_bytes() > INLINE_BYTES_MAX) {
            result = None;
            self.lacks_results = true;
        }
        self.bytes += result.as_ref().map_or(0, Value::inline_bytes);
        // A step may be safe to repeat although its undo is not, so the undo does not get those options.
        let options = StepOptions { undo: false, idempotent: false, retries_after_effect: false, ..options };
        let id = id.of_undo();
        self.due.insert((index.is_none(), index.unwrap_or(self.due.len())), Undo { of, id, options, result });
    }
}

impl RunContext {
    /// Records that the run has a step with an undo. The event is committed before any of the step's requests is sent.
    pub(crate) fn expect_undo(&mut self, call: Call, now: Timestamp) {
        self.undos.calls = call + 1;
        if !self.undos.is_recorded {
            self.undos.is_recorded = true;
            self.record(HistoryEventKind::Undoable, now);
        }
    }

    pub(crate) fn unwind(&mut self, ending: Ending, now: Timestamp) {
        self.record_attempt_starts();
        self.record(HistoryEventKind::Unwinding { ending: ending.clone(), calls: self.undos.calls }, now);
        let reason = Box::new(ending.error().expect("only a run that has not worked is undone").clone());
        let waits_for_results = !matches!(ending, Ending::TimedOut(_));
        self.undos.start_unwinding(ending, self.undos.calls);
        self.deliveries.withhold_from_workflow();
        for (call, running) in self.halt_steps() {
            match running {
                // The step runs to its end, because its undo needs its result.
                _ if waits_for_results
                    && self.steps[call].options.undo
                    && (running.is_some() || self.steps[call].progress.task_sent_at.is_some()) =>
                {
                    self.steps.stop(call);
                    continue;
                }
                Some(handle) => {
                    self.abort(handle, reason.clone());
                    self.abandon_attempt(handle, now);
                }
                None => {}
            }
            if self.steps.contains(call) {
                self.drop_step(call, now);
            }
        }
    }

    /// Removes a step that is not running and never will be.
    pub(crate) fn drop_step(&mut self, call: Call, now: Timestamp) {
        match self.failure_when_abandoned(call, "the run ended") {
            Some(failure) => self.finish(call, Err(Box::new(failure)), now),
            None => {
                self.remove_step(call, now);
            }
        }
    }

    /// Queues the next undo, or ends the claim if it can run no more undos. Returns whether the run is being undone.
    pub(crate) fn next_undo(&mut self, now: Timestamp) -> bool {
        let Some(Unwinding { ending, .. }) = &self.undos.unwinding else { return false };
        if self.undos.lacks_results {
            self.release(HistoryEventKind::ClaimReleased, now);
            return true;
        }
        let is_pending = |undo: &Undo| !self.calls.has_recorded_result(&undo.id);
        match std::iter::from_fn(|| self.undos.due.pop_last()).map(|(_, undo)| undo).find(is_pending) {
            Some(undo) => self.deliveries.push(Delivery::Undo(undo), now),
            None => self.release(HistoryEventKind::Ended(ending.clone()), now),
        }
        true
    }

    pub(crate) fn start_undo(&mut self, Undo { of, id, options, result }: Undo, now: Timestamp) -> Action {
        let call = self.calls.next_number();
        let recorded = self.calls.take_recorded(&id);
        self.open_attempted_step(call, Step { options, ..Step::new(id, StepKind::Undo, now) }, recorded, now);
        Action::Undo { call, of, result: result.map(inline) }
    }
}
