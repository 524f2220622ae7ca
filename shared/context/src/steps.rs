//! The call of a step, and its result.

use bytes::Bytes;
use stepwell_model::{
    Code, FactKind, Failure, Finish, Name, Outcome, Response, StateWrite, StepFact, StepId, StepKind, Timestamp, Value,
    check_step_name, label,
};

use crate::asks::Asking;
use crate::queue::Item;
use crate::replay::{Progress, Recorded};
use crate::timers::Timer;
use crate::{Call, Owner, RunContext, StepOptions, in_workflow};

pub(crate) struct Step {
    pub id: StepId,
    pub kind: StepKind,
    pub options: StepOptions,
    /// Of the wait, or of the latest try.
    pub started_at: Timestamp,
    pub progress: Progress,
    /// Its end or its next try.
    pub timer: Option<(Timestamp, Timer)>,
    pub asking: Option<Box<Asking>>,
    /// With the bytes that it holds.
    pub task: Option<Box<(stepwell_model::task::TaskOrder, usize)>>,
    /// It gets no further try, and the code is not given its result.
    pub stopped: bool,
    /// It gets no further try.
    pub withdrawn: bool,
    /// Of the try that has returned.
    pub writes: Vec<StateWrite>,
    pub busy_micros: u64,
}

impl Step {
    pub fn new(id: StepId, kind: StepKind, started_at: Timestamp) -> Self {
        let (options, progress, timer, asking, task, stopped, withdrawn, writes, busy_micros) = Default::default();
        Self { id, kind, options, started_at, progress, timer, asking, task, stopped, withdrawn, writes, busy_micros }
    }
}

/// A call that the record has not settled, with what the record has of it.
pub(crate) type Unsettled = Option<(StepId, Option<Recorded>)>;

impl RunContext {
    /// An error is for the code to see: it called the step wrongly.
    pub fn call_run(&mut self, owner: Owner, name: &str, options: StepOptions, now: Timestamp) -> Result<Call, String> {
        let (call, unsettled) = self.call(owner, name, StepKind::Run, options, now)?;
        if let Some((id, recorded)) = unsettled {
            self.begin_code(call, Step { options, ..Step::new(id, StepKind::Run, now) }, recorded, now);
        }
        Ok(call)
    }

    pub(crate) fn begin_code(&mut self, call: Call, mut step: Step, recorded: Option<Recorded>, now: Timestamp) {
        if let Some(Recorded::Unfinished(progress)) = recorded {
            (step.started_at, step.progress) = (progress.interrupted.unwrap_or(now), *progress);
        }
        let (retry_at, is_undo, refusal) = (step.progress.retry_at, step.id.undo, self.refuse_to_begin(&step));
        self.steps.insert(call, step);
        if let Some(failure) = refusal {
            return self.finish(call, Err(Box::new(failure)), now);
        }
        match retry_at {
            _ if !is_undo && self.undos.unwinding.is_some() => self.drop_step(call, now),
            _ if !is_undo && self.cancel_of(call, usize::MAX).is_some() => self.cancel_step(call, now),
            Some(due) => self.set_timer(call, due, Timer::Retry(call)),
            None => self.make_startable(call, now),
        }
    }

    pub(crate) fn call(
        &mut self,
        owner: Owner,
        name: &str,
        kind: StepKind,
        options: StepOptions,
        now: Timestamp,
    ) -> Result<(Call, Unsettled), String> {
        check_step_name(name)?;
        in_workflow(owner, || format!("step {name:?}")).inspect_err(|_| self.forbid_retry(owner))?;
        let name = Name::from(name);
        let occurrence = self.occurrences.entry(name.clone()).or_default();
        *occurrence += 1;
        let (id, call) = (StepId { name, occurrence: *occurrence, undo: false }, self.new_call());
        self.path.iter_mut().for_each(|path| path.push(id.clone()));
        // A pinned step does nothing, so there is nothing to undo.
        let pinned = self.pins.get(id.name.as_str()).cloned();
        let options = StepOptions { undo: options.undo && pinned.is_none(), ..options };
        if options.undo {
            self.expect_undo(call, now);
        }
        match self.recorded.remove(&id) {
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
            Some(Recorded::Finished { place, at, attempts, outcome, .. }) => {
                self.undos.finished(call, &id, options, &outcome, Some(place), &self.effects);
                let outcome = self.cancel_of(call, place).map_or(outcome, Err);
                self.queue.replay(place, Item::Result { call, kind, attempts, outcome }, at);
                Ok((call, None))
            }
            None if pinned.is_some() => {
                self.finish_at_once(call, Step::new(id, kind, now), Ok(pinned.map(Value::Inline)), now);
                Ok((call, None))
            }
            recorded => Ok((call, Some((id, recorded)))),
        }
    }

    /// `response` is the JSON of a [`Response`]. An error is for the code to see.
    pub fn call_respond(&mut self, owner: Owner, name: &str, response: Bytes, now: Timestamp) -> Result<Call, String> {
        Response::parse(&response).map_err(|why| format!("step {name:?}: {why}"))?;
        let (call, unsettled) = self.call(owner, name, StepKind::Respond, StepOptions::default(), now)?;
        if let Some((id, _)) = unsettled {
            let outcome = self.sized(|| format!("the response of step {name:?}"), Some(response));
            self.finish_at_once(call, Step::new(id, StepKind::Respond, now), outcome, now);
        }
        Ok(call)
    }

    pub(crate) fn finish_at_once(&mut self, call: Call, mut step: Step, outcome: Outcome, now: Timestamp) {
        if self.undos.unwinding.is_none() {
            (step.progress.attempt, step.stopped) = (1, true);
            self.steps.insert(call, step);
            self.finish(call, outcome, now);
        }
    }

    pub(crate) fn new_call(&mut self) -> Call {
        self.next_call += 1;
        self.next_call - 1
    }

    pub(crate) fn set_timer(&mut self, call: Call, due: Timestamp, timer: Timer) {
        self.steps.get_mut(&call).expect("only an unfinished step waits").timer = Some((due, timer));
        self.timers.add(due, timer);
    }

    pub(crate) fn retry(&mut self, call: Call, now: Timestamp) {
        if self.steps[&call].asking.is_some() { self.ask(call, now) } else { self.make_startable(call, now) }
    }

    /// Results are queued in the order in which they are recorded, so a replay delivers them in the same order.
    pub(crate) fn finish(&mut self, call: Call, outcome: Outcome, now: Timestamp) {
        let Step { id, kind, options, started_at, progress, stopped, writes, busy_micros, .. } =
            self.remove_step(call, now);
        self.undos.finished(call, &id, options, &outcome, None, &self.effects);
        let attempt =
            if matches!(kind, StepKind::Run | StepKind::Undo | StepKind::Task) { progress.attempt } else { 1 };
        if self.undos.unwinding.is_none() {
            let given = self.cancel_of(call, usize::MAX).filter(|_| stopped).map_or_else(|| outcome.clone(), Err);
            self.queue.push(Item::Result { call, kind, attempts: attempt, outcome: given }, now);
        }
        let writes = if outcome.is_ok() { writes } else { Vec::new() };
        let finish = Finish { kind, attempt, started_at, outcome, busy_micros, writes };
        self.record(FactKind::Step(id, StepFact::Finished(finish)), now);
        self.finished_a_step = true;
    }

    /// It must have no running try.
    pub(crate) fn remove_step(&mut self, call: Call, now: Timestamp) -> Step {
        let step = self.steps.remove(&call).expect("a step finishes once");
        step.timer.inspect(|(due, timer)| self.timers.remove(*due, *timer));
        self.asks.waits.remove(&(stepwell_model::WaitingOn::Release, call));
        if step.task.is_some() {
            self.stop_task(call, &step);
        }
        if step.options.rate_limit.is_some() {
            self.asks.turns_asked.remove(&step.id);
        } else if step.asking.is_some() {
            self.stop_asking(call, &step, now);
        }
        step
    }

    /// In the order of their calls, and each with the try that is running, if one is. None of them is startable any more.
    pub(crate) fn halt_steps(&mut self) -> Vec<(Call, Option<crate::Handle>)> {
        self.startable.clear();
        self.asks.drop_queues();
        self.drop_held_back_tasks();
        let mut steps: std::collections::BTreeMap<_, _> = self.steps.keys().map(|call| (*call, None)).collect();
        steps.extend(self.tries.iter().map(|(handle, running)| (running.call, Some(*handle))));
        steps.into_iter().collect()
    }
}
