//! The tries of a step that a worker carries out. They begin, fail and are retried by the rules of a step that is code.

use std::collections::VecDeque;

use bytes::Bytes;
use stepwell_ambient::HashMap;
use stepwell_model::task::TaskOrder;
use stepwell_model::time::format_duration;
use stepwell_model::{Answer, Ask, Code, FactKind, Failure, Retry, StepFact, StepId, StepKind, Timestamp, WaitingOn};

use crate::asks::OPEN_MAX;
use crate::repeats::outcome_unknown;
use crate::replay::Recorded;
use crate::steps::Step;
use crate::{Call, Owner, RunContext, StepOptions, Thrown};

/// A task may be what stops its workers.
const STOPS_IN_A_ROW_MAX: u32 = 3;

#[derive(Default)]
pub(crate) struct Tasks {
    out: usize,
    /// They begin as others end.
    held_back: VecDeque<Call>,
    pub progress: HashMap<StepId, Bytes>,
}

impl RunContext {
    /// An error is for the code to see: it called the step wrongly.
    pub fn call_task(
        &mut self,
        owner: Owner,
        name: &str,
        order: TaskOrder,
        options: StepOptions,
        now: Timestamp,
    ) -> Result<Call, String> {
        if self.read_only {
            return Err("the workflow is declared readOnly, so it cannot have tasks".to_owned());
        }
        let bytes = self.weigh([order.input.inline_bytes()].into_iter())?;
        let (call, Some((id, mut recorded))) = self.call(owner, name, StepKind::Task, options, now)? else {
            return Ok(self.next_call - 1);
        };
        self.asks.by_step.insert(id.clone(), call);
        self.hold(bytes, now);
        let mut step = Step { options, task: Some(Box::new((order, bytes))), ..Step::new(id, StepKind::Task, now) };
        match recorded.take_if(|it| matches!(it, Recorded::Unfinished(progress) if progress.out_since.is_some())) {
            Some(Recorded::Unfinished(progress)) => {
                (step.started_at, step.progress) = (progress.out_since.unwrap_or(now), *progress);
                step.stopped = self.undos.unwinding.is_some() || self.cancel_of(call, usize::MAX).is_some();
                self.steps.insert(call, step);
                self.set_out(call, Some(self.steps[&call].started_at));
                if self.undos.unwinding.is_some() && !options.undo {
                    self.drop_step(call, now);
                }
            }
            _ => self.begin_code(call, step, recorded, now),
        }
        Ok(call)
    }

    fn set_out(&mut self, call: Call, since: Option<Timestamp>) {
        self.steps.get_mut(&call).expect("it is unfinished").progress.out_since = since;
        match since {
            Some(_) => self.tasks.out += usize::from(self.asks.waits.insert((WaitingOn::Task, call))),
            None => self.free_place(call),
        }
    }

    fn free_place(&mut self, call: Call) {
        self.tasks.out -= usize::from(self.asks.waits.remove(&(WaitingOn::Task, call)));
        while let Some(next) = self.tasks.held_back.pop_front_if(|_| self.tasks.out < OPEN_MAX) {
            if self.steps.get(&next).is_some_and(|step| !step.stopped) {
                return self.startable.push_back(next);
            }
        }
    }

    /// If there is none, it waits for some.
    pub(crate) fn has_room_for_task(&mut self, call: Call) -> bool {
        let has_room = self.tasks.out < OPEN_MAX;
        self.tasks.held_back.extend((!has_room).then_some(call));
        has_room
    }

    pub(crate) fn order_task(&mut self, call: Call, now: Timestamp) {
        let (idempotency_key, step) = (self.step_key(call).unwrap_or_default(), &self.steps[&call]);
        let (attempt, timeout) = (step.progress.attempt, step.options.timeout());
        let progress = self.tasks.progress.get(&step.id).cloned();
        let order = TaskOrder {
            attempt,
            timeout,
            idempotency_key,
            progress,
            idempotent: step.options.idempotent,
            ..step.task.as_ref().expect("it is a task").0.clone()
        };
        let asked = StepFact::Asked { ask: Box::new(Ask::Task(Box::new(order))), evidence: None };
        self.record(FactKind::Step(step.id.clone(), asked), now);
        self.set_out(call, Some(now));
    }

    pub(crate) fn task_answered(&mut self, call: Call, answer: Answer, now: Timestamp) {
        self.set_out(call, None);
        let Step { id, options, progress, stopped, withdrawn, .. } = &self.steps[&call];
        let (worker, timed_out) = match answer {
            Answer::Outcome(outcome) => return self.finish(call, outcome, now),
            Answer::Threw(failure, retry) => return self.try_failed(call, Thrown { failure: *failure, retry }, now),
            Answer::Lost { worker, timed_out } => (worker, timed_out),
            other => unreachable!("no task is answered with {other:?}"),
        };
        let why = match timed_out {
            true => {
                format!("its worker {worker} took longer than the timeout of {}", format_duration(options.timeout()))
            }
            false => format!("its worker {worker} went silent"),
        };
        let message = format!("step {:?}: {why}", id.name);
        let is_last = *stopped || *withdrawn;
        if !options.idempotent {
            let failure = outcome_unknown(id, Some(StepKind::Task), &format!("{why}, and may have changed something"));
            self.finish(call, Err(Box::new(failure)), now);
        } else if timed_out {
            let failure = Failure::new(Code::StepTimeout, "TimeoutError", message);
            self.try_failed(call, Thrown { failure, retry: Retry::AsUsual }, now);
        } else if is_last || progress.stops_in_a_row + 1 >= STOPS_IN_A_ROW_MAX {
            self.finish(call, Err(Box::new(Failure::new(Code::WorkerStopped, "WorkerStopped", message))), now);
        } else {
            self.try_again(call, Failure::new(Code::WorkerStopped, "WorkerStopped", message), now, now);
        }
    }

    /// The step is over.
    pub(crate) fn stop_task(&mut self, call: Call, Step { id, task, .. }: &Step) {
        self.asks.by_step.remove(id);
        self.asks.bytes -= task.as_ref().map_or(0, |task| task.1);
        self.tasks.progress.remove(id);
        self.free_place(call);
    }

    pub(crate) fn drop_held_back_tasks(&mut self) {
        self.tasks.held_back.clear();
    }
}
