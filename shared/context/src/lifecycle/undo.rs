//! Undoing the finished steps of a run that has not worked, newest first.

use std::collections::BTreeMap;

use stepwell_model::{Code, Effects, Ending, FactKind, INLINE_BYTES_MAX, Outcome, StepId, StepKind, Timestamp, Value};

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
    /// By when the step finished: under an earlier claim or this one, and in which place.
    due: BTreeMap<(bool, usize), Undo>,
    /// Up to the last call of a step with an undo.
    calls: Call,
    /// A result was too large to hold, so it must come from the record.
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

    /// `index` is given for a result from the record.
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
            // However the step has failed, what it has changed or may have changed is undone.
            Err(error) if error.code == Code::OutcomeUnknown || effects.of(id).changes().next().is_some() => None,
            Err(_) => return,
        };
        self.lacks_results |=
            result.take_if(|value| index.is_none() && value.inline_bytes() > INLINE_BYTES_MAX).is_some();
        self.bytes += result.as_ref().map_or(0, Value::inline_bytes);
        // That the step may repeat its changes says nothing of its undo.
        let (id, options) =
            (id.of_undo(), StepOptions { undo: false, idempotent: false, retries_after_change: false, ..options });
        self.due.insert((index.is_none(), index.unwrap_or(self.due.len())), Undo { of, id, options, result });
    }
}

impl RunContext {
    /// The fact is committed before any of the step's requests leaves.
    pub(crate) fn expect_undo(&mut self, call: Call, now: Timestamp) {
        self.undos.calls = call + 1;
        if !std::mem::replace(&mut self.undos.is_recorded, true) {
            self.record(FactKind::Undoable, now);
        }
    }

    pub(crate) fn unwind(&mut self, ending: Ending, now: Timestamp) {
        self.record_attempt_starts();
        self.record(FactKind::Unwinding { ending: ending.clone(), calls: self.undos.calls }, now);
        let why = Box::new(ending.error().expect("only a run that has not worked is undone").clone());
        let waits_for_results = !matches!(ending, Ending::TimedOut(_));
        self.undos.start_unwinding(ending, self.undos.calls);
        self.deliveries.withhold_from_workflow();
        for (call, running) in self.halt_steps() {
            match running {
                // Its undo needs its result.
                _ if waits_for_results
                    && self.steps[call].options.undo
                    && (running.is_some() || self.steps[call].progress.task_sent_at.is_some()) =>
                {
                    self.steps.stop(call);
                    continue;
                }
                Some(handle) => {
                    self.abort(handle, why.clone());
                    self.abandon_attempt(handle, now);
                }
                None => {}
            }
            if self.steps.contains(call) {
                self.drop_step(call, now);
            }
        }
    }

    /// One that is not running, and never will be.
    pub(crate) fn drop_step(&mut self, call: Call, now: Timestamp) {
        match self.failure_when_given_up(call, "the run ended") {
            Some(failure) => self.finish(call, Err(Box::new(failure)), now),
            None => drop(self.remove_step(call, now)),
        }
    }

    /// Gives whether the run is being undone.
    pub(crate) fn next_undo(&mut self, now: Timestamp) -> bool {
        let Some(Unwinding { ending, .. }) = &self.undos.unwinding else { return false };
        if self.undos.lacks_results {
            self.release(FactKind::HandedBack, now);
            return true;
        }
        let is_left = |undo: &Undo| !self.calls.has_recorded_result(&undo.id);
        match std::iter::from_fn(|| self.undos.due.pop_last()).map(|(_, undo)| undo).find(is_left) {
            Some(undo) => self.deliveries.push(Delivery::Undo(undo), now),
            None => self.release(FactKind::Ended(ending.clone()), now),
        }
        true
    }

    pub(crate) fn begin_undo(&mut self, Undo { of, id, options, result }: Undo, now: Timestamp) -> Action {
        let (call, recorded) = (self.calls.next_number(), self.calls.take_recorded(&id));
        self.open_attempted_step(call, Step { options, ..Step::new(id, StepKind::Undo, now) }, recorded, now);
        Action::Undo { call, of, result: result.map(inline) }
    }
}
