//! The life of a step: its call, its tries, and its result.

use std::time::Duration;

use bytes::Bytes;
use foldhash::HashSet;
use stepwell_model::time::format_duration;
use stepwell_model::{
    Code, Digest, FactKind, Failure, Name, Outcome, StepFact, StepId, StepKind, Timestamp, TryId, label,
};

use crate::replay::{Progress, Recorded};
use crate::retry::Verdict;
use crate::timers::Timer;
use crate::{Action, Call, Handle, News, Owner, Retry, RunContext, StepOptions, Thrown, inline};

const NAME_BYTES_MAX: usize = 256;
/// More wait their turn.
const RUNNING_MAX: usize = 2000;
const OPERATIONS_MAX: usize = 10_000;
/// How long a step that has returned waits for answers to changing requests that it did not await.
const LINGER: Duration = Duration::from_secs(10);

pub(crate) struct Step {
    pub id: StepId,
    kind: StepKind,
    pub options: StepOptions,
    /// Of the sleep, or of the latest try.
    started_at: Timestamp,
    pub progress: Progress,
}

pub(crate) struct Try {
    pub call: Call,
    deadline: Timestamp,
    announced: bool,
    /// Its timers and requests.
    pub operations: HashSet<Handle>,
    /// Set while it lingers.
    returned: Option<Option<Bytes>>,
}

impl RunContext {
    /// An error is for the code to see: it called the step wrongly.
    pub fn call_run(&mut self, owner: Owner, name: &str, options: StepOptions, now: Timestamp) -> Result<Call, String> {
        let (call, unfinished) = self.call(owner, name, StepKind::Run, now)?;
        let Some((id, recorded)) = unfinished else { return Ok(call) };
        let progress = match recorded {
            Some(Recorded::Unfinished(progress)) => *progress,
            _ => Progress::default(),
        };
        let (retry_at, interrupted) = (progress.retry_at, progress.interrupted);
        let doubtful = interrupted.is_some() && progress.effects.has_unkeyed();
        let started_at = interrupted.unwrap_or(now);
        self.steps.insert(call, Step { id, kind: StepKind::Run, options, started_at, progress });
        match retry_at {
            _ if doubtful => {
                let failure = self.unknown(call, "its executor stopped after it had begun a changing request");
                self.finish(call, Err(Box::new(failure)), now);
            }
            Some(due) => self.timers.add(due, Timer::Retry(call)),
            None => self.startable.push_back(call),
        }
        Ok(call)
    }

    pub fn call_sleep(&mut self, owner: Owner, name: &str, until: Timestamp, now: Timestamp) -> Result<Call, String> {
        let (call, unfinished) = self.call(owner, name, StepKind::Sleep, now)?;
        let Some((id, recorded)) = unfinished else { return Ok(call) };
        let (started_at, until) = match recorded {
            Some(Recorded::Sleeping { started_at, until }) => (started_at, until),
            _ => {
                self.record(FactKind::Step(id.clone(), StepFact::SleepStarted { until }), now);
                (now, until)
            }
        };
        let progress = Progress { attempt: 1, ..Progress::default() };
        self.steps
            .insert(call, Step { id, kind: StepKind::Sleep, options: StepOptions::default(), started_at, progress });
        self.timers.add(until, Timer::Sleep(call));
        Ok(call)
    }

    /// Numbers the call, and gives what the record has of the step unless the record has settled it.
    #[expect(clippy::type_complexity)]
    fn call(
        &mut self,
        owner: Owner,
        name: &str,
        kind: StepKind,
        now: Timestamp,
    ) -> Result<(Call, Option<(StepId, Option<Recorded>)>), String> {
        if name.is_empty() || name.len() > NAME_BYTES_MAX {
            return Err(format!("a step's name must have 1 to {NAME_BYTES_MAX} bytes, not {}", name.len()));
        }
        if owner != Owner::Workflow {
            return Err(format!("step {name:?} was called inside another step; call steps from the workflow itself"));
        }
        let name = Name::from(name);
        let occurrence = self.occurrences.entry(name.clone()).or_default();
        *occurrence += 1;
        let id = StepId { name, occurrence: *occurrence };
        let call = self.next_call;
        self.next_call += 1;
        match self.recorded.remove(&id) {
            Some(recorded) if recorded.kind() != kind => {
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
            Some(Recorded::Finished { place, at, outcome, .. }) => {
                self.replayable.insert(place, (call, at, outcome));
                Ok((call, None))
            }
            recorded => Ok((call, Some((id, recorded)))),
        }
    }

    pub(crate) fn start_try(&mut self, now: Timestamp) -> Option<Action> {
        // Running tries may all be waiting for the result of a step that is held back.
        let held_back = self.winding_down || self.tries.len() >= RUNNING_MAX;
        if self.startable.is_empty() || (held_back && (self.tries.is_empty() || !self.is_stuck())) {
            return None;
        }
        let call = self.startable.pop_front()?;
        let handle = self.new_handle();
        let step = self.steps.get_mut(&call).expect("a startable step is unfinished");
        step.started_at = now;
        step.progress.attempt += 1;
        step.progress.effects.next_try();
        let deadline = now + step.options.timeout();
        self.timers.add(deadline, Timer::Deadline(handle));
        self.tries
            .insert(handle, Try { call, deadline, announced: false, operations: HashSet::default(), returned: None });
        Some(Action::Execute { call, handle, attempt: step.progress.attempt })
    }

    /// The same for every try of one occurrence of a step.
    pub fn step_key(&self, call: Call) -> Option<Digest> {
        let StepId { name, occurrence } = &self.steps.get(&call)?.id;
        Some(self.acceptance.seed.derive(&[b"step key", name.as_bytes(), &occurrence.to_le_bytes()]))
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
        let Some((Try { call, returned, .. }, _)) = self.close_try(handle, now) else { return };
        let json = returned.flatten();
        let outcome = self.sized(|| format!("the output of step {:?}", self.steps[&call].id.name), json);
        self.finish(call, outcome, now);
    }

    pub fn try_threw(&mut self, handle: Handle, Thrown { mut failure, retry }: Thrown, now: Timestamp) {
        if self.tries.get(&handle).is_some_and(|running| running.returned.is_some()) {
            return;
        }
        let Some((Try { call, .. }, unanswered)) = self.close_try(handle, now) else { return };
        if let Some(request) = unanswered.filter(|_| retry != Retry::Fatal) {
            let failure = self.unknown(call, &format!("{request} was sent and not answered ({})", failure.message));
            return self.finish(call, Err(Box::new(failure)), now);
        }
        let step = self.steps.get_mut(&call).expect("a running step is unfinished");
        let progress = &mut step.progress;
        match step.options.verdict(retry, progress.failures, progress.effects.has_unkeyed(), now) {
            Verdict::RetryAt(retry_at) => {
                progress.failures += 1;
                let (attempt, started_at, error) = (progress.attempt, step.started_at, Box::new(failure));
                let fact =
                    FactKind::Step(step.id.clone(), StepFact::TryFailed { attempt, started_at, error, retry_at });
                self.record(fact, now);
                return self.timers.add(retry_at, Timer::Retry(call));
            }
            Verdict::Withheld => failure.message.push_str(
                " (not retried, because the step had already made a changing request with no Idempotency-Key; \
                 send that header, or set `retries` or `idempotent` on the step)",
            ),
            Verdict::GiveUp => {}
        }
        self.finish(call, Err(Box::new(failure.clone())), now);
        if retry == Retry::Fatal {
            self.fail(failure, now);
        }
    }

    /// Ends the try as the engine, not its code, has decided.
    pub(crate) fn interrupt(&mut self, handle: Handle, failure: Failure, retry: Retry, now: Timestamp) {
        self.actions.push_back((Action::Abort { handle, reason: Box::new(failure.clone()) }, Timestamp(0)));
        self.try_threw(handle, Thrown { failure, retry }, now);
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
        self.actions.is_empty() && !self.timers.has_callbacks() && !self.requests.any_awaited()
    }

    /// Fails a try that waits although nothing in the run can happen any more.
    pub(crate) fn fail_stuck_try(&mut self, now: Timestamp) -> bool {
        if !self.is_stuck() || self.timers.first_wait().is_some() {
            return false;
        }
        // A step that sets a timeout may be waiting for just that.
        if self.tries.values().any(|running| self.steps[&running.call].options.timeout.is_some()) {
            return false;
        }
        let Some((&handle, running)) = self.tries.first_key_value() else { return false };
        let message = format!("step {:?} awaits a promise that nothing can settle", self.steps[&running.call].id.name);
        self.interrupt(handle, Failure::new(Code::NeverSettles, "NeverSettlesError", message), Retry::Never, now);
        true
    }

    /// The run is ending. A step that is cut off in doubt says so.
    pub(crate) fn abandon_tries(&mut self, now: Timestamp) {
        self.announce_tries();
        while let Some(&handle) = self.tries.keys().next() {
            if let Some((Try { call, .. }, Some(request))) = self.close_try(handle, now) {
                let failure = self.unknown(call, &format!("the run ended before {request} was answered"));
                self.finish(call, Err(Box::new(failure)), now);
            }
        }
    }

    /// Withdraws the try's timers and requests. Names one whose effect is now unknown, if there is one.
    fn close_try(&mut self, handle: Handle, now: Timestamp) -> Option<(Try, Option<String>)> {
        let mut unanswered = None;
        for operation in std::mem::take(&mut self.tries.get_mut(&handle)?.operations) {
            self.timers.cancel_callback(operation);
            unanswered = self.abandon_request(operation, now).or(unanswered);
        }
        let running = self.tries.remove(&handle)?;
        self.timers.remove(running.deadline, Timer::Deadline(handle));
        Some((running, unanswered))
    }

    pub(crate) fn unknown(&self, call: Call, why: &str) -> Failure {
        let name = &self.steps[&call].id.name;
        let message = format!("the outcome of step {name:?} is unknown, so it was not run again: {why}");
        Failure::new(Code::OutcomeUnknown, "OutcomeUnknown", message)
    }

    pub(crate) fn wake(&mut self, call: Call, now: Timestamp) {
        self.finish(call, Ok(None), now);
    }

    /// Results are queued in the order in which they are recorded, so a replay delivers them in the same order.
    fn finish(&mut self, call: Call, outcome: Outcome, now: Timestamp) {
        let Step { id, kind, started_at, progress, .. } = self.steps.remove(&call).expect("a step finishes once");
        let action = Action::Deliver { call, outcome: outcome.clone().map(|value| value.map(inline)) };
        self.actions.push_back((action, now));
        self.record(
            FactKind::Step(id, StepFact::Finished { kind, attempt: progress.attempt, started_at, outcome }),
            now,
        );
        self.finished_a_step = true;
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
        self.actions.push_back((Action::Answer { owner, operation, news }, Timestamp(0)));
    }
}
