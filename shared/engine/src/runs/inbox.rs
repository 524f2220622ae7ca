//! Delivers inbox messages, which reach a run from outside. A message waits in the history until the run's holder
//! passes it to the code.

use stepwell_model::{
    Answer, ApprovalResult, Awaited, Code, Decision, HistoryEvent, HistoryEventId, HistoryEventKind, InboxMessage,
    LookupRequest, Name, Phase, Refusal, Rejection, RunId, StepId, Target, Timestamp,
};

use crate::Decider;
use crate::actions::lookups::{found, look_up};
use crate::runs::start::Cause;

impl Decider<'_> {
    /// Returns the open run that `target` names. The store is needed only to tell an ended run from an unknown one.
    pub(crate) fn open_target(
        &self,
        target: &Target,
        Cause { organization, lookup_result, .. }: &Cause,
    ) -> Result<RunId, Rejection> {
        let needs_lookup = |request| look_up(lookup_result, request);
        let closed = match (self.state.find(organization, target), target) {
            (Some(run), _) if run.is_open() => return Ok(run.id),
            (Some(run), _) => Some(run.id),
            (None, Target::Run(id)) => {
                let stored = found(&lookup_result.runs, id)
                    .ok_or_else(|| needs_lookup(LookupRequest { runs: vec![*id], ..LookupRequest::default() }))?;
                stored.as_ref().map(|_| *id)
            }
            (None, Target::WorkflowId(id)) => {
                let missing =
                    || needs_lookup(LookupRequest { workflow_ids: vec![id.clone()], ..LookupRequest::default() });
                found(&lookup_result.workflow_ids, id).ok_or_else(missing)?.map(|(run, _)| run)
            }
        };
        Err(closed.map_or_else(|| Refusal::no_such_run(target), Refusal::closed).into())
    }

    pub(crate) fn open_with_id(&self, organization: &Name, workflow_id: &str) -> Option<RunId> {
        let run = self.state.find(organization, &Target::WorkflowId(workflow_id.to_owned()));
        run.filter(|run| run.is_open()).map(|run| run.id)
    }

    pub(crate) fn send(&mut self, target: &Target, message: InboxMessage, cause: &Cause) -> Result<RunId, Rejection> {
        let run = self.open_target(target, cause)?;
        self.check_memory()?;
        match &message {
            InboxMessage::Signal(signal) => self.check_room_for_signal(run, signal)?,
            InboxMessage::Update(update) => self.check_room_for_update(run, update)?,
            _ => {}
        }
        self.deliver(run, message);
        Ok(run)
    }

    pub(crate) fn deliver(&mut self, id: RunId, message: InboxMessage) {
        self.deliver_at(id, message, self.context.now);
    }

    pub(crate) fn deliver_at(&mut self, id: RunId, message: InboxMessage, at: Timestamp) {
        let Some(run) = self.state.open_run(id) else { return };
        let wakes =
            matches!(&run.phase, Phase::Waiting(wait) if wait.signals || !matches!(message, InboxMessage::Signal(_)));
        let woken = wakes.then_some(HistoryEvent { at: self.context.now, kind: HistoryEventKind::Woken });
        self.extend(
            id,
            [HistoryEvent { at, kind: HistoryEventKind::MessageReceived(Box::new(message)) }]
                .into_iter()
                .chain(woken)
                .collect(),
        );
    }

    pub(crate) fn answer(&mut self, id: RunId, step: StepId, answer: Answer) {
        self.deliver(id, InboxMessage::Answer { step, answer });
    }

    pub(crate) fn decide_approval(
        &mut self,
        id: HistoryEventId,
        decision: Decision,
        comment: Option<String>,
        cause: &Cause,
    ) -> Result<RunId, Refusal> {
        let run = self.state.find(&cause.organization, &Target::Run(id.run));
        let mut pending = run.into_iter().flat_map(|run| &run.state().pending);
        let open = pending.find(|pending| matches!(pending.what, Awaited::Approval { index, .. } if index == id.index));
        let step = open
            .ok_or_else(|| Refusal::new(Code::ApprovalNotFound, format!("there is no approval {id}")))?
            .step
            .clone();
        let result = ApprovalResult { decision, by: Some(cause.origin_ref.clone()), comment, at: self.context.now };
        self.answer(id.run, step, Answer::Decided(result));
        Ok(id.run)
    }
}
