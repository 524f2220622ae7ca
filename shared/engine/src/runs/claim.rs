//! Grants a run to an executor, and takes it back from an executor that has stopped.

use stepwell_model::messages::{Claim, Claimed, Dispatch, Grant};
use stepwell_model::{Code, Ending, Failure, HistoryEventKind, Phase, RunId};

use crate::Decider;
use crate::state::queries;

/// After losing this many holders in a row, a run executes exclusively. If its executor stops again, the run is known
/// to be the cause.
const LOST_HOLDERS_BEFORE_EXCLUSIVE: u32 = 2;

impl Decider<'_> {
    pub(crate) fn claim(&mut self, claim: Claim) -> Claimed {
        let Dispatch { run: id, claim: number, .. } = claim.dispatch;
        let Some(run) = self.state.run(id) else { return Claimed::Gone };
        let is_of_pool = self.state.pool_of(&run.organization) == claim.pool;
        match run.phase {
            Phase::Ready if number == run.claims + 1 => {}
            // The holder has repeated its claim, because the reply was lost.
            Phase::Claimed { holder, .. } if holder == claim.holder => return self.grant(id, claim.from),
            // A redelivery only suggests that the holder has stopped. The run moves only if the holder is silent.
            Phase::Claimed { holder, .. } if number <= run.claims => {
                if !(self.context.is_silent)(holder.executor) {
                    return if number == run.claims { Claimed::StillHeld } else { Claimed::Gone };
                }
                self.lose_holder(id);
            }
            _ => return Claimed::Gone,
        }
        self.limit_dispatches(id);
        let run = self.run(id);
        if !self.state.wants_executor(run) || !is_of_pool {
            Claimed::Gone
        } else if run.holders_lost_in_a_row >= LOST_HOLDERS_BEFORE_EXCLUSIVE && !claim.exclusive {
            Claimed::OnlyExclusive(Dispatch { claim: run.claims + 1, ..claim.dispatch })
        } else {
            self.append_history(id, [HistoryEventKind::Claimed(claim.holder)]);
            self.grant(id, claim.from)
        }
    }

    fn limit_dispatches(&mut self, id: RunId) {
        let run = self.run(id);
        let limit = run.parameters().plan.as_ref().and_then(|plan| plan.dispatches_per_run);
        if let Some(limit) = limit.filter(|limit| run.resumes >= *limit && run.is_open() && !run.state().ending_decided)
        {
            let failure =
                Failure::limit(Code::PlanLimit, "dispatchesPerRun", limit, "the run has waited too often for its plan");
            self.end_after_undos(id, Ending::Failed(Box::new(failure)));
        }
    }

    fn grant(&self, id: RunId, from: u32) -> Claimed {
        let run = self.run(id);
        let history = queries::history(self.state, id, from).expect("the run is here");
        let version = self.state.version_of(run);
        Claimed::Granted(Grant {
            claim: run.claims,
            code: version.code,
            read_only: version.definition.read_only,
            history,
            step_defaults: version.definition.step_defaults,
        })
    }

    pub(crate) fn lose_holder(&mut self, id: RunId) {
        self.append_history(id, [HistoryEventKind::HolderLost]);
        if self.run(id).holders_lost_in_a_row > LOST_HOLDERS_BEFORE_EXCLUSIVE {
            let message = "the executor of this run stopped three times in a row with no step finished in between, \
                           the last time with nothing else running";
            self.end(id, Ending::Failed(Box::new(Failure::new(Code::WorkerStopped, "WorkerStopped", message))));
        }
    }
}
