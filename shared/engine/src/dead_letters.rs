//! Keeping events that could not be used, and trying them again.

use stepwell_model::action::NotDone;
use stepwell_model::{Code, DeadLetter, Document, Event, Name, Receipt, Refusal, RunId, Value};

use crate::Decider;
use crate::firing::Reach;
use crate::start::Cause;

/// A policy of the workflow's own has said that the work is done or under way.
pub(crate) fn is_duplicate(refusal: &Refusal) -> bool {
    matches!(refusal.code, Code::WorkflowIdInUse | Code::WorkflowIdReused)
}

impl Decider<'_> {
    pub(crate) fn keep_letter(&mut self, event: &Name, body: &Value, to: Option<Name>, reason: Refusal, cause: &Cause) {
        self.emit(Event::DeadLetter(self.letter(event, body, to, reason, cause)));
    }

    pub(crate) fn letter(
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
        })
    }

    /// One for each workflow, so that a replay starts none again that has taken the event.
    pub(crate) fn keep_refused(&mut self, event: &Name, body: &Value, reach: &Reach, cause: &Cause) {
        for (workflow, refusal) in reach.refusals.iter().filter(|(_, refusal)| !is_duplicate(refusal)) {
            self.keep_letter(event, body, Some(workflow.clone()), refusal.clone(), cause);
        }
    }

    pub(crate) fn nobody_listens(&self, organization: &Name, event: &Name) -> Refusal {
        let message = match self.state.catalog.listeners(organization, event).next() {
            Some((workflow, _)) => format!("{workflow:?} triggers on the event {event:?}, and is off"),
            None => format!("no workflow triggers on the event {event:?}"),
        };
        Refusal::new(Code::NoWorkflowTriggered, message)
    }

    pub(crate) fn replay_letter(
        &mut self,
        id: RunId,
        (event, workflow): (&Name, Option<&Name>),
        body: Document,
        cause: &Cause,
    ) -> Result<Receipt, NotDone> {
        if let Some(workflow) = workflow {
            return self.fire_one(id, (event, workflow), &body, cause);
        }
        let firings = self.firings(event, &body, cause, |_| true)?;
        let waits = self.state.indexes.listening.matching(&cause.organization, event, &body);
        match firings.list.is_empty() && !firings.filtered && waits.is_empty() {
            true => Err(self.nobody_listens(&cause.organization, event).into()),
            false => Ok(self.broadcast(event, body, cause, false)?.receipt),
        }
    }
}
