//! How a claim ends: the run suspends, is handed back, or is over.

use bytes::Bytes;
use stepwell_model::{Code, Ending, FactKind, Failure, Timestamp, Value, Wait, WaitingOn};

use crate::{Owner, RunContext, in_workflow};

impl RunContext {
    /// No step is running, so the run lets go of its executor.
    pub(crate) fn rest(&mut self, now: Timestamp) {
        if self.steps.is_empty() && self.next_undo(now) {
            return;
        }
        let of_step = self.asks.first_wait().or_else(|| self.timers.first_wait());
        let of_step = of_step.map(|(on, call)| (on, self.steps[&call].id.name.clone()));
        let last = match of_step.or_else(|| Some((WaitingOn::Signal, self.handlers.first_update.clone()?))) {
            _ if !self.startable.is_empty() || self.asks.expect_answers() => FactKind::HandedBack,
            Some((on, step)) => {
                let signals = self.inbox.wants_signals() || self.handlers.takes_updates();
                FactKind::Suspended(Wait {
                    on,
                    step,
                    until: self.timers.next(),
                    seen: self.inbox.seen,
                    signals,
                    kept_by: None,
                    only_updates: signals && !self.inbox.wants_signals(),
                })
            }
            None => {
                let message = "the workflow awaits a promise that nothing can settle: no step is running or waiting";
                return self.fail(Failure::new(Code::NeverSettles, "NeverSettlesError", message), now);
            }
        };
        self.release(last, now);
        self.resumable = true;
    }

    /// Whether the context and its guest are as a replay would leave them.
    pub fn is_resumable(&self) -> bool {
        self.resumable
    }

    /// Roughly what it holds while it is suspended.
    pub fn bytes(&self) -> usize {
        self.acceptance.source.input.inline_bytes()
            + self.asks.bytes
            + self.inbox.bytes()
            + self.undos.bytes
            + self.masks.bytes()
    }

    /// For the very next claim. [`Self::hear`] must then be given what has happened since.
    pub fn resume(&mut self) {
        (self.released, self.resumable, self.winding_down, self.finished_a_step) = Default::default();
    }

    /// The workflow's function has returned this JSON text, or `undefined`.
    pub fn complete(&mut self, output: Option<Bytes>, now: Timestamp) {
        match self.sized(|| "the workflow's output".to_owned(), output) {
            Ok(output) => self.end(Ending::Completed(output), now),
            Err(failure) => self.fail(*failure, now),
        }
    }

    pub fn continue_as_new(&mut self, owner: Owner, input: Option<Bytes>, now: Timestamp) -> Result<(), String> {
        in_workflow(owner, || "run.continueAsNew".to_owned())?;
        let input = self.sized(|| "the next run's input".to_owned(), input).map_err(|failure| failure.message)?;
        self.end(Ending::ContinuedAsNew(input.unwrap_or_else(Value::null)), now);
        Ok(())
    }

    pub fn fail(&mut self, failure: Failure, now: Timestamp) {
        let ending = if failure.code == Code::Cancelled { Ending::Cancelled } else { Ending::Failed };
        self.end(ending(Box::new(failure)), now);
    }

    pub(crate) fn end(&mut self, ending: Ending, now: Timestamp) {
        if self.released || self.undos.unwinding.is_some() {
            return;
        } else if ending.error().is_some() && self.undos.are_expected() && !self.handlers.is_inspected() {
            return self.unwind(ending, now);
        }
        self.announce_tries();
        while let Some(&handle) = self.tries.keys().next() {
            self.abandon_try(handle, now);
        }
        self.release(FactKind::Ended(ending), now);
    }

    /// The guest is beyond use. If there are undos, the next claim runs them.
    pub fn crash(&mut self, failure: Failure, now: Timestamp) {
        self.answer_inspection(Err(Box::new(failure.clone())));
        let in_vain = self.undos.unwinding.clone().filter(|_| self.tries.is_empty());
        if let Some((mut ending, _)) = in_vain {
            if let Ending::Failed(error) | Ending::TimedOut(error) | Ending::Cancelled(error) = &mut ending {
                error.message += &format!(" (and not all undos could be run: {})", failure.message);
            }
            return self.release(FactKind::Ended(ending), now);
        }
        self.fail(failure.clone(), now);
        while let Some((&handle, running)) = self.tries.first_key_value() {
            let (call, is_undo) = (running.call, self.steps[&running.call].id.undo);
            self.abandon_try(handle, now);
            if is_undo && self.steps.contains_key(&call) {
                self.finish(call, Err(Box::new(failure.clone())), now);
            }
        }
        self.release(FactKind::HandedBack, now);
    }

    /// Stops an attempt because its run is ending. A step that may have changed something is recorded as failed.
    pub(crate) fn abandon_try(&mut self, handle: crate::Handle, now: Timestamp) {
        let Some(running) = self.close_try(handle, now) else { return };
        if let Some(failure) = self.failure_when_given_up(running.call, "the run ended") {
            self.finish(running.call, Err(Box::new(failure)), now);
        }
    }

    pub(crate) fn release(&mut self, last: FactKind, now: Timestamp) {
        self.record(last, now);
        self.released = true;
    }
}
