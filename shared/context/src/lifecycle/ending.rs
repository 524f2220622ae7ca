//! How a claim ends: the run suspends, its claim is released for another executor, or the run ends.

use bytes::Bytes;
use stepwell_model::{Code, Ending, Failure, HistoryEventKind, Timestamp, Value, Wait, WaitingOn};

use crate::guest::owner::in_workflow;
use crate::{Handle, Owner, RunContext};

impl RunContext {
    /// Suspends the run, so that it frees its executor. No attempt may be running.
    pub(crate) fn suspend(&mut self, now: Timestamp) {
        if self.steps.is_empty() && self.next_undo(now) {
            return;
        }
        let step_wait = self.waits.first_untimed().or_else(|| self.timers.first_wait());
        let step_wait = step_wait.map(|(on, call)| (on, self.steps[call].id.name.clone()));
        let last = match step_wait.or_else(|| Some((WaitingOn::Signal, self.handlers.first_update()?.clone()))) {
            _ if self.steps.has_startable() || self.commands.expects_answers() => HistoryEventKind::ClaimReleased,
            Some((on, step)) => {
                let signals = self.inbox.wants_signals() || self.handlers.takes_updates();
                HistoryEventKind::Suspended(Wait {
                    on,
                    step,
                    until: self.timers.next(),
                    seen: self.inbox.seen(),
                    signals,
                    cached_by: None,
                    only_updates: signals && !self.inbox.wants_signals(),
                })
            }
            None => {
                let message = "the workflow awaits a promise that nothing can settle: no step is running or waiting";
                return self.fail(Failure::new(Code::NeverSettles, "NeverSettlesError", message), now);
            }
        };
        self.record(last, now);
        self.phase.park();
    }

    /// Continues a parked run under the very next claim.
    pub(crate) fn resume(&mut self) {
        self.phase.resume();
        self.steps.start_claim();
    }

    pub(crate) fn complete(&mut self, output: Option<Bytes>, now: Timestamp) {
        match self.run.check_size(|| "the workflow's output".to_owned(), output) {
            Ok(output) => self.end(Ending::Completed(output), now),
            Err(failure) => self.fail(*failure, now),
        }
    }

    pub(crate) fn continue_as_new(&mut self, owner: Owner, input: Option<Bytes>, now: Timestamp) -> Result<(), String> {
        in_workflow(owner, || "run.continueAsNew".to_owned())?;
        let input =
            self.run.check_size(|| "the next run's input".to_owned(), input).map_err(|failure| failure.message)?;
        self.end(Ending::ContinuedAsNew(input.unwrap_or_else(Value::null)), now);
        Ok(())
    }

    pub(crate) fn fail(&mut self, failure: Failure, now: Timestamp) {
        let ending = if failure.code == Code::Cancelled { Ending::Cancelled } else { Ending::Failed };
        self.end(ending(Box::new(failure)), now);
    }

    pub(crate) fn end(&mut self, ending: Ending, now: Timestamp) {
        if self.phase.is_released() || self.undos.is_unwinding() {
            return;
        }
        if ending.error().is_some() && self.undos.are_expected() && !self.handlers.is_inspected() {
            return self.unwind(ending, now);
        }
        self.record_attempt_starts();
        while let Some((handle, _)) = self.attempts.oldest() {
            self.abandon_attempt(handle, now);
        }
        self.release(HistoryEventKind::Ended(ending), now);
    }

    pub(crate) fn crash(&mut self, failure: Failure, now: Timestamp) {
        self.handlers.answer_inspection(Err(Box::new(failure.clone())));
        // A crash with no undo running would happen again under the next claim, so the run ends now.
        if self.attempts.is_empty()
            && let Some(mut ending) = self.undos.ending().cloned()
        {
            if let Ending::Failed(error) | Ending::TimedOut(error) | Ending::Cancelled(error) = &mut ending {
                error.message += &format!(" (and not all undos could be run: {})", failure.message);
            }
            return self.release(HistoryEventKind::Ended(ending), now);
        }
        self.fail(failure.clone(), now);
        while let Some((handle, call)) = self.attempts.oldest() {
            let is_undo = self.steps[call].id.undo;
            self.abandon_attempt(handle, now);
            if is_undo && self.steps.contains(call) {
                self.finish(call, Err(Box::new(failure.clone())), now);
            }
        }
        self.release(HistoryEventKind::ClaimReleased, now);
    }

    /// Stops an attempt because its run is ending. A step that may have had a side effect is recorded as failed.
    pub(crate) fn abandon_attempt(&mut self, handle: Handle, now: Timestamp) {
        let Some(running) = self.close_attempt(handle, now) else { return };
        if let Some(failure) = self.failure_when_abandoned(running.call, "the run ended") {
            self.finish(running.call, Err(Box::new(failure)), now);
        }
    }

    /// Records the last event of a claim that cannot be resumed.
    pub(crate) fn release(&mut self, last: HistoryEventKind, now: Timestamp) {
        self.record(last, now);
        self.phase.close();
    }
}
