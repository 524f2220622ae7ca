//! Doing what a step asks.

use stepwell_model::action::{Evidence, NotDone};
use stepwell_model::{
    Answer, Arrival, Ask, Awaited, FactKind, Failure, LOOK_BACK, Origin, Pattern, Pending, RunId, StepId, Timestamp,
    trigger_of,
};

use crate::Decider;
use crate::start::Cause;

impl Decider<'_> {
    /// The ask is the last fact of the run's history.
    pub(crate) fn serve_ask(&mut self, id: RunId, step: StepId, ask: Ask, evidence: Evidence) {
        let Some(run) = self.state.open_run(id) else { return };
        let (organization, trace, place) = (run.organization.clone(), run.trace, run.length - 1);
        let origin_ref = id.to_string().into();
        let mut cause = Cause {
            organization,
            origin: Origin::Workflow,
            origin_ref,
            trace,
            trigger: None,
            parent: Some(id),
            awaited_by: matches!(ask, Ask::Child { awaited: true, .. }).then_some(id),
            evidence,
        };
        let done = || Some(Answer::Outcome(Ok(None)));
        let answer = match ask {
            Ask::Sleep { .. } | Ask::Signal { .. } => Ok(None),
            Ask::Approval { until, .. } => {
                let what = Awaited::Approval { since: self.context.now, place };
                self.register(id, Pending { step: step.clone(), until, what });
                Ok(None)
            }
            Ask::Event { pattern, until } => Ok(self.await_event(id, &step, pattern, until)),
            Ask::Child { launch, key, awaited } => self.start_child(id, &step, *launch, key, awaited, &cause),
            Ask::Emit { event, body } => {
                (cause.origin, cause.origin_ref) = (Origin::Trigger, event.clone());
                (cause.trigger, cause.parent) = (Some(trigger_of(&event, &Default::default())), None);
                self.broadcast(&event, body, &cause).map(|_| done())
            }
            Ask::Send { target, signal } => self.send(&target, Arrival::Signal(signal), &cause).map(|_| done()),
        };
        let answer = answer.unwrap_or_else(|not_done| {
            Some(match not_done {
                NotDone::Refused(refusal) if refusal.code.is_about_room() => Answer::Again(NotDone::Later),
                NotDone::Refused(refusal) => {
                    let mut properties = serde_json::json!({ "code": refusal.code });
                    refusal.run.iter().for_each(|run| properties["runId"] = serde_json::json!(run));
                    let failure = Failure::new(refusal.code, "RefusedError", refusal.message);
                    Answer::Outcome(Err(Box::new(failure.with_details(None, Some(properties.to_string())))))
                }
                other => Answer::Again(other),
            })
        });
        if let Some(answer) = answer {
            self.answer(id, step, answer);
        }
    }

    pub(crate) fn register(&mut self, id: RunId, pending: Pending) {
        self.note(id, [FactKind::Registered(Box::new(pending))]);
    }

    fn await_event(&mut self, id: RunId, step: &StepId, pattern: Pattern, until: Option<Timestamp>) -> Option<Answer> {
        let run = &self.state.runs[&id].run;
        let after = run.started_at.max(Timestamp(self.context.now.0 - LOOK_BACK.as_micros() as i64));
        let earlier = self.state.indexes.listening.look_back(&run.organization, &pattern, after, &run.ties().heard);
        if earlier.is_none() {
            self.register(id, Pending { step: step.clone(), until, what: Awaited::Event(pattern) });
        }
        earlier.map(|(at, body)| Answer::Event(at, body))
    }
}
