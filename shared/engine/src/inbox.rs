//! What reaches a run from outside. It waits in the history until a holder gives it to the code.

use stepwell_model::action::{NotDone, Target};
use stepwell_model::{
    Answer, ApprovalId, Arrival, Awaited, Code, Decision, Fact, FactKind, Name, Phase, Refusal, RunId, StepId,
    Timestamp, Verdict,
};

use crate::Decider;
use crate::start::Cause;

impl Decider<'_> {
    /// The sender must look in the store to tell a run that has ended from one that never was.
    pub(crate) fn open_target(&self, organization: &Name, target: &Target) -> Result<RunId, Refusal> {
        match self.state.find(organization, target) {
            Some(run) if run.is_open() => Ok(run.id),
            Some(run) => Err(Refusal::closed(run)),
            None => Err(Refusal::new(Code::RunNotFound, format!("there is no open run with {target}"))),
        }
    }

    pub(crate) fn send(&mut self, organization: &Name, target: &Target, arrival: Arrival) -> Result<RunId, NotDone> {
        let run = self.open_target(organization, target)?;
        self.check_memory()?;
        self.arrive(run, arrival);
        Ok(run)
    }

    pub(crate) fn arrive(&mut self, id: RunId, arrival: Arrival) {
        self.arrive_at(id, arrival, self.context.now);
    }

    pub(crate) fn arrive_at(&mut self, id: RunId, arrival: Arrival, at: Timestamp) {
        let Some(run) = self.state.open_run(id) else { return };
        let is_sent = matches!(arrival, Arrival::Signal(_) | Arrival::Update(_));
        let wakes =
            matches!(&run.phase, Phase::Waiting(wait) if wait.signals || !matches!(arrival, Arrival::Signal(_)));
        let woken = wakes.then_some(Fact { at: self.context.now, kind: FactKind::Woken });
        self.extend(id, [Fact { at, kind: FactKind::Arrived(Box::new(arrival)) }].into_iter().chain(woken).collect());
        if is_sent {
            self.enforce_limits(id);
        }
    }

    pub(crate) fn answer(&mut self, id: RunId, step: StepId, answer: Answer) {
        self.arrive(id, Arrival::Answer(step, answer));
    }

    pub(crate) fn decide_approval(
        &mut self,
        id: ApprovalId,
        decision: Decision,
        comment: Option<String>,
        cause: &Cause,
    ) -> Result<RunId, Refusal> {
        let run = self.state.find(&cause.organization, &Target::Run(id.run));
        let mut pending = run.into_iter().flat_map(|run| &run.ties().pending);
        let open = pending.find(|pending| matches!(pending.what, Awaited::Approval { place, .. } if place == id.place));
        let step = open
            .ok_or_else(|| Refusal::new(Code::ApprovalNotFound, format!("there is no approval {id}")))?
            .step
            .clone();
        let verdict = Verdict { decision, by: Some(cause.origin_ref.clone()), comment, at: self.context.now };
        self.answer(id.run, step, Answer::Decided(verdict));
        Ok(id.run)
    }
}
