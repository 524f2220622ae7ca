//! Carries out step commands, which are what a step asks the scheduler to do.

use stepwell_model::{
    Answer, Awaited, Code, Failure, HistoryEventKind, InboxMessage, LOOK_BACK, LookupResult, Name, Origin, Pattern,
    Pending, Refusal, Rejection, RunId, StartSpec, StepCommand, StepId, Target, Timestamp, for_tests, start_key,
    trigger_of,
};

use crate::Decider;
use crate::runs::children::ChildRequest;
use crate::runs::start::Cause;
use crate::triggers::broadcast::test_event_name;

/// Returns the error that a step throws when its command is refused.
pub(crate) fn refused(refusal: Refusal) -> Box<Failure> {
    let mut properties = serde_json::json!({ "code": refusal.code });
    if let Some(run) = &refusal.run {
        properties["runId"] = serde_json::json!(run);
    }
    let failure = Failure::new(refusal.code, "RefusedError", refusal.message);
    Box::new(failure.with_details(None, Some(properties.to_string())))
}

impl Decider<'_> {
    /// Carries out a step command, which must be the last event in the run's history.
    pub(crate) fn handle_step_command(
        &mut self,
        id: RunId,
        step: StepId,
        command: StepCommand,
        lookup_result: LookupResult,
    ) {
        let Some(run) = self.state.open_run(id) else { return };
        let organization = run.organization.clone();
        let test = run.is_test();
        let index = run.length - 1;
        let ancestry = run.parameters().ancestry.clone();
        let cause = Cause {
            trace: run.trace,
            parent: Some(id),
            awaited_by: matches!(command, StepCommand::Child { awaited: true, .. }).then_some(id),
            ancestry: if ancestry.workflows.is_empty() { ancestry } else { ancestry.through(&run.workflow) },
            ..Cause::new(&organization, Origin::Workflow, id.to_string().into(), lookup_result)
        };
        let done = || Some(Answer::Outcome(Ok(None)));
        let answer = match command {
            StepCommand::Sleep { .. } | StepCommand::Signal { .. } => Ok(None),
            StepCommand::Task(spec) => {
                self.queue_task(id, step.clone(), *spec, index);
                Ok(None)
            }
            StepCommand::Approval { until, .. } => {
                let what = Awaited::Approval { since: self.context.now, index };
                self.register(id, Pending { step: step.clone(), until, what });
                Ok(None)
            }
            StepCommand::Event { pattern, until } => Ok(self.await_event(id, &step, pattern, until)),
            // The empty key is refused here and not where the step is called, so that a run in which it was once
            // accepted still replays.
            StepCommand::Child { launch, key, .. } if key == Some(start_key(&organization, &launch.workflow, b"")) => {
                Err(Refusal::empty_key().into())
            }
            StepCommand::Child { launch, key, awaited, repeats } => {
                let key = key.map(|key| key.in_environment(test));
                self.start_child(
                    id,
                    &step,
                    ChildRequest { launch: StartSpec { test, ..*launch }, key, awaited, repeats },
                    cause,
                )
            }
            StepCommand::Emit { event, body } => {
                let Cause { trace, ancestry, lookup_result, .. } = cause;
                let trigger = trigger_of(&event);
                let cause = Cause { trace, ancestry, ..Cause::of_topic(&organization, &event, trigger, lookup_result) };
                self.broadcast(&event, body, &cause, test).map(|_| done())
            }
            StepCommand::Send { target, signal } => (self.reachable_target(target, test, &organization))
                .and_then(|target| self.send(&target, InboxMessage::Signal(signal), &cause))
                .map(|_| done()),
        };
        let answer = answer.unwrap_or_else(|rejection| {
            Some(match rejection {
                Rejection::Refused(refusal) if refusal.code.is_capacity_error() => Answer::Rejected(Rejection::Later),
                Rejection::Refused(refusal) => Answer::Outcome(Err(refused(refusal))),
                other => Answer::Rejected(other),
            })
        });
        if let Some(answer) = answer {
            self.answer(id, step, answer);
        }
    }

    /// Returns the target to use for a signal. A test run can reach only other test runs.
    fn reachable_target(&self, target: Target, test: bool, organization: &Name) -> Result<Target, Rejection> {
        match target {
            Target::WorkflowId(id) if test => Ok(Target::WorkflowId(for_tests(&id))),
            _ if test && self.state.find(organization, &target).is_some_and(|run| !run.is_test()) => {
                Err(Refusal::new(Code::Forbidden, "a test run cannot signal a production run").into())
            }
            _ => Ok(target),
        }
    }

    pub(crate) fn register(&mut self, id: RunId, pending: Pending) {
        self.append_history(id, [HistoryEventKind::Registered(Box::new(pending))]);
    }

    fn await_event(&mut self, id: RunId, step: &StepId, pattern: Pattern, until: Option<Timestamp>) -> Option<Answer> {
        let run = &self.state.runs.get(id).expect("it is reporting").run;
        let after = run.started_at.max(Timestamp(self.context.now.0 - LOOK_BACK.as_micros() as i64));
        let of_tests = run.is_test().then(|| Pattern { event: test_event_name(&pattern.event), ..pattern.clone() });
        let mut look_back = |pattern| {
            self.state.indexes.event_waits.look_back(&run.organization, pattern, after, &run.state().received_events)
        };
        let earlier = look_back(&pattern).or_else(|| look_back(of_tests.as_ref()?));
        match &earlier {
            Some((at, _)) => self.mark_matched(*at),
            None => self.register(id, Pending { step: step.clone(), until, what: Awaited::Event(pattern) }),
        }
        earlier.map(|(at, body)| Answer::Event { at, body })
    }
}
