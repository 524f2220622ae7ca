//! Step commands, which are the steps that are not code: waits, and what the scheduler does on the run's behalf.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use stepwell_ambient::HashMap;
use stepwell_model::{
    Answer, Code, Failure, HistoryEventKind, LookupRequest, MIB, Rejection, StepCommand, StepEvent, StepId, StepKind,
    Timestamp, Value,
};

use crate::steps::open::Step;
use crate::steps::progress::Recorded;
use crate::steps::timers::Timer;
use crate::{Call, Owner, RunContext, StepOptions};

/// The most open steps of each kind that the scheduler keeps track of. Further steps are queued.
pub(crate) const OPEN_MAX: usize = 2000;
const BACKOFF_MAX: Duration = Duration::from_secs(30);

pub(crate) struct PendingCommand {
    /// The step command, which is held in case it must be sent again.
    step_command: StepCommand,
    times_sent: u32,
    /// The scheduler has the command, and will answer.
    is_in_flight: bool,
    bytes: usize,
    preparation: Preparation,
}

impl PendingCommand {
    pub fn is_in_flight(&self) -> bool {
        self.is_in_flight
    }
}

/// What the scheduler has asked the driver to add to a step command, or to change in it, before it is sent.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Preparation {
    pub lookup_request: Option<LookupRequest>,
    pub by_reference: bool,
}

/// The open steps that the scheduler may send an answer for: step commands, tasks, and requests for a rate-limit slot.
#[derive(Default)]
pub(crate) struct Commands {
    by_step: HashMap<StepId, Call>,
    by_kind: HashMap<StepKind, KindQueue>,
    /// The steps that wait for a rate-limit slot.
    awaiting_slot: HashMap<StepId, Call>,
    /// What each task's worker has last reported.
    task_progress: HashMap<StepId, Bytes>,
    /// The number of commands in flight that the scheduler answers at once.
    immediate_in_flight: usize,
    /// The memory that the open steps hold. It is outside the sandbox, so the sandbox's own limit cannot see it.
    bytes: usize,
}

/// The commands of one kind.
#[derive(Default)]
struct KindQueue {
    open: usize,
    queued: VecDeque<Call>,
}

impl Commands {
    /// Returns whether an answer is about to come. It is then cheaper to stay on the executor than to suspend.
    pub fn expects_answers(&self) -> bool {
        self.immediate_in_flight > 0 || !self.awaiting_slot.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Directs the answers for `step` to `call`.
    pub fn register(&mut self, step: StepId, call: Call) {
        self.by_step.insert(step, call);
    }

    /// Forgets a step that has ended, and frees the bytes that were reserved for it.
    pub fn unregister(&mut self, step: &StepId, bytes: usize) {
        self.by_step.remove(step);
        self.bytes -= bytes;
    }

    pub fn clear_queues(&mut self) {
        for kind in self.by_kind.values_mut() {
            kind.queued.clear();
        }
    }

    pub fn unqueue(&mut self, kind: StepKind, call: Call) {
        if let Some(kind) = self.by_kind.get_mut(&kind) {
            kind.queued.retain(|other| *other != call);
        }
    }

    pub fn await_slot(&mut self, step: StepId, call: Call) {
        self.awaiting_slot.insert(step, call);
    }

    pub fn stop_awaiting_slot(&mut self, step: &StepId) -> Option<Call> {
        self.awaiting_slot.remove(step)
    }

    pub fn task_progress(&self, step: &StepId) -> Option<Bytes> {
        self.task_progress.get(step).cloned()
    }

    pub fn set_task_progress(&mut self, step: StepId, json: Bytes) {
        self.task_progress.insert(step, json);
    }

    pub fn clear_task_progress(&mut self, step: &StepId) {
        self.task_progress.remove(step);
    }

    fn set_in_flight(&mut self, kind: StepKind, command: &mut PendingCommand, in_flight: bool) {
        let has_changed = command.is_in_flight != in_flight;
        command.is_in_flight = in_flight;
        if has_changed && kind.waits_on().is_none() {
            self.immediate_in_flight =
                if in_flight { self.immediate_in_flight + 1 } else { self.immediate_in_flight - 1 };
        }
    }
}

impl RunContext {
    pub(crate) fn call_command(
        &mut self,
        owner: Owner,
        name: &str,
        mut step_command: StepCommand,
        now: Timestamp,
    ) -> Result<Call, String> {
        let kind = step_command.kind();
        if self.run.is_read_only()
            && matches!(step_command, StepCommand::Child { .. } | StepCommand::Emit { .. } | StepCommand::Send { .. })
        {
            return Err("the workflow is declared readOnly, so it cannot start or signal other runs".to_owned());
        }
        let bytes = self.run.memory_for_step(step_command.values().map(Value::inline_bytes))?;
        let (call, Some((id, recorded))) = self.call(owner, name, kind, StepOptions::default(), now)? else {
            return Ok(self.calls.count() - 1);
        };
        if self.undos.is_unwinding() {
            return Ok(call);
        }
        let (started_at, until, times) = match recorded {
            Some(Recorded::Command { started_at, until, times, .. }) => (started_at, until, times),
            _ => (now, step_command.until(), 0),
        };
        if kind.is_side_effect() && times == 0 {
            let step = Step::new(id.clone(), kind, now);
            if let Some(failure) = self.refusal_to_start(&step) {
                self.finish_at_once(call, step, Err(Box::new(failure)), now);
                return Ok(call);
            }
        }
        if let StepCommand::Child { awaited: true, repeats, .. } = &mut step_command {
            *repeats = self.effects.of(&id).child().cloned().map(Box::new);
        }
        let lookup_request = if let StepCommand::Child { key: Some(key), .. } = step_command {
            Some(LookupRequest { idempotency_records: vec![key], ..LookupRequest::default() })
        } else {
            None
        };
        let mut command = PendingCommand {
            step_command,
            times_sent: times,
            is_in_flight: false,
            bytes,
            preparation: Preparation { lookup_request, by_reference: false },
        };
        let ends_locally = matches!(kind, StepKind::Sleep | StepKind::WaitForSignal);
        self.commands.set_in_flight(kind, &mut command, times > 0 && !ends_locally);
        self.commands.register(id.clone(), call);
        if let Some(on) = kind.waits_on() {
            self.waits.add(on, call);
        }
        self.steps.insert(call, Step { command: Some(Box::new(command)), ..Step::new(id, kind, started_at) });

        let KindQueue { open, queued } = self.commands.by_kind.entry(kind).or_default();
        if times > 0 {
            *open += 1;
        } else if *open >= OPEN_MAX && !ends_locally && !self.cancels.latest_covers(call) {
            queued.push_back(call);
        } else if !self.cancels.covers(call) {
            self.send_command(call, now);
        }
        if !self.reserve_memory(bytes, now) {
            return Ok(call);
        }
        if self.cancels.covers(call) {
            self.cancel_step(call, now);
        } else if ends_locally {
            if let Some(until) = until {
                self.set_timer(call, until, Timer::Wait(call));
            }
            if kind == StepKind::WaitForSignal {
                self.await_signal(call, now);
            }
        }
        Ok(call)
    }

    /// Counts the values of a waiting step against the memory limit. Returns false if that has failed the run.
    pub(crate) fn reserve_memory(&mut self, bytes: usize, now: Timestamp) -> bool {
        self.commands.bytes += bytes;
        let fits = self.commands.bytes <= self.run.limits().sandbox_bytes;
        if !fits {
            let megabytes = self.run.limits().sandbox_bytes / MIB;
            let what = "the values of steps that wait need more memory";
            self.fail(Failure::limit(Code::MemoryLimit, "scriptMemoryLimitMb", megabytes, what), now);
        }
        fits
    }

    pub(crate) fn send_command(&mut self, call: Call, now: Timestamp) {
        if self.effects.needs_release().is_some() && self.steps[call].kind.is_side_effect() {
            return self.waits.hold_until_release(call);
        }
        let Step { id, kind, command: Some(command), .. } = &mut self.steps[call] else {
            unreachable!("only such a step has a command")
        };
        if command.times_sent == 0 {
            self.commands.by_kind.entry(*kind).or_default().open += 1;
        }
        command.times_sent += 1;
        self.commands.set_in_flight(*kind, command, !matches!(kind, StepKind::Sleep | StepKind::WaitForSignal));
        if command.preparation != Preparation::default() && !self.phase.is_released() {
            self.outbox.prepare_next_event(command.preparation.clone());
        }
        let event = HistoryEventKind::Step {
            step: id.clone(),
            event: StepEvent::CommandIssued { command: Box::new(command.step_command.clone()), lookup_result: None },
        };
        self.record(event, now);
    }

    pub(crate) fn handle_answer(&mut self, id: &StepId, answer: Answer, at: Timestamp, now: Timestamp) {
        let call = match (&answer, self.commands.by_step.get(id)) {
            (Answer::RateSlot(at), _) => return self.slot_granted(id, *at),
            (_, Some(call)) if self.steps[*call].task.is_some() => return self.task_answered(*call, answer, now),
            (_, Some(call)) => *call,
            (_, None) => return,
        };
        if let Some(outcome) = answer.outcome() {
            return self.finish(call, outcome, now);
        }
        let Answer::Rejected(rejection) = answer else { unreachable!("the other answers were taken above") };
        let Some(Step { kind, stopped, withdrawn, command: Some(command), .. }) = self.steps.get_mut(call) else {
            return;
        };
        self.commands.set_in_flight(*kind, command, false);
        match rejection {
            _ if *stopped => return self.cancel_step(call, now),
            _ if *withdrawn => return self.withdraw(call, now),
            Rejection::LookUp(lookup_request) => command.preparation.lookup_request = Some(lookup_request),
            Rejection::ByReference => command.preparation.by_reference = true,
            Rejection::Later | Rejection::Refused(_) => {
                let delay = (Duration::from_millis(100) * 2_u32.pow(command.times_sent.min(10))).min(BACKOFF_MAX);
                // The delay counts from the time of the answer, since a replay handles the answer again.
                return self.set_timer(call, at + delay, Timer::Retry(call));
            }
        }
        self.send_command(call, now);
    }

    /// Frees what a step command holds once its step has ended, and lets a queued command start.
    pub(crate) fn close_command(&mut self, call: Call, Step { id, kind, command, .. }: &Step, now: Timestamp) {
        let Some(command) = command else { return };
        self.commands.unregister(id, command.bytes);
        match kind.waits_on() {
            Some(on) => {
                self.waits.remove(on, call);
            }
            None if command.is_in_flight => self.commands.immediate_in_flight -= 1,
            None => {}
        }
        if *kind == StepKind::WaitForSignal {
            self.inbox.stop_waiting(&id.name, call);
        }
        let KindQueue { open, queued } = self.commands.by_kind.entry(*kind).or_default();
        if command.times_sent > 0 {
            *open -= 1;
        }
        // A timer sends the next command, so that the scheduler receives the end of this step first.
        if let Some(next) = queued.pop_front_if(|_| *open < OPEN_MAX) {
            self.set_timer(next, now, Timer::Retry(next));
        }
    }
}
