//! The attempts of a code step.

use std::collections::BTreeMap;
use std::ops::Index;
use std::time::Duration;

use bytes::Bytes;
use stepwell_ambient::HashSet;
use stepwell_model::time::format_duration;
use stepwell_model::{AttemptId, Code, EffectStatus, Failure, HistoryEventKind, Retry, StepEvent, Timestamp, shorten};

use crate::history::deliveries::Delivery;
use crate::io::repeats::{RepeatGuard, outcome_unknown};
use crate::io::state::Writes;
use crate::steps::open::Step;
use crate::steps::retry::RetryDecision;
use crate::steps::timers::Timer;
use crate::{Action, Call, Handle, IoResult, Owner, RunContext, Thrown, outside_step};

/// The most attempts that run at once. Further attempts wait until a running attempt has ended.
const RUNNING_MAX: usize = 2000;
const OPERATIONS_MAX: usize = 10_000;
/// How long a step that has returned waits for the responses to requests with side effects that it did not await.
const LINGER: Duration = Duration::from_secs(10);

/// The attempts that are running.
pub(crate) struct Attempts {
    running: BTreeMap<Handle, Attempt>,
    /// Attempts and their operations are numbered together.
    last_handle: Handle,
    /// The time during which an attempt was running has been reported up to this moment.
    busy_since: Timestamp,
}

pub(crate) struct Attempt {
    pub call: Call,
    deadline: Timestamp,
    is_start_recorded: bool,
    /// The attempt's open timers, requests and reads.
    operations: HashSet<Handle>,
    /// The attempt's output. This is set while the attempt lingers, which means that it has returned but waits for
    /// responses.
    returned: Option<Option<Bytes>>,
    pub writes: Writes,
    pub guard: RepeatGuard,
    /// The attempt's code has taken the abort signal, and may be waiting only for that signal.
    has_abort_signal: bool,
    /// The attempt's code did something that is never allowed, so another attempt would fail too.
    is_retry_forbidden: bool,
}

impl Attempt {
    pub fn has_returned(&self) -> bool {
        self.returned.is_some()
    }

    pub fn operations(&self) -> impl Iterator<Item = &Handle> {
        self.operations.iter()
    }
}

impl Attempts {
    pub fn new(now: Timestamp) -> Self {
        Self { running: BTreeMap::new(), last_handle: 0, busy_since: now }
    }

    pub fn is_empty(&self) -> bool {
        self.running.is_empty()
    }

    pub fn get(&self, handle: Handle) -> Option<&Attempt> {
        self.running.get(&handle)
    }

    pub fn get_mut(&mut self, handle: Handle) -> Option<&mut Attempt> {
        self.running.get_mut(&handle)
    }

    /// Returns each attempt with the call of its step, oldest first.
    pub fn calls(&self) -> impl Iterator<Item = (Handle, Call)> {
        self.running.iter().map(|(handle, running)| (*handle, running.call))
    }

    pub fn oldest(&self) -> Option<(Handle, Call)> {
        self.calls().next()
    }

    pub fn deadline(&self, handle: Handle) -> Option<Timestamp> {
        Some(self.get(handle)?.deadline)
    }

    pub fn abort_signal_taken(&mut self, handle: Handle) {
        if let Some(running) = self.get_mut(handle) {
            running.has_abort_signal = true;
        }
    }

    pub fn forbid_retry(&mut self, owner: Owner) {
        if let Owner::Attempt(handle) = owner
            && let Some(running) = self.get_mut(handle)
        {
            running.is_retry_forbidden = true;
        }
    }

    /// Returns the handles of the owning attempt and of its new operation. `what` and `alternative` are for the error.
    pub fn start_operation(&mut self, owner: Owner, what: &str, alternative: &str) -> Result<(Handle, Handle), String> {
        let Owner::Attempt(owner) = owner else { return Err(outside_step(what, alternative)) };
        let operation = self.new_handle();
        match self.get_mut(owner).filter(|running| !running.has_returned()) {
            None => Err(format!("{what} cannot be used after its step has ended")),
            Some(running) if running.operations.len() >= OPERATIONS_MAX => {
                Err(format!("limit operationsPerStep={OPERATIONS_MAX} was reached by open timers and requests"))
            }
            Some(running) => {
                running.operations.insert(operation);
                Ok((owner, operation))
            }
        }
    }

    pub fn end_operation(&mut self, owner: Handle, operation: Handle) {
        if let Some(running) = self.get_mut(owner) {
            running.operations.remove(&operation);
        }
    }

    fn new_handle(&mut self) -> Handle {
        self.last_handle += 1;
        self.last_handle
    }
}

impl Index<Handle> for Attempts {
    type Output = Attempt;

    fn index(&self, handle: Handle) -> &Attempt {
        self.get(handle).expect("the attempt is running")
    }
}

impl RunContext {
    pub(crate) fn start_attempt(&mut self, now: Timestamp) -> Option<Action> {
        loop {
            let call = self.next_startable(now)?;
            let step = &mut self.steps[call];
            step.started_at = now;
            step.progress.attempt += 1;
            if step.task.is_some() {
                self.send_task(call, now);
            } else {
                return Some(self.execute(call, now));
            }
        }
    }

    fn next_startable(&mut self, now: Timestamp) -> Option<Call> {
        // Running attempts may all be waiting for the result of a step that is held back.
        let held_back = self.phase.is_winding_down() || self.attempts.running.len() >= RUNNING_MAX;
        if !self.steps.has_startable() || (held_back && (self.attempts.is_empty() || !self.is_stuck())) {
            return None;
        }
        let mut call = self.steps.pop_startable()?;
        while self.steps[call].task.is_some() && !self.waits.admit_task(call) {
            call = self.steps.pop_startable()?;
        }
        let Step { id, progress, .. } = &self.steps[call];
        if progress.attempt == 0
            && !id.undo
            && let Err(failure) = self.count_step()
        {
            self.fail(failure, now);
            return None;
        }
        Some(call)
    }

    fn execute(&mut self, call: Call, now: Timestamp) -> Action {
        let handle = self.attempts.new_handle();
        let step = &self.steps[call];
        let deadline = now + step.options.timeout();
        self.timers.add(deadline, Timer::Deadline(handle));
        if self.attempts.is_empty() {
            self.attempts.busy_since = now;
        }
        let running = Attempt {
            call,
            deadline,
            is_start_recorded: false,
            operations: HashSet::default(),
            returned: None,
            writes: Writes::default(),
            guard: RepeatGuard::new(self.effects.of(&step.id)),
            has_abort_signal: false,
            is_retry_forbidden: false,
        };
        self.attempts.running.insert(handle, running);
        Action::Execute { call, handle, attempt: step.progress.attempt }
    }

    pub(crate) fn attempt_returned(&mut self, handle: Handle, json: Option<Bytes>, now: Timestamp) {
        let Some(running) = self.attempts.get_mut(handle) else { return };
        if now > running.deadline {
            return self.time_out(handle, now);
        }
        running.returned = Some(json);
        if self.requests.awaits_effects(running) {
            self.timers.remove(running.deadline, Timer::Deadline(handle));
            running.deadline = running.deadline.min(now + LINGER);
            self.timers.add(running.deadline, Timer::Deadline(handle));
        } else {
            self.succeed(handle, now);
        }
    }

    pub(crate) fn stop_lingering(&mut self, handle: Handle, now: Timestamp) {
        if self
            .attempts
            .get(handle)
            .is_some_and(|running| running.returned.is_some() && !self.requests.awaits_effects(running))
        {
            self.succeed(handle, now);
        }
    }

    fn succeed(&mut self, handle: Handle, now: Timestamp) {
        let Some(Attempt { call, returned, writes, .. }) = self.close_attempt(handle, now) else { return };
        self.steps[call].writes = writes.into_list();
        let json = returned.flatten();
        let outcome = self.run.check_size(|| format!("the output of step {:?}", self.steps[call].id.name), json);
        self.finish(call, outcome, now);
    }

    pub(crate) fn attempt_threw(&mut self, handle: Handle, Thrown { failure, retry }: Thrown, now: Timestamp) {
        if self.attempts.get(handle).is_some_and(|running| running.returned.is_some()) {
            return;
        }
        let Some(Attempt { call, is_retry_forbidden, .. }) = self.close_attempt(handle, now) else { return };
        let retry = if is_retry_forbidden && retry == Retry::AsUsual { Retry::Never } else { retry };
        self.attempt_failed(call, Thrown { failure, retry }, now);
    }

    /// Retries or fails a step after a failed attempt, which must already be closed.
    pub(crate) fn attempt_failed(&mut self, call: Call, Thrown { mut failure, retry }: Thrown, now: Timestamp) {
        let step = &self.steps[call];
        let effect = self.unrepeatable_effect(step);
        if let Some(effect) = effect.filter(|effect| effect.status == EffectStatus::Unknown && retry != Retry::Fatal) {
            if failure.code != Code::OutcomeUnknown {
                let why =
                    format!("{} (the step failed with: {})", effect.describe(), shorten(failure.message.clone(), 2000));
                let Failure { code, name, message, .. } = outcome_unknown(&step.id, effect.kind, &why);
                failure = Failure { code, name, message, ..failure };
            }
            return self.finish(call, Err(Box::new(failure)), now);
        }
        let retry = if (step.stopped || step.withdrawn) && retry != Retry::Fatal { Retry::Never } else { retry };
        match (step.options.decide_retry(retry, step.progress.failures, effect.is_some(), now), effect) {
            (RetryDecision::RetryAt(retry_at), _) => return self.schedule_retry(call, failure, retry_at, now),
            (RetryDecision::Withheld, Some(effect)) => failure.message.push_str(&format!(
                " (not retried, because {} and has no Idempotency-Key. If it is safe to repeat, as a model call is, set \
                 `idempotent: true` on the step or in the workflow's `stepDefaults`. Otherwise send the step's \
                 `idempotencyKey` in that header, or move what comes after the request into a step of its own)",
                effect.describe()
            )),
            _ if failure.code == Code::OutcomeUnknown => {}
            _ => {
                let mut effects = self.effects.of(&step.id).side_effects();
                let unknown = effects.find(|effect| effect.status == EffectStatus::Unknown && !effect.idempotent);
                if let Some(effect) = unknown {
                    failure.message.push_str(&format!(
                        " ({}. Find out whether it did; a reset sends it again only under the same Idempotency-Key)",
                        effect.describe()
                    ));
                }
            }
        }
        self.finish(call, Err(Box::new(failure.clone())), now);
        if retry == Retry::Fatal {
            self.fail(failure, now);
        }
    }

    pub(crate) fn schedule_retry(&mut self, call: Call, error: Failure, retry_at: Timestamp, now: Timestamp) {
        let step = &mut self.steps[call];
        step.progress.count_failure(&error);
        let attempt = step.progress.attempt;
        let started_at = step.started_at;
        let error = Box::new(error);
        let busy_micros = std::mem::take(&mut step.busy_micros);
        let event = HistoryEventKind::Step {
            step: step.id.clone(),
            event: StepEvent::AttemptFailed { attempt, started_at, error, retry_at, busy_micros },
        };
        self.record(event, now);
        self.set_timer(call, retry_at, Timer::Retry(call));
    }

    /// Fails the attempt by the engine's decision, and fires its abort signal.
    pub(crate) fn interrupt(&mut self, handle: Handle, failure: Failure, retry: Retry, now: Timestamp) {
        self.abort(handle, Box::new(failure.clone()));
        self.attempt_threw(handle, Thrown { failure, retry }, now);
    }

    pub(crate) fn abort(&mut self, handle: Handle, reason: Box<Failure>) {
        self.deliveries.push(Delivery::Ready(Action::Abort { handle, reason }), Timestamp(0));
    }

    pub(crate) fn time_out(&mut self, handle: Handle, now: Timestamp) {
        let running = &self.attempts[handle];
        if running.returned.is_some() {
            return self.succeed(handle, now);
        }
        let Step { id, options, .. } = &self.steps[running.call];
        let message =
            format!("step {:?} took longer than its timeout of {}", id.name, format_duration(options.timeout()));
        self.interrupt(handle, Failure::new(Code::StepTimeout, "TimeoutError", message), Retry::AsUsual, now);
    }

    /// Returns whether nothing that is in progress can give the code more to do.
    fn is_stuck(&self) -> bool {
        self.deliveries.is_empty()
            && !self.timers.has_callbacks()
            && !self.requests.any_awaited()
            && self.reads.is_empty()
    }

    /// Fails an attempt that waits although nothing in the run can happen any more.
    pub(crate) fn fail_stuck_attempt(&mut self, now: Timestamp) -> bool {
        if !self.is_stuck()
            || self.steps.count() > self.attempts.running.len() + self.steps.startable_count()
            || self.handlers.takes_updates()
        {
            return false;
        }
        // A step that sets a timeout or has taken its abort signal may be waiting only to be aborted.
        if self
            .attempts
            .running
            .values()
            .any(|running| running.has_abort_signal || self.steps[running.call].options.timeout.is_some())
        {
            return false;
        }
        let Some((handle, call)) = self.attempts.oldest() else { return false };
        let message = format!("step {:?} awaits a promise that nothing can settle", self.steps[call].id.name);
        self.interrupt(handle, Failure::new(Code::NeverSettles, "NeverSettlesError", message), Retry::Never, now);
        true
    }

    /// Removes a running attempt, and cancels its timers, reads and requests.
    pub(crate) fn close_attempt(&mut self, handle: Handle, now: Timestamp) -> Option<Attempt> {
        for operation in std::mem::take(&mut self.attempts.get_mut(handle)?.operations) {
            self.timers.cancel_callback(operation);
            self.reads.remove(operation);
            self.abandon_request(operation, now);
        }
        let running = self.attempts.running.remove(&handle)?;
        self.timers.remove(running.deadline, Timer::Deadline(handle));
        let busy = now.since(self.attempts.busy_since);
        self.attempts.busy_since = now;
        self.steps[running.call].busy_micros = busy.as_micros() as u64;
        Some(running)
    }

    /// Records the start of the attempts that are still running. An attempt that starts and ends between two reports
    /// needs no such event.
    pub(crate) fn record_attempt_starts(&mut self) {
        let unrecorded = self.attempts.running.values_mut().rev().take_while(|running| !running.is_start_recorded);
        let mut calls = Vec::new();
        for running in unrecorded {
            running.is_start_recorded = true;
            calls.push(running.call);
        }
        for call in calls.into_iter().rev() {
            let Step { id, started_at, progress, .. } = &self.steps[call];
            self.record(
                HistoryEventKind::Step {
                    step: id.clone(),
                    event: StepEvent::AttemptStarted { attempt: progress.attempt },
                },
                *started_at,
            );
        }
    }

    pub(crate) fn attempt_id(&self, running: &Attempt) -> AttemptId {
        let step = &self.steps[running.call];
        AttemptId { step: step.id.clone(), attempt: step.progress.attempt }
    }

    pub(crate) fn answer(&mut self, owner: Handle, operation: Handle, result: IoResult) {
        self.deliveries.push(Delivery::Ready(Action::Answer { owner, operation, result }), Timestamp(0));
    }
}
