//! Executes what all steps have in common: their order, `if`, `timeout` and `onError`.

use std::pin::pin;
use std::time::Duration;

use futures_util::future::{BoxFuture, Either, select};
use serde_json::{Map, json};
use stepwell_context::{GuestMessage, Owner, StepCall, StepOptions};
use stepwell_model::bundle::SourceLocation;
use stepwell_model::time::{format_duration, parse_duration};
use stepwell_model::{Code, Failure, StepCommand, TaskSpec};

use super::calls::{Exit, Group, Outcome};
use super::render::Renderer;
use super::{Machine, Scope, expression_error};
use crate::json::Json;
use crate::plan::{Action, AttemptOptions, Job, KEY, Slot, Step};

impl Machine {
    pub(super) async fn run(&self, mut scope: Scope) {
        let output = match self.steps(&self.flow.steps, &mut scope, &Group::default(), false).await {
            Ok(_) => (self.render(&scope).optional(&self.flow.output))
                .map_err(|why| expression_error(format!("the output of {}: {why}", self.flow.file)).failure),
            Err(Exit::Complete(output)) => Ok(output),
            Err(Exit::Failed(failure)) => Err(*failure),
            Err(Exit::Halted) => return,
        };
        let message = match output {
            Ok(output) => GuestMessage::Completed { output: output.map(|output| output.text().clone()) },
            Err(failure) => GuestMessage::Failed(failure),
        };
        self.with_context(|context, now| context.send(message, now));
    }

    pub(super) fn render<'a>(&'a self, scope: &'a Scope) -> Renderer<'a> {
        Renderer { machine: self, scope, owner: Owner::Workflow }
    }

    /// Runs the steps in order, and returns the result of the last step. That result may be left out, unless
    /// `needs_result` is set or an expression reads it.
    pub(super) fn steps<'a>(
        &'a self,
        steps: &'a [Step],
        scope: &'a mut Scope,
        group: &'a Group<'a>,
        needs_result: bool,
    ) -> BoxFuture<'a, Outcome> {
        Box::pin(async move {
            for (index, step) in steps.iter().enumerate() {
                if group.is_halted() || self.host.has_stopped() {
                    return Err(Exit::Halted);
                }
                let needs_result = self.flow.is_read[step.slot] || (needs_result && index + 1 == steps.len());
                scope[step.slot] = match self.step(step, scope, group, needs_result).await {
                    Err(Exit::Failed(failure)) => self.recover(step, failure, scope, group).await?,
                    outcome => outcome?,
                };
            }
            Ok(steps.last().and_then(|last| scope[last.slot].clone()))
        })
    }

    async fn step(&self, step: &Step, scope: &mut Scope, group: &Group<'_>, needs_result: bool) -> Outcome {
        let render = self.render(scope);
        let fault = |why| self.fault(step, why);
        if let Some(condition) = step.condition
            && !render.is_true(condition).map_err(fault)?
        {
            return Ok(None);
        }
        let timeout =
            step.timeout.as_ref().map(|time| parse_duration(&render.text(time)?)).transpose().map_err(fault)?;
        match (&step.action, timeout) {
            (Action::Work { work, options, undo }, _) => self.work(step, (*work, options, *undo), scope, group).await,
            (Action::Approval { .. } | Action::WaitForEvent { .. } | Action::WaitForSignal(_), _) | (_, None) => {
                Box::pin(self.execute_action(step, timeout, scope, group, needs_result)).await
            }
            (_, Some(timeout)) => Box::pin(self.execute_with_timeout(timeout, step, scope, group, needs_result)).await,
        }
    }

    async fn work(
        &self,
        step: &Step,
        (work, attempts, undo): (usize, &AttemptOptions, Option<(Slot, usize)>),
        scope: &mut Scope,
        group: &Group<'_>,
    ) -> Outcome {
        let task = self.task(&self.flow.works[work].job, scope).map_err(|why| self.fault(step, why))?;
        let call = self.call(|context, now| {
            let options = StepOptions {
                retries: Some(attempts.retries),
                backoff: attempts.backoff,
                timeout: Some(attempts.timeout),
                idempotent: attempts.idempotent,
                // An `http` step is a single request, so its retries cannot be meant for a failure that comes after the
                // request has succeeded.
                retries_after_effect: !attempts.retries_by_default
                    && !matches!(self.flow.works[work].job, Job::Http(_)),
                undo: undo.is_some(),
                rate_limit: attempts.rate_limit.as_ref().map(|rate| context.rate_limit(rate, &step.id)),
            };
            match task {
                Some((name, spec)) => context.call_step(Owner::Workflow, name, StepCall::Task { spec, options }, now),
                None => context.call_step(Owner::Workflow, &step.id, StepCall::Run { options }, now),
            }
        });
        let call = call.map_err(|why| self.fault(step, why))?;
        {
            let mut open = self.open.lock();
            open.works.insert(call, (work, scope.clone()));
            if let Some((result_slot, undo_work)) = undo {
                open.undos.insert(call, (undo_work, scope.clone(), [result_slot, step.slot]));
            }
        }
        self.result(call, group).await
    }

    /// Returns the name and the spec, if the job is a task.
    fn task<'a>(&self, job: &'a Job, scope: &mut Scope) -> Result<Option<(&'a str, TaskSpec)>, String> {
        let Job::Task { name, queue, input, heartbeat } = job else { return Ok(None) };
        self.set_next_step_key(name, scope);
        let render = self.render(scope);
        let input = render.optional(input)?.map(|input| input.text().clone());
        Ok(Some((name, TaskSpec::new(&render.text(queue)?, input, *heartbeat)?)))
    }

    /// Sets `idempotencyKey` in the scope to the key of the step that is about to be called.
    fn set_next_step_key(&self, name: &str, scope: &mut Scope) {
        scope[KEY] = self.flow.is_read[KEY].then(|| Json::of(&self.context.lock().next_step_key(name)));
    }

    /// Executes any step but a work step. `timeout` is for the waits that have a timeout of their own.
    async fn execute_action(
        &self,
        step: &Step,
        timeout: Option<Duration>,
        scope: &mut Scope,
        group: &Group<'_>,
        needs_result: bool,
    ) -> Outcome {
        match &step.action {
            Action::Switch { .. } | Action::ForEach { .. } | Action::While { .. } | Action::Parallel(_) => {
                self.container(step, scope, group, needs_result).await
            }
            _ => {
                self.set_next_step_key(&step.id, scope);
                self.command(step, timeout, scope, group).await
            }
        }
    }

    /// Executes a step while a durable timer runs, and halts the step if the timer fires first.
    async fn execute_with_timeout(
        &self,
        timeout: Duration,
        step: &Step,
        scope: &mut Scope,
        group: &Group<'_>,
        needs_result: bool,
    ) -> Outcome {
        let name = format!("{}: timeout", step.id);
        let timer = self.call(|context, now| {
            let until = context.start_of_wait(&name, now) + timeout;
            context.call_step(Owner::Workflow, &name, StepCall::Command(StepCommand::Sleep { until }), now)
        });
        let timer = timer.map_err(|why| self.fault(step, why))?;
        let inner = group.inner();
        let timer_fired = pin!(self.result(timer, &inner));
        let work = pin!(self.execute_action(step, None, scope, &inner, needs_result));
        match select(timer_fired, work).await {
            Either::Left((Ok(_), work)) => {
                inner.halt(self);
                let message =
                    format!("step {:?} took longer than its timeout of {}", step.id, format_duration(timeout));
                let timed_out = Exit::Failed(Box::new(
                    self.with_location(step.location, Failure::new(Code::StepTimeout, "TimeoutError", message)),
                ));
                match work.await {
                    Ok(_) => Err(timed_out),
                    Err(exit) => Err(timed_out.then(exit)),
                }
            }
            Either::Left((Err(_), work)) => work.await,
            Either::Right((outcome, _)) => {
                inner.halt(self);
                outcome
            }
        }
    }

    /// Runs the step's `onError` steps. A cancellation or a fatal error cannot be handled.
    async fn recover(&self, step: &Step, failure: Box<Failure>, scope: &mut Scope, group: &Group<'_>) -> Outcome {
        if matches!(failure.code, Code::Cancelled | Code::FatalError) {
            return Err(Exit::Failed(failure));
        }
        let Some((slot, steps)) = &step.on_error else { return Err(Exit::Failed(failure)) };
        let mut error: Map<_, _> =
            failure.properties.and_then(|json| serde_json::from_str(&json).ok()).unwrap_or_default();
        let own = [("code", json!(failure.code)), ("name", json!(failure.name)), ("message", json!(failure.message))];
        error.extend(own.map(|(name, value)| (name.to_owned(), value)));
        if let Some(causes) = &failure.causes {
            add_causes(&mut error, causes);
        }
        let result = Some(Json::of(&json!({ "error": error })));
        scope[*slot] = Some(Json::of(&error));
        scope[step.slot] = result.clone();
        self.steps(steps, scope, group, false).await.map(|_| result)
    }

    /// Returns the failure of a step that the flow's own source has caused, such as an expression that throws.
    pub(super) fn fault(&self, step: &Step, why: String) -> Exit {
        Exit::Failed(Box::new(
            self.with_location(step.location, expression_error(format!("step {:?}: {why}", step.id)).failure),
        ))
    }

    /// Gives the failure a stack trace that points to a location in the flow's file.
    pub(super) fn with_location(&self, SourceLocation { line, column }: SourceLocation, failure: Failure) -> Failure {
        let stack = format!("{}: {}\n    at {}:{line}:{column}", failure.name, failure.message, self.flow.file);
        Failure { stack: Some(stack), ..failure }
    }
}

/// Adds the fields `cause` and `errors` to `error`, as JavaScript code would see them.
fn add_causes(error: &mut Map<String, serde_json::Value>, causes: &stepwell_model::Causes) {
    let value = |cause: &stepwell_model::Cause| {
        let Some(name) = &cause.name else {
            return serde_json::from_str(&cause.message).unwrap_or_else(|_| json!(cause.message));
        };
        let mut fields: Map<_, _> =
            cause.properties.as_deref().and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
        fields.insert("name".to_owned(), json!(name));
        fields.insert("message".to_owned(), json!(cause.message));
        add_causes(&mut fields, &cause.causes);
        fields.into()
    };
    if let Some(cause) = &causes.cause {
        error.insert("cause".to_owned(), value(cause));
    }
    if !causes.errors.is_empty() {
        error.insert("errors".to_owned(), causes.errors.iter().map(value).collect());
    }
}
