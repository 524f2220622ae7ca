//! Ends a run, and handles the consequences for its children, its parents and its chain.

use stepwell_model::{
    Answer, Awaited, CancelState, Code, Ending, Failure, HistoryEventKind, InboxMessage, Pending, RunId,
};

use crate::Decider;
use crate::runs::chain::Successor;
use crate::runs::children::{outcome, own_children, successor_takes_over};

/// A pending request to stop a run. A work list of these replaces recursion, because awaited runs can be nested without
/// limit.
pub(crate) enum Stop {
    End { ending: Ending, successor: Option<Box<Successor>> },
    Cancel(Box<Failure>),
}

pub(crate) fn cancelled(message: String) -> Box<Failure> {
    Box::new(Failure::new(Code::Cancelled, "CancelledError", message))
}

pub(crate) fn abandoned_by(parent: RunId) -> Box<Failure> {
    cancelled(format!("its parent, run {parent}, has stopped waiting for it"))
}

impl Decider<'_> {
    pub(crate) fn end(&mut self, id: RunId, ending: Ending) {
        self.stop(vec![(id, Stop::End { ending, successor: None })]);
    }

    pub(crate) fn end_after_undos(&mut self, id: RunId, ending: Ending) {
        if self.run(id).state().undoable {
            self.interrupt(id, InboxMessage::Stop(ending))
        } else {
            self.end(id, ending)
        }
    }

    /// Cancels the children that `parent` started and awaits. For any other run that it awaits, only the wait fails,
    /// and that run continues.
    pub(crate) fn cancel_children(&mut self, parent: RunId) {
        let why = abandoned_by(parent);
        let is_shared = |pending: &&Pending| matches!(pending.what, Awaited::Child { own: false, .. });
        let shared: Vec<Pending> = self.run(parent).state().pending.iter().filter(is_shared).cloned().collect();
        for pending in shared {
            self.answer(parent, pending.step, Answer::Outcome(Err(why.clone())));
        }
        let children = own_children(self.run(parent)).into_iter();
        self.stop(children.map(|child| (child, Stop::Cancel(why.clone()))).collect());
    }

    pub(crate) fn stop(&mut self, mut work_list: Vec<(RunId, Stop)>) {
        while let Some((id, stop)) = work_list.pop() {
            let Some(run) = self.state.open_run(id) else { continue };
            let inherits_results =
                run.parameters().inherits.as_ref().is_some_and(|inherits| inherits.scope.has_results());
            match stop {
                Stop::End { ending, successor } => self.finish_run(id, ending, successor, &mut work_list),
                // No code has run, so there is nothing to clean up.
                Stop::Cancel(why) if run.claims == 0 && !inherits_results => {
                    work_list.push((id, Stop::End { ending: Ending::Cancelled(why), successor: None }));
                }
                Stop::Cancel(why) => self.interrupt(id, InboxMessage::Cancel(why)),
            }
        }
    }

    /// Delivers a message that stops the run. A paused run is resumed, or the message would have no effect until
    /// someone resumed it.
    fn interrupt(&mut self, id: RunId, message: InboxMessage) {
        let state = self.run(id).state();
        let paused = state.paused;
        let is_repeat = state.cancel == CancelState::Requested && matches!(message, InboxMessage::Cancel(_));
        if paused {
            self.append_history(id, [HistoryEventKind::Resumed]);
        }
        if !is_repeat {
            self.deliver(id, message);
        }
    }

    fn finish_run(
        &mut self,
        id: RunId,
        ending: Ending,
        chosen_successor: Option<Box<Successor>>,
        work_list: &mut Vec<(RunId, Stop)>,
    ) {
        self.note_effects_of_open_children(id);
        let run = self.run(id);
        let ending = self.explain_withheld_retry(run, ending);
        let paused = run.state().paused && chosen_successor.is_none();
        let cancel = run.state().cancel;
        let mut successor = chosen_successor.or_else(|| self.next_in_chain(run, &ending));
        let awaiters = Vec::from_iter(self.awaiters(run));
        for child in own_children(run) {
            let why = format!("its parent, run {id}, ended as {}", stepwell_model::label(ending.status()));
            match ending {
                Ending::Terminated(_) => {
                    let failure = Failure::new(Code::Terminated, "Terminated", why);
                    work_list
                        .push((child, Stop::End { ending: Ending::Terminated(Box::new(failure)), successor: None }));
                }
                // A second cancellation would cut the child's cleanup short.
                _ if self.state.run(child).is_some_and(|child| child.state().cancel != CancelState::NotRequested) => {}
                _ => work_list.push((child, Stop::Cancel(cancelled(why)))),
            }
        }

        let next = successor.as_ref().map(|successor| successor.id);
        let successor_to_await = if successor_takes_over(&ending) { next } else { None };
        let outcome = (!awaiters.is_empty()).then(|| outcome(id, &ending));
        let continued = matches!(ending, Ending::ContinuedAsNew(_));
        let retried =
            successor.as_ref().is_some_and(|successor| successor.parameters.retries > run.parameters().retries);
        self.hand_signals_over(id, successor.as_mut().map(|successor| &mut successor.parameters));
        self.append_history(
            id,
            next.map(HistoryEventKind::SuccessorStarted).into_iter().chain([HistoryEventKind::Ended(ending)]),
        );
        if let Some(successor) = successor {
            let Successor { id: next, acceptance, parameters, memo } = *successor;
            self.accept(next, acceptance, parameters, memo);
            if paused {
                self.append_history(next, [HistoryEventKind::Paused]);
            }
            if continued {
                self.pass_on_need_of_release(id, next);
            }
            if continued && cancel == CancelState::Requested {
                work_list
                    .push((next, Stop::Cancel(cancelled(format!("run {id} was cancelled as it continued as new")))));
            }
        }
        if !continued && !retried {
            self.react_to_end(id);
        }
        for (awaiter, own) in awaiters {
            let mut report = self.run(id).effects_report();
            if successor_to_await.is_some() && !continued {
                // The retry or the reset inherits the unknown effects, and reports any that it does not resolve.
                report.unknown.clear();
            }
            self.report_effects(&awaiter, id, own, report);
            match successor_to_await {
                Some(successor_to_await) => self.await_run(awaiter, successor_to_await, own),
                None => {
                    self.answer(awaiter.run, awaiter.step, Answer::Outcome(outcome.clone().expect("it is awaited")))
                }
            }
        }
    }
}
