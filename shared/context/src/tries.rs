//! The tries of a step that is code.

use std::time::Duration;

use bytes::Bytes;
use stepwell_ambient::HashSet;
use stepwell_model::time::format_duration;
use stepwell_model::{Code, EffectStatus, FactKind, Failure, StepFact, Timestamp, TryId, shorten};

use crate::queue::Item;
use crate::repeats::{RepeatGuard, outcome_unknown};
use crate::retry::Verdict;
use crate::state::Writes;
use crate::steps::Step;
use crate::timers::Timer;
use crate::{Action, Call, Handle, News, Owner, Retry, RunContext, Thrown};

/// More wait their turn.
const RUNNING_MAX: usize = 2000;
const OPERATIONS_MAX: usize = 10_000;
/// How long a step that has returned waits for answers to changing requests that it did not await.
const LINGER: Duration = Duration::from_secs(10);

pub(crate) struct Try {
    pub call: Call,
    deadline: Timestamp,
    announced: bool,
    /// Its timers and requests.
    pub operations: HashSet<Handle>,
    /// Set while it lingers.
    pub returned: Option<Option<Bytes>>,
    pub writes: Writes,
    pub guard: RepeatGuard,
    /// Its code has the abort signal, and may be waiting for just that.
    listens: bool,
    /// Its code did what is never allowed, so another try would be no use.
    is_hopeless: bool,
}

impl RunContext {
    pub(crate) fn start_try(&mut self, now: Timestamp) -> Option<Action> {
        loop {
            let call = self.next_startable(now)?;
            let step = self.steps.get_mut(&call).expect("a startable step is unfinished");
            step.started_at = now;
            step.progress.attempt += 1;
            if step.task.is_some() {
                self.order_task(call, now);
            } else {
                return Some(self.execute(call, now));
            }
        }
    }

    fn next_startable(&mut self, now: Timestamp) -> Option<Call> {
        // Running tries may all be waiting for the result of a step that is held back.
        let held_back = self.winding_down || self.tries.len() >= RUNNING_MAX;
        if self.startable.is_empty() || (held_back && (self.tries.is_empty() || !self.is_stuck())) {
            return None;
        }
        let mut call = self.startable.pop_front()?;
        while self.steps[&call].task.is_some() && !self.has_room_for_task(call) {
            call = self.startable.pop_front()?;
        }
        let Step { id, progress, .. } = &self.steps[&call];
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
        let (handle, step) = (self.new_handle(), &self.steps[&call]);
        let deadline = now + step.options.timeout();
        self.timers.add(deadline, Timer::Deadline(handle));
        if self.tries.is_empty() {
            self.busy_since = now;
        }
        let running = Try {
            call,
            deadline,
            announced: false,
            operations: HashSet::default(),
            returned: None,
            writes: Writes::default(),
            guard: RepeatGuard::new(self.effects.of(&step.id)),
            listens: false,
            is_hopeless: false,
        };
        self.tries.insert(handle, running);
        Action::Execute { call, handle, attempt: step.progress.attempt }
    }

    pub fn signal_taken(&mut self, handle: Handle) {
        self.tries.entry(handle).and_modify(|running| running.listens = true);
    }

    pub(crate) fn forbid_retry(&mut self, owner: Owner) {
        if let Owner::Try(handle) = owner {
            self.tries.entry(handle).and_modify(|running| running.is_hopeless = true);
        }
    }

    /// When the try must be over, if it is still running.
    pub fn deadline(&self, handle: Handle) -> Option<Timestamp> {
        Some(self.tries.get(&handle)?.deadline)
    }

    /// The step's function has returned this JSON text, or `undefined`.
    pub fn try_returned(&mut self, handle: Handle, json: Option<Bytes>, now: Timestamp) {
        let Some(running) = self.tries.get_mut(&handle) else { return };
        if now > running.deadline {
            return self.time_out(handle, now);
        }
        running.returned = Some(json);
        if self.requests.awaits_changes(running) {
            self.timers.remove(running.deadline, Timer::Deadline(handle));
            running.deadline = running.deadline.min(now + LINGER);
            self.timers.add(running.deadline, Timer::Deadline(handle));
        } else {
            self.succeed(handle, now);
        }
    }

    pub(crate) fn stop_lingering(&mut self, handle: Handle, now: Timestamp) {
        if self
            .tries
            .get(&handle)
            .is_some_and(|running| running.returned.is_some() && !self.requests.awaits_changes(running))
        {
            self.succeed(handle, now);
        }
    }

    fn succeed(&mut self, handle: Handle, now: Timestamp) {
        let Some(Try { call, returned, writes, .. }) = self.close_try(handle, now) else { return };
        self.steps.get_mut(&call).expect("a running step is unfinished").writes = writes.into_list();
        let json = returned.flatten();
        let outcome = self.sized(|| format!("the output of step {:?}", self.steps[&call].id.name), json);
        self.finish(call, outcome, now);
    }

    pub fn try_threw(&mut self, handle: Handle, Thrown { failure, retry }: Thrown, now: Timestamp) {
        if self.tries.get(&handle).is_some_and(|running| running.returned.is_some()) {
            return;
        }
        let Some(Try { call, is_hopeless, .. }) = self.close_try(handle, now) else { return };
        let retry = if is_hopeless && retry == Retry::AsUsual { Retry::Never } else { retry };
        self.try_failed(call, Thrown { failure, retry }, now);
    }

    /// The try is closed.
    pub(crate) fn try_failed(&mut self, call: Call, Thrown { mut failure, retry }: Thrown, now: Timestamp) {
        let step = &self.steps[&call];
        let change = self.unrepeatable_change(step);
        if let Some(change) = change.filter(|change| change.status == EffectStatus::Unknown && retry != Retry::Fatal) {
            if failure.code != Code::OutcomeUnknown {
                let why =
                    format!("{} (the step failed with: {})", change.describe(), shorten(failure.message.clone(), 2000));
                let Failure { code, name, message, .. } = outcome_unknown(&step.id, change.kind, &why);
                failure = Failure { code, name, message, ..failure };
            }
            return self.finish(call, Err(Box::new(failure)), now);
        }
        let retry = if (step.stopped || step.withdrawn) && retry != Retry::Fatal { Retry::Never } else { retry };
        match (step.options.verdict(retry, step.progress.failures, change.is_some(), now), change) {
            (Verdict::RetryAt(retry_at), _) => return self.try_again(call, failure, retry_at, now),
            (Verdict::Withheld, Some(change)) => failure.message.push_str(&format!(
                " (not retried, because {} and has no Idempotency-Key. If it is safe to repeat, as a model call is, set \
                 `idempotent: true` on the step or in the workflow's `stepDefaults`. Otherwise send the step's \
                 `idempotencyKey` in that header, or move what comes after the request into a step of its own)",
                change.describe()
            )),
            _ if failure.code == Code::OutcomeUnknown => {}
            _ => {
                let mut changes = self.effects.of(&step.id).changes();
                if let Some(change) = changes.find(|change| change.status == EffectStatus::Unknown && !change.idempotent) {
                    failure.message.push_str(&format!(
                        " ({}. Find out whether it did; a reset sends it again only under the same Idempotency-Key)",
                        change.describe()
                    ));
                }
            }
        }
        self.finish(call, Err(Box::new(failure.clone())), now);
        if retry == Retry::Fatal {
            self.fail(failure, now);
        }
    }

    pub(crate) fn try_again(&mut self, call: Call, error: Failure, retry_at: Timestamp, now: Timestamp) {
        let step = self.steps.get_mut(&call).expect("a running step is unfinished");
        step.progress.count_failure(&error);
        let (attempt, started_at, error) = (step.progress.attempt, step.started_at, Box::new(error));
        let busy_micros = std::mem::take(&mut step.busy_micros);
        let fact =
            FactKind::Step(step.id.clone(), StepFact::TryFailed { attempt, started_at, error, retry_at, busy_micros });
        self.record(fact, now);
        self.set_timer(call, retry_at, Timer::Retry(call));
    }

    /// Ends the try as the engine, not its code, has decided.
    pub(crate) fn interrupt(&mut self, handle: Handle, failure: Failure, retry: Retry, now: Timestamp) {
        self.abort(handle, Box::new(failure.clone()));
        self.try_threw(handle, Thrown { failure, retry }, now);
    }

    pub(crate) fn abort(&mut self, handle: Handle, reason: Box<Failure>) {
        self.queue.push(Item::Ready(Action::Abort { handle, reason }), Timestamp(0));
    }

    pub(crate) fn time_out(&mut self, handle: Handle, now: Timestamp) {
        let running = &self.tries[&handle];
        if running.returned.is_some() {
            return self.succeed(handle, now);
        }
        let Step { id, options, .. } = &self.steps[&running.call];
        let message =
            format!("step {:?} took longer than its timeout of {}", id.name, format_duration(options.timeout()));
        self.interrupt(handle, Failure::new(Code::StepTimeout, "TimeoutError", message), Retry::AsUsual, now);
    }

    /// Whether nothing that is under way can give the code anything more to do.
    fn is_stuck(&self) -> bool {
        self.queue.is_empty() && !self.timers.has_callbacks() && !self.requests.any_awaited() && self.reads.is_empty()
    }

    /// Fails a try that waits although nothing in the run can happen any more.
    pub(crate) fn fail_stuck_try(&mut self, now: Timestamp) -> bool {
        if !self.is_stuck()
            || self.steps.len() > self.tries.len() + self.startable.len()
            || self.handlers.takes_updates()
        {
            return false;
        }
        // A step that sets a timeout may be waiting for just that.
        if self.tries.values().any(|running| running.listens || self.steps[&running.call].options.timeout.is_some()) {
            return false;
        }
        let Some((&handle, running)) = self.tries.first_key_value() else { return false };
        let message = format!("step {:?} awaits a promise that nothing can settle", self.steps[&running.call].id.name);
        self.interrupt(handle, Failure::new(Code::NeverSettles, "NeverSettlesError", message), Retry::Never, now);
        true
    }

    /// Withdraws the try's timers and requests.
    pub(crate) fn close_try(&mut self, handle: Handle, now: Timestamp) -> Option<Try> {
        for operation in std::mem::take(&mut self.tries.get_mut(&handle)?.operations) {
            self.timers.cancel_callback(operation);
            self.reads.remove(&operation);
            self.abandon_request(operation, now);
        }
        let running = self.tries.remove(&handle)?;
        self.timers.remove(running.deadline, Timer::Deadline(handle));
        let busy = now.since(std::mem::replace(&mut self.busy_since, now));
        self.steps.get_mut(&running.call).expect("a running step is unfinished").busy_micros = busy.as_micros() as u64;
        Some(running)
    }

    /// Records the start of the tries that are still running. One that begins and ends unseen needs no such fact.
    pub(crate) fn announce_tries(&mut self) {
        let fresh = self.tries.values_mut().rev().take_while(|running| !running.announced);
        let calls: Vec<Call> = fresh
            .map(|running| {
                running.announced = true;
                running.call
            })
            .collect();
        for call in calls.into_iter().rev() {
            let Step { id, started_at, progress, .. } = &self.steps[&call];
            self.record(FactKind::Step(id.clone(), StepFact::TryStarted { attempt: progress.attempt }), *started_at);
        }
    }

    pub(crate) fn try_id(&self, running: &Try) -> TryId {
        let step = &self.steps[&running.call];
        TryId { step: step.id.clone(), attempt: step.progress.attempt }
    }

    /// Gives the owner's handle and the operation's.
    pub(crate) fn start_operation(&mut self, owner: Owner, what: &str, or: &str) -> Result<(Handle, Handle), String> {
        let Owner::Try(owner) = owner else { return Err(crate::outside_step(what, or)) };
        let operation = self.new_handle();
        match self.tries.get_mut(&owner).filter(|running| running.returned.is_none()) {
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

    pub(crate) fn end_operation(&mut self, owner: Handle, operation: Handle) {
        if let Some(running) = self.tries.get_mut(&owner) {
            running.operations.remove(&operation);
        }
    }

    pub(crate) fn answer(&mut self, owner: Handle, operation: Handle, news: News) {
        self.queue.push(Item::Ready(Action::Answer { owner, operation, news }), Timestamp(0));
    }
}
