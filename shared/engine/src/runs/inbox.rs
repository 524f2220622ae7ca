//! Delivers inbox messages, which reach a run from outside. A message waits in the history until the run's holder
//! passes it to the code.

use stepwell_model::{
    Answer, Arrival, Awaited, Code, Decision, Fact, FactId, FactKind, Name, NotDone, Phase, Refusal, RunId, StepId,
    Target, Timestamp, Verdict, Wanted,
};

use crate::Decider;
use crate::actions::lookups::{found, look_up};
use crate::runs::start::Cause;

impl Decider<'_> {
    /// Returns the open run that `target` names. The store is needed only to tell an ended run from an unknown one.
    pub(crate) fn open_target(
        &self,
        target: &Target,
        Cause { organization, evidence, .. }: &Cause,
    ) -> Result<RunId, NotDone> {
        let needs_lookup = |request| look_up(evidence, request);
        let closed = match (self.state.find(organization, target), target) {
            (Some(run), _) if run.is_open() => return Ok(run.id),
            (Some(run), _) => Some(run.id),
            (None, Target::Run(id)) => {
                let stored = found(&evidence.runs, id)
                    .ok_or_else(|| needs_lookup(Wanted { runs: vec![*id], ..Wanted::default() }))?;
                stored.as_ref().map(|_| *id)
            }
            (None, Target::WorkflowId(id)) => {
                let missing = || needs_lookup(Wanted { workflow_ids: vec![id.clone()], ..Wanted::default() });
                found(&evidence.workflow_ids, id).ok_or_else(missing)?.map(|(run, _)| run)
            }
        };
        Err(closed.map_or_else(|| Refusal::no_such_run(target), Refusal::closed).into())
    }

    pub(crate) fn open_with_id(&self, organization: &Name, workflow_id: &str) -> Option<RunId> {
        let run = self.state.find(organization, &Target::WorkflowId(workflow_id.to_owned()));
        run.filter(|run| run.is_open()).map(|run| run.id)
    }

    pub(crate) fn send(&mut self, target: &Target, arrival: Arrival, cause: &Cause) -> Result<RunId, NotDone> {
        let run = self.open_target(target, cause)?;
        self.check_memory()?;
        match &arrival {
            Arrival::Signal(signal) => self.check_room_for_signal(run, signal)?,
            Arrival::Update(update) => self.check_room_for_update(run, update)?,
            _ => {}
        }
        self.deliver(run, arrival);
        Ok(run)
    }

    pub(crate) fn deliver(&mut self, id: RunId, arrival: Arrival) {
        self.deliver_at(id, arrival, self.context.now);
    }

    pub(crate) fn deliver_at(&mut self, id: RunId, arrival: Arrival, at: Timestamp) {
        let Some(run) = self.state.open_run(id) else { return };
        let wakes =
            matches!(&run.phase, Phase::Waiting(wait) if wait.signals || !matches!(arrival, Arrival::Signal(_)));
        let woken = wakes.then_some(Fact { at: self.context.now, kind: FactKind::Woken });
        self.extend(id, [Fact { at, kind: FactKind::Arrived(Box::new(arrival)) }].into_iter().chain(woken).collect());
    }

    pub(crate) fn answer(&mut self, id: RunId, step: StepId, answer: Answer) {
        self.deliver(id, Arrival::Answer { step, answer });
    }

    pub(crate) fn decide_approval(
        &mut self,
        id: FactId,
        decision: Decision,
        comment: Option<String>,
        cause: &Cause,
    ) -> Result<RunId, Refusal> {
        let run = self.state.find(&cause.organization, &Target::Run(id.run));
        let mut pending = run.into_iter().flat_map(|run| &run.ties().pending);
        let open =
            pending.find(|pending| matches!(pending.what, Awaited::Approval { place: index, .. } if index == id.place));
        let step = open
            .ok_or_else(|| Refusal::new(Code::ApprovalNotFound, format!("there is no approval {id}")))?
            .step
            .clone();
        let result = Verdict { decision, by: Some(cause.origin_ref.clone()), comment, at: self.context.now };
        self.answer(id.run, step, Answer::Decided(result));
        Ok(id.run)
    }
}
