//! Executes the runs of one test. The test's mocks replace all I/O, and the clock moves only when the test moves it.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use stepwell_context::{Action, DriverHandle, GuestMessage, Head, Idle, Outbound, Output, SliceEnd, Thrown};
use stepwell_engine::Due;
use stepwell_model::messages::{GetQueues, ReportTask, SecretRead, TakeTasks, TaskReport};
use stepwell_model::{
    AttemptId, DEFAULT_ORGANIZATION, Digest, EffectStatus, HistoryEventKind, Name, RunId, Timestamp, Value,
};

use crate::TIME_MAX;
use crate::engine::{Engine, HostedRun};
use crate::replays::ExecutionTrace;
use crate::script::TestScript;

struct ActiveRun {
    hosted: HostedRun,
    trace: ExecutionTrace,
    /// Whether the claim is released as soon as possible, so that a replay takes over.
    is_releasing: bool,
}

pub(crate) struct Harness {
    pub engine: Engine,
    pub script: TestScript,
    pub mocked_steps: BTreeSet<Name>,
    pub secrets: BTreeMap<Name, String>,
    active: BTreeMap<RunId, ActiveRun>,
    /// The trace of each run's previous sandbox, with which a replay is compared.
    earlier: BTreeMap<RunId, ExecutionTrace>,
    /// An error that ends the test.
    fatal_error: Option<String>,
    started_at: Instant,
}

pub(crate) fn text_of(value: &Value) -> Cow<'_, str> {
    let Value::Inline(json) = value else { unreachable!("nothing here stores a value apart") };
    String::from_utf8_lossy(json)
}

impl Harness {
    pub fn new(engine: Engine, script: TestScript) -> Self {
        Self {
            engine,
            script,
            mocked_steps: BTreeSet::new(),
            secrets: BTreeMap::new(),
            active: BTreeMap::new(),
            earlier: BTreeMap::new(),
            fatal_error: None,
            started_at: Instant::now(),
        }
    }

    pub fn check(&self) -> Result<(), String> {
        self.fatal_error.clone().map_or(Ok(()), Err)
    }

    /// Lets the runs do all that they can with no time passing.
    pub fn settle(&mut self) -> Result<(), String> {
        while self.fatal_error.is_none() {
            self.active.retain(|id, _| self.engine.run(*id).is_open());
            // The clock advances slightly, so that what happens later has a later time.
            (Timestamp::now() + Duration::from_micros(1)).stop_clock();
            let timers_fired = self.engine.decide(|decider| decider.tick(Due::Timers));
            let had_unread_signals = self.engine.settle_unread_signals();
            let has_more = timers_fired || had_unread_signals;
            let outcome =
                match self.engine.runnable(self.active.iter().map(|(id, active_run)| (id, &active_run.hosted))) {
                    _ if self.started_at.elapsed() > TIME_MAX => {
                        Err(format!("the runs are still going after {} s", TIME_MAX.as_secs()))
                    }
                    Some(id) => self.execute(id).map(|()| true),
                    None => self.serve_tasks(),
                };
            if outcome == Ok(false) && !has_more {
                break;
            }
            self.fatal_error = outcome.err();
        }
        self.check()
    }

    /// Advances the clock to the next time at which something is due, unless that time is after `until`. Returns
    /// whether the clock advanced.
    pub fn advance(&mut self, until: Timestamp) -> Result<bool, String> {
        let timers =
            self.active.values().filter_map(|active_run| active_run.hosted.due).chain(self.engine.state.next_timer());
        let Some(due) = timers.min().filter(|due| *due <= until) else { return Ok(false) };
        due.max(Timestamp::now()).stop_clock();
        self.settle().map(|()| true)
    }

    fn execute(&mut self, id: RunId) -> Result<(), String> {
        self.engine.claim(id, self.active.get_mut(&id).map(|active_run| &mut active_run.hosted));
        let mut active_run = match self.active.remove(&id) {
            Some(active_run) => active_run,
            None => ActiveRun { hosted: self.engine.host(id)?, trace: ExecutionTrace::default(), is_releasing: false },
        };
        let (end, mut output) = self.run_slice(id, &mut active_run)?;
        let is_released = end == SliceEnd::Idle(Idle::Released);
        if let Some(last) = output.events.last_mut()
            && let HistoryEventKind::Ended(ending) = &last.kind
        {
            active_run.trace.ending = Some(ending.clone());
            // The claim is released instead, so that the replay ends the run and the two endings can be compared.
            if active_run.is_releasing {
                last.kind = HistoryEventKind::ClaimReleased;
            }
        }
        for event in &output.events {
            if let HistoryEventKind::Log(log_line) = &event.kind {
                self.script.log(format!("{}: {}", self.engine.run(id).workflow, log_line.message));
            }
        }
        self.engine.report(id, std::mem::take(&mut output.events));
        self.serve(&active_run.hosted.context, output)?;
        if is_released {
            self.release(id, active_run)
        } else {
            self.active.insert(id, active_run);
            Ok(())
        }
    }

    fn run_slice(
        &mut self,
        id: RunId,
        ActiveRun { hosted, trace, is_releasing }: &mut ActiveRun,
    ) -> Result<(SliceEnd, Output), String> {
        let Self { engine, script, mocked_steps, earlier, .. } = self;
        let mut fatal_error = Ok(());
        let earlier = earlier.get(&id);
        let driver = hosted.context.clone();
        let workflow = hosted.context.for_workflow();
        driver.lock().trace();
        let intercept = |action: Action| {
            match action {
                Action::Deliver { .. } | Action::Update { .. } => {
                    let mut context = driver.lock();
                    trace.calls_at_result.push(context.trace().len());
                    // A running attempt cannot move to another guest.
                    if context.has_finished_a_step()
                        && !context.has_running_attempts()
                        && trace.is_due_for_replay(earlier)
                    {
                        *is_releasing = true;
                        context.wind_down();
                    }
                }
                Action::Execute { handle, .. } => {
                    let id = driver.lock().attempt_id(handle);
                    if !id.step.undo && mocked_steps.contains(&id.step.name) {
                        let send = |message| workflow.lock().send(message, Timestamp::now());
                        match script.mock_step(&id, None) {
                            Ok(Ok(output)) => send(GuestMessage::AttemptReturned { handle, output }),
                            Ok(Err(thrown)) => send(GuestMessage::AttemptThrew { handle, thrown }),
                            Err(why) => fatal_error = Err(why),
                        }
                        return None;
                    }
                }
                _ => {}
            }
            Some(action)
        };
        let slice = engine.run_slice(id, hosted, intercept);
        fatal_error.map(|()| slice)
    }

    fn release(&mut self, id: RunId, ActiveRun { hosted, mut trace, is_releasing }: ActiveRun) -> Result<(), String> {
        let earlier = self.earlier.get(&id);
        let run = self.engine.run(id);
        let is_first = trace.calls.is_empty();
        trace.calls.extend_from_slice(&hosted.context.lock().trace()[trace.calls.len()..]);
        if is_first && let Some(earlier) = earlier {
            trace.compare(earlier).map_err(|how| format!("the workflow {:?} {how}", run.workflow))?;
        }
        if run.is_open() && !is_releasing && !trace.is_due_for_replay(earlier) && hosted.context.lock().is_resumable() {
            self.active.insert(id, ActiveRun { hosted, trace, is_releasing });
            return Ok(());
        }
        // A replay that only collects the undos stops as soon as it knows them all, so it cannot be compared.
        let is_undoing =
            self.engine.histories[&id].iter().any(|event| matches!(event.kind, HistoryEventKind::Unwinding { .. }));
        if is_undoing || !run.is_open() {
            self.earlier.remove(&id);
        } else {
            self.earlier.insert(id, trace);
        }
        self.engine.detach_guest(id, hosted);
        Ok(())
    }

    fn serve(&mut self, driver: &DriverHandle, Output { requests, reads, secrets, .. }: Output) -> Result<(), String> {
        let transport = driver.for_transport();
        let now = Timestamp::now();
        for Outbound { operation, request } in requests {
            let mut context = transport.lock();
            if !context.may_send(operation) {
                continue;
            }
            match self.script.mock_fetch(&request)? {
                Ok(response) => {
                    let body = response.body();
                    let status = response.status;
                    let head = Head { status, url: request.url, headers: response.headers, ..Head::default() };
                    let effect = head.effect();
                    context.head_arrived(operation, head, effect, now);
                    context.body_arrived(operation, &body, now);
                    context.body_ended(operation, Ok(()), now);
                }
                Err(thrown) => context.request_failed(operation, thrown.failure.message, EffectStatus::Unknown, now),
            }
        }
        for (operation, name) in secrets {
            let unset = || format!("the test has no secret {name:?}; give it one with t.setSecret");
            driver.lock().secret_arrived(
                operation,
                &name,
                SecretRead::Value(self.secrets.get(&name).cloned().ok_or_else(unset)?),
                Timestamp::now(),
            );
        }
        self.engine.read_state(driver, reads);
        Ok(())
    }

    /// Executes the waiting tasks with the test's mocks, and returns whether there were any.
    fn serve_tasks(&mut self) -> Result<bool, String> {
        let organization = DEFAULT_ORGANIZATION;
        let mut served = false;
        for queue in self.engine.send(GetQueues(organization.clone())).into_iter().filter(|queue| queue.waiting > 0) {
            let take = TakeTasks {
                organization: organization.clone(),
                queue: queue.environment.queue_key(&queue.name),
                worker: "test".into(),
                poll: Digest::random(),
                count: queue.waiting,
            };
            for task in self.engine.send(take).tasks {
                let spec = task.spec.expect("no recorder takes a task's spec away");
                if !self.mocked_steps.contains(&task.step.name) {
                    return Err(format!("no worker has the task {:?}; mock it with t.mockStep", task.step.name));
                }
                let id = AttemptId { step: task.step, attempt: spec.attempt };
                let input = text_of(&spec.input).parse().ok();
                let report = match self.script.mock_step(&id, input)? {
                    Ok(json) => TaskReport::Completed(json.map_or_else(Value::null, Value::Inline)),
                    Err(Thrown { failure, retry }) => TaskReport::Failed { error: Box::new(failure), retry },
                };
                self.engine.send(ReportTask { organization: organization.clone(), id: task.id, report }).ok();
                served = true;
            }
        }
        Ok(served)
    }
}
