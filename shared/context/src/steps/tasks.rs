//! The attempts of a step that a worker executes. They start, fail and are retried by the same rules as a code step.

use stepwell_model::time::format_duration;
use stepwell_model::{
    Answer, Code, Failure, HistoryEventKind, Retry, StepCommand, StepEvent, StepKind, TaskSpec, Timestamp, WaitingOn,
};

use crate::io::repeats::outcome_unknown;
use crate::steps::open::Step;
use crate::steps::progress::Recorded;
use crate::{Call, Owner, RunContext, StepOptions, Thrown};

/// A task fails after this many of its workers have stopped in a row, because the task itself may be what stops them.
const STOPS_IN_A_ROW_MAX: u32 = 3;

pub(crate) struct Task {
    spec: TaskSpec,
    /// The memory that is reserved for the task.
    bytes: usize,
}

impl RunContext {
    pub(crate) fn call_task(
        &mut self,
        owner: Owner,
        name: &str,
        spec: TaskSpec,
        options: StepOptions,
        now: Timestamp,
    ) -> Result<Call, String> {
        if self.run.is_read_only() {
            return Err("the workflow is declared readOnly, so it cannot have tasks".to_owned());
        }
        let bytes = self.run.memory_for_step([spec.input.inline_bytes()].into_iter())?;
        let (call, Some((id, mut recorded))) = self.call(owner, name, StepKind::Task, options, now)? else {
            return Ok(self.calls.count() - 1);
        };
        self.commands.register(id.clone(), call);
        self.reserve_memory(bytes, now);
        let mut step =
            Step { options, task: Some(Box::new(Task { spec, bytes })), ..Step::new(id, StepKind::Task, now) };
        match recorded
            .take_if(|recorded| matches!(recorded, Recorded::Unfinished(progress) if progress.task_sent_at.is_some()))
        {
            Some(Recorded::Unfinished(progress)) => {
                step.started_at = progress.task_sent_at.unwrap_or(now);
                step.progress = *progress;
                step.stopped = self.undos.is_unwinding() || self.cancels.covers(call);
                self.steps.insert(call, step);
                self.waits.add(WaitingOn::Task, call);
                if self.undos.is_unwinding() && !options.undo {
                    self.drop_step(call, now);
                }
            }
            _ => self.open_attempted_step(call, step, recorded, now),
        }
        Ok(call)
    }

    /// Notes that the scheduler no longer has this task, which may let a queued task start.
    fn stop_waiting_for_task(&mut self, call: Call) {
        self.waits.remove(WaitingOn::Task, call);
        while let Some(next) = self.waits.pop_queued_task() {
            if self.steps.get(next).is_some_and(|step| !step.stopped) {
                return self.steps.push_startable(next);
            }
        }
    }

    pub(crate) fn send_task(&mut self, call: Call, now: Timestamp) {
        let idempotency_key = self.step_key(call).unwrap_or_default();
        let step = &self.steps[call];
        let attempt = step.progress.attempt;
        let timeout = step.options.timeout();
        let progress = self.commands.task_progress(&step.id);
        let spec = TaskSpec {
            attempt,
            timeout,
            idempotency_key,
            progress,
            idempotent: step.options.idempotent,
            ..step.task.as_ref().expect("it is a task").spec.clone()
        };
        let issued =
            StepEvent::CommandIssued { command: Box::new(StepCommand::Task(Box::new(spec))), lookup_result: None };
        self.record(HistoryEventKind::Step { step: step.id.clone(), event: issued }, now);
        self.steps[call].progress.task_sent_at = Some(now);
        self.waits.add(WaitingOn::Task, call);
    }

    pub(crate) fn task_answered(&mut self, call: Call, answer: Answer, now: Timestamp) {
        self.steps[call].progress.task_sent_at = None;
        self.stop_waiting_for_task(call);
        let Step { id, options, progress, stopped, withdrawn, .. } = &self.steps[call];
        let (worker, timed_out) = match answer {
            Answer::Outcome(outcome) => return self.finish(call, outcome, now),
            Answer::TaskFailed { error: failure, retry } => {
                return self.attempt_failed(call, Thrown { failure: *failure, retry }, now);
            }
            Answer::TaskLost { worker, timed_out } => (worker, timed_out),
            other => unreachable!("no task is answered with {other:?}"),
        };
        let why = if timed_out {
            format!("its worker {worker} took longer than the timeout of {}", format_duration(options.timeout()))
        } else {
            format!("its worker {worker} went silent")
        };
        let message = format!("step {:?}: {why}", id.name);
        let is_last_attempt = *stopped || *withdrawn;
        if !options.idempotent {
            let failure = outcome_unknown(id, Some(StepKind::Task), &format!("{why}, and may have changed something"));
            self.finish(call, Err(Box::new(failure)), now);
        } else if timed_out {
            let failure = Failure::new(Code::StepTimeout, "TimeoutError", message);
            self.attempt_failed(call, Thrown { failure, retry: Retry::AsUsual }, now);
        } else if is_last_attempt || progress.stops_in_a_row + 1 >= STOPS_IN_A_ROW_MAX {
            self.finish(call, Err(Box::new(Failure::new(Code::WorkerStopped, "WorkerStopped", message))), now);
        } else {
            self.schedule_retry(call, Failure::new(Code::WorkerStopped, "WorkerStopped", message), now, now);
        }
    }

    /// Frees what a task step holds, once the step has ended.
    pub(crate) fn stop_task(&mut self, call: Call, Step { id, task, .. }: &Step) {
        self.commands.unregister(id, task.as_ref().map_or(0, |task| task.bytes));
        self.commands.clear_task_progress(id);
        self.stop_waiting_for_task(call);
    }
}
