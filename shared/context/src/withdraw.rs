//! Giving one step up while the run goes on, as a flow does when another branch fails or a timeout passes.

use stepwell_model::{Code, FactKind, Failure, StepFact, Timestamp};

use crate::{Call, RunContext};

impl RunContext {
    /// The call is still settled as any other: a running try may end by itself, and all else ends now.
    pub fn withdraw(&mut self, call: Call, now: Timestamp) {
        let Some(step) = self.steps.get_mut(&call) else { return };
        let is_about_to_end =
            step.kind.waits_on().is_none() && step.asking.as_ref().is_some_and(|asking| asking.is_out);
        if step.progress.out_since.is_some() {
            step.withdrawn = true;
            let fact = FactKind::Step(step.id.clone(), StepFact::Withdrawn);
            return self.record(fact, now);
        } else if is_about_to_end || self.tries.values().any(|running| running.call == call) {
            step.withdrawn = true;
            return;
        }
        self.startable.retain(|other| *other != call);
        self.asks.unqueue(step.kind, call);
        let why = Failure::new(Code::Cancelled, "CancelledError", "the flow had no more use for this step");
        let failure = self.failure_when_given_up(call, "it was given up").unwrap_or(why);
        self.finish(call, Err(Box::new(failure)), now);
    }
}
