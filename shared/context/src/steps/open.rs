//! The steps that have been called and have not finished, from their call to their result.

use std::collections::{BTreeMap, VecDeque};
use std::ops::{Index, IndexMut};

use bytes::Bytes;
use stepwell_ambient::HashMap;
use stepwell_model::{
    Code, Failure, HistoryEventKind, Outcome, Response, StateWrite, StepEvent, StepId, StepKind, StepResult, Timestamp,
    Value, WaitingOn, check_step_name, label,
};

use crate::guest::owner::in_workflow;
use crate::history::deliveries::Delivery;
use crate::steps::commands::PendingCommand;
use crate::steps::progress::{Progress, Recorded};
use crate::steps::tasks::Task;
use crate::steps::timers::Timer;
use crate::{Call, Handle, Owner, RunContext, StepOptions};

#[derive(Default)]
pub(crate) struct OpenSteps {
    by_call: HashMap<Call, Step>,
    /// The steps that are due for an attempt.
    startable: VecDeque<Call>,
    has_finished_step: bool,
}

impl OpenSteps {
    pub fn count(&self) -> usize {
        self.by_call.len()
    }

    pub fn is_empty(&self) -> bool {
        self.by_call.is_empty()
    }

    pub fn contains(&self, call: Call) -> bool {
        self.by_call.contains_key(&call)
    }

    pub fn get(&self, call: Call) -> Option<&Step> {
        self.by_call.get(&call)
    }

    pub fn get_mut(&mut self, call: Call) -> Option<&mut Step> {
        self.by_call.get_mut(&call)
    }

    pub fn insert(&mut self, call: Call, step: Step) {
        self.by_call.insert(call, step);
    }

    /// Denies the step any further attempt, if it is still open.
    pub fn stop(&mut self, call: Call) {
        if let Some(step) = self.get_mut(call) {
            step.stopped = true;
        }
    }

    pub fn push_startable(&mut self, call: Call) {
        self.startable.push_back(call);
    }

    pub fn pop_startable(&mut self) -> Option<Call> {
        self.startable.pop_front()
    }

    pub fn remove_startable(&mut self, call: Call) {
        self.startable.retain(|other| *other != call);
    }

    pub fn startable_count(&self) -> usize {
        self.startable.len()
    }

    pub fn has_startable(&self) -> bool {
        !self.startable.is_empty()
    }

    /// Returns whether a step has finished under the current claim.
    pub fn has_finished_step(&self) -> bool {
        self.has_finished_step
    }

    pub fn start_claim(&mut self) {
        self.has_finished_step = false;
    }
}

impl Index<Call> for OpenSteps {
    type Output = Step;

    fn index(&self, call: Call) -> &Step {
        self.get(call).expect("the step is open")
    }
}

impl IndexMut<Call> for OpenSteps {
    fn index_mut(&mut self, call: Call) -> &mut Step {
        self.get_mut(call).expect("the step is open")
    }
}

/// A step that the code has called and that has not finished.
pub(crate) struct Step {
    pub id: StepId,
    pub kind: StepKind,
    pub options: StepOptions,
    /// The start of the wait, or of the latest attempt.
    pub started_at: Timestamp,
    pub progress: Progress,
    /// The timer for the end of the step's wait, or for its next attempt.
    pub timer: Option<(Timestamp, Timer)>,
    pub command: Option<Box<PendingCommand>>,
    pub task: Option<Box<Task>>,
    /// The step gets no further attempt, and the code does not receive its result.
    pub stopped: bool,
    /// The step gets no further attempt, but the code still receives its result.
    pub withdrawn: bool,
    /// The writes to `state` of the attempt that has returned.
    pub writes: Vec<StateWrite>,
    pub busy_micros: u64,
}

impl Step {
    pub fn new(id: StepId, kind: StepKind, started_at: Timestamp) -> Self {
        Self {
            id,
            kind,
            options: StepOptions::default(),
            started_at,
            progress: Progress::default(),
            timer: None,
            command: None,
            task: None,
            stopped: false,
            withdrawn: false,
            writes: Vec::new(),
            busy_micros: 0,
        }
    }

    /// Returns whether the scheduler has the step's command and will answer it.
    pub fn awaits_scheduler(&self) -> bool {
        self.command.as_ref().is_some_and(|command| command.is_in_flight())
    }
}

/// The id of a step that has no result yet, with what the history says about it. This is `None` if the call needs
/// nothing more.
pub(crate) type Unsettled = Option<(StepId, Option<Recorded>)>;

impl RunContext {
    pub(crate) fn call_run(
        &mut self,
        owner: Owner,
        name: &str,
        options: StepOptions,
        now: Timestamp,
    ) -> Result<Call, String> {
        let (call, unsettled) = self.call(owner, name, StepKind::Run, options, now)?;
        if let Some((id, recorded)) = unsettled {
            self.open_attempted_step(call, Step { options, ..Step::new(id, StepKind::Run, now) }, recorded, now);
        }
        Ok(call)
    }

    pub(crate) fn open_attempted_step(
        &mut self,
        call: Call,
        mut step: Step,
        recorded: Option<Recorded>,
        now: Timestamp,
    ) {
        if let Some(Recorded::Unfinished(progress)) = recorded {
            step.started_at = progress.interrupted.unwrap_or(now);
            step.progress = *progress;
        }
        let retry_at = step.progress.retry_at;
        let is_undo = step.id.undo;
        let refusal = self.refusal_to_start(&step);
        self.steps.insert(call, step);
        if let Some(failure) = refusal {
            return self.finish(call, Err(Box::new(failure)), now);
        }
        match retry_at {
            _ if !is_undo && self.undos.is_unwinding() => self.drop_step(call, now),
            _ if !is_undo && self.cancels.covers(call) => self.cancel_step(call, now),
            Some(due) => self.set_timer(call, due, Timer::Retry(call)),
            None => self.make_startable(call, now),
        }
    }

    /// Numbers a step call and matches it with the history. If the step has a recorded or pinned result, this queues
    /// that result for the code.
    pub(crate) fn call(
        &mut self,
        owner: Owner,
        name: &str,
        kind: StepKind,
        options: StepOptions,
        now: Timestamp,
    ) -> Result<(Call, Unsettled), String> {
        check_step_name(name)?;
        if let Err(error) = in_workflow(owner, || format!("step {name:?}")) {
            self.attempts.forbid_retry(owner);
            return Err(error);
        }
        let (call, id) = self.calls.add(name);
        // A pinned step does nothing, so there is nothing to undo.
        let pinned = self.calls.pinned_result(&id.name);
        let options = StepOptions { undo: options.undo && pinned.is_none(), ..options };
        if options.undo {
            self.expect_undo(call, now);
        }
        match self.calls.take_recorded(&id) {
            Some(recorded) if !recorded.is_of(kind) => {
                let message = format!(
                    "step {:?} was a step.{} before and is a step.{} now; code outside steps must take the same path \
                     each time",
                    id.name,
                    label(recorded.kind()),
                    label(kind),
                );
                self.fail(Failure::new(Code::Nondeterminism, "NondeterminismError", message), now);
                Ok((call, None))
            }
            Some(Recorded::Finished { index, at, attempts, outcome, .. }) => {
                self.undos.finished(call, &id, options, &outcome, Some(index), &self.effects);
                let outcome = self.cancels.error_for_recorded(call, index).map_or(outcome, Err);
                self.deliveries.replay(index, Delivery::Result { call, kind, attempts, outcome }, at);
                Ok((call, None))
            }
            None if pinned.is_some() => {
                self.finish_at_once(call, Step::new(id, kind, now), Ok(pinned.map(Value::Inline)), now);
                Ok((call, None))
            }
            recorded => Ok((call, Some((id, recorded)))),
        }
    }

    pub(crate) fn call_respond(
        &mut self,
        owner: Owner,
        name: &str,
        response: Bytes,
        now: Timestamp,
    ) -> Result<Call, String> {
        Response::parse(&response).map_err(|why| format!("step {name:?}: {why}"))?;
        let (call, unsettled) = self.call(owner, name, StepKind::Respond, StepOptions::default(), now)?;
        if let Some((id, _)) = unsettled {
            let outcome = self.run.check_size(|| format!("the response of step {name:?}"), Some(response));
            self.finish_at_once(call, Step::new(id, StepKind::Respond, now), outcome, now);
        }
        Ok(call)
    }

    pub(crate) fn finish_at_once(&mut self, call: Call, mut step: Step, outcome: Outcome, now: Timestamp) {
        if !self.undos.is_unwinding() {
            step.progress.attempt = 1;
            step.stopped = true;
            self.steps.insert(call, step);
            self.finish(call, outcome, now);
        }
    }

    pub(crate) fn set_timer(&mut self, call: Call, due: Timestamp, timer: Timer) {
        self.steps[call].timer = Some((due, timer));
        self.timers.add(due, timer);
    }

    pub(crate) fn retry(&mut self, call: Call, now: Timestamp) {
        if self.steps[call].command.is_some() { self.send_command(call, now) } else { self.make_startable(call, now) }
    }

    /// Ends a step and records its result. Results are queued in the order in which they are recorded, so a replay
    /// delivers them in the same order.
    pub(crate) fn finish(&mut self, call: Call, outcome: Outcome, now: Timestamp) {
        let Step { id, kind, options, started_at, progress, stopped, writes, busy_micros, .. } =
            self.remove_step(call, now);
        self.undos.finished(call, &id, options, &outcome, None, &self.effects);
        let attempt =
            if matches!(kind, StepKind::Run | StepKind::Undo | StepKind::Task) { progress.attempt } else { 1 };
        if !self.undos.is_unwinding() {
            let cancel_error = if stopped { self.cancels.error_for(call) } else { None };
            let delivered = cancel_error.map_or_else(|| outcome.clone(), Err);
            self.deliveries.push(Delivery::Result { call, kind, attempts: attempt, outcome: delivered }, now);
        }
        let writes = if outcome.is_ok() { writes } else { Vec::new() };
        let result = StepResult { kind, attempt, started_at, outcome, busy_micros, writes };
        self.record(HistoryEventKind::Step { step: id, event: StepEvent::Finished(result) }, now);
        self.steps.has_finished_step = true;
    }

    /// Removes an open step, which must have no running attempt.
    pub(crate) fn remove_step(&mut self, call: Call, now: Timestamp) -> Step {
        let step = self.steps.by_call.remove(&call).expect("a step finishes once");
        if let Some((due, timer)) = step.timer {
            self.timers.remove(due, timer);
        }
        self.waits.remove(WaitingOn::Release, call);
        if step.task.is_some() {
            self.stop_task(call, &step);
        }
        if step.options.rate_limit.is_some() {
            self.commands.stop_awaiting_slot(&step.id);
        } else if step.command.is_some() {
            self.close_command(call, &step, now);
        }
        step
    }

    /// Keeps all open steps from starting, and returns them in the order of their calls, each with its running attempt.
    pub(crate) fn halt_steps(&mut self) -> Vec<(Call, Option<Handle>)> {
        self.steps.startable.clear();
        self.commands.clear_queues();
        self.waits.clear_queued_tasks();
        let mut steps: BTreeMap<_, _> = self.steps.by_call.keys().map(|call| (*call, None)).collect();
        steps.extend(self.attempts.calls().map(|(handle, call)| (call, Some(handle))));
        steps.into_iter().collect()
    }
}
