//! Stores events that could not be used as dead letters, and replays them.

use stepwell_model::{
    Code, DeadLetter, Document, IdempotencyRecord, InboxMessage, JournalEvent, Name, Refusal, Rejection, RunId, Signal,
    Target, UnreadSignal, Value,
};

use crate::Decider;
use crate::runs::start::Cause;
use crate::triggers::firing::DeliveryResult;

/// Returns whether the workflow's own id policy refused the start, because the work is done or under way.
pub(crate) fn is_duplicate(refusal: &Refusal) -> bool {
    matches!(refusal.code, Code::WorkflowIdInUse | Code::WorkflowIdReused)
}

impl Decider<'_> {
    pub(crate) fn store_dead_letter(
        &mut self,
        event: &Name,
        body: &Value,
        to: Option<Name>,
        reason: Refusal,
        cause: &Cause,
    ) {
        self.emit(JournalEvent::DeadLetter(self.new_dead_letter(event, body, to, reason, cause)));
    }

    pub(crate) fn new_dead_letter(
        &self,
        event: &Name,
        body: &Value,
        to: Option<Name>,
        reason: Refusal,
        cause: &Cause,
    ) -> Box<DeadLetter> {
        Box::new(DeadLetter {
            id: self.new_id(),
            organization: cause.organization.clone(),
            at: self.context.now,
            event: event.clone(),
            reason,
            body: body.clone(),
            trigger: cause.trigger.clone().unwrap_or_else(Value::null),
            workflow: to,
            signal: None,
        })
    }

    /// Stores a dead letter for each workflow that refused the event. They are separate so that a replay does not start
    /// a workflow again that accepted the event.
    pub(crate) fn store_refusals(&mut self, event: &Name, body: &Value, delivery: &DeliveryResult, cause: &Cause) {
        for (workflow, refusal) in delivery.refusals.iter().filter(|(_, refusal)| !is_duplicate(refusal)) {
            self.store_dead_letter(event, body, Some(workflow.clone()), refusal.clone(), cause);
        }
    }

    pub(crate) fn no_listener_refusal(&self, organization: &Name, event: &Name) -> Refusal {
        let message = match self.state.catalog.listeners(organization, event).next() {
            Some((workflow, _)) => format!("{workflow:?} triggers on the event {event:?}, and is off"),
            None => format!("no workflow triggers on the event {event:?}"),
        };
        Refusal::new(Code::NoWorkflowTriggered, message)
    }

    /// Replays an unread signal. Either a replay delivers the signal or a reset of its run does, but never both.
    pub(crate) fn replay_signal(
        &mut self,
        id: RunId,
        (event, workflow): (&Name, Option<&Name>),
        unread: UnreadSignal,
        body: Document,
        cause: &Cause,
    ) -> Result<IdempotencyRecord, Rejection> {
        let record_key = UnreadSignal::record_key(unread.run);
        let first = if unread.goes_with_reset {
            self.earlier_idempotency_record(record_key, None, &cause.lookup_result)?
        } else {
            None
        };
        if let Some(reset) = first.as_ref().filter(|idempotency_record| idempotency_record.created) {
            return Ok(reset.clone());
        }
        let idempotency_record = if unread.starts {
            self.replay_letter(id, (event, workflow), body, cause)?
        } else if let Some(workflow_id) = unread.workflow_id {
            let signal = InboxMessage::Signal(Signal::new(unread.name, body.value));
            IdempotencyRecord::of(self.send(&Target::WorkflowId(workflow_id), signal, cause)?, false)
        } else {
            let message = format!(
                "run {} has ended and has no workflow id; reset it, and the new run gets the signal",
                unread.run
            );
            return Err(Refusal::new(Code::RunClosed, message).about(unread.run).into());
        };
        if unread.goes_with_reset && first.is_none() {
            self.write_idempotency_record(record_key, &IdempotencyRecord::default(), true);
        }
        Ok(idempotency_record)
    }

    pub(crate) fn replay_letter(
        &mut self,
        id: RunId,
        (event, workflow): (&Name, Option<&Name>),
        body: Document,
        cause: &Cause,
    ) -> Result<IdempotencyRecord, Rejection> {
        if let Some(workflow) = workflow {
            return self.fire_one(id, (event, workflow), &body, cause);
        }
        let firings = self.firings(event, &body, cause, |_| true)?;
        let waits = self.state.indexes.event_waits.matching(&cause.organization, event, &body);
        if firings.list.is_empty() && !firings.filtered && waits.is_empty() {
            return Err(self.no_listener_refusal(&cause.organization, event).into());
        }
        Ok(self.broadcast(event, body, cause, false)?.idempotency_record)
    }
}
