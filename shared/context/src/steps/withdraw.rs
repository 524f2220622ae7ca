//! Abandons one step while the run continues, as a flow does when another branch fails or a timeout passes.

use stepwell_model::{Code, Failure, HistoryEventKind, StepEvent, Timestamp};

use crate::{Call, RunContext};

impl RunContext {
    /// Withdraws a step. Its call still gets a result: a running attempt may end by itself, and any other step ends
    /// now.
    pub(crate) fn withdraw(&mut self, call: Call, now: Timestamp) {
        let Some(step) = self.steps.get_mut(call) else { return };
        let is_about_to_end = step.kind.waits_on().is_none() && step.awaits_scheduler();
        if step.progress.task_sent_at.is_some() {
            step.withdrawn = true;
            let event = HistoryEventKind::Step { step: step.id.clone(), event: StepEvent::Withdrawn };
            return self.record(event, now);
        } else if is_about_to_end || self.attempts.calls().any(|(_, running)| running == call) {
            step.withdrawn = true;
            return;
        }
        self.commands.unqueue(step.kind, call);
        self.steps.remove_startable(call);
        let cancelled = Failure::new(Code::Cancelled, "CancelledError", "the flow had no more use for this step");
        let failure = self.failure_when_abandoned(call, "it was given up").unwrap_or(cancelled);
        self.finish(call, Err(Box::new(failure)), now);
    }
}
