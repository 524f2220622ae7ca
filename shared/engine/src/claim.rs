//! Giving a run to an executor, and taking it from one that has stopped.

use stepwell_model::command::{Claim, Claimed, Dispatch, Grant};
use stepwell_model::{Code, Ending, Event, Fact, FactKind, Failure, Phase, Run, Timestamp};

use crate::state::{HotRun, extend};
use crate::{Context, State, read};

/// After this many stops in a row a run executes alone, so that one more is known to be its own doing.
const STOPS_BEFORE_ALONE: u32 = 2;

pub(crate) fn decide(state: &State, claim: Claim, context: &Context, events: &mut Vec<Event>) -> Claimed {
    let Some(hot) = state.runs.get(&claim.dispatch.run) else { return Claimed::Gone };
    let run = &hot.run;
    let (mut facts, stops) = match run.phase {
        Phase::Ready if claim.dispatch.claim == run.claims + 1 => (Vec::new(), run.stops_in_a_row),
        // The same claim again: its answer was lost.
        Phase::Claimed { holder, .. } if holder == claim.holder => return grant(state, hot, &[]),
        // A redelivery is only a suspicion. The holder's silence is the verdict.
        Phase::Claimed { holder, .. } if claim.dispatch.claim <= run.claims => {
            if !(context.is_silent)(holder.executor) {
                return if claim.dispatch.claim == run.claims { Claimed::StillHeld } else { Claimed::Gone };
            }
            (lose_holder(run, context.now), run.stops_in_a_row + 1)
        }
        _ => return Claimed::Gone,
    };
    let reply = if stops > STOPS_BEFORE_ALONE || state.catalog.is_paused(&run.organization, &run.workflow) {
        Claimed::Gone
    } else if stops == STOPS_BEFORE_ALONE && !claim.alone {
        Claimed::OnlyAlone(Dispatch { claim: run.claims + 1, ..claim.dispatch })
    } else {
        facts.push(Fact { at: context.now, kind: FactKind::Claimed(claim.holder) });
        grant(state, hot, &facts)
    };
    if !facts.is_empty() {
        events.push(extend(run, facts));
    }
    reply
}

fn grant(state: &State, hot: &HotRun, new: &[Fact]) -> Claimed {
    let version = state.version_of(&hot.run);
    Claimed::Granted(Grant {
        code: version.code,
        read_only: version.read_only,
        history: read::history_page(hot, new, 0),
    })
}

pub(crate) fn lose_holder(run: &Run, at: Timestamp) -> Vec<Fact> {
    let mut facts = vec![Fact { at, kind: FactKind::HolderLost }];
    if run.stops_in_a_row >= STOPS_BEFORE_ALONE {
        let message = "the executor of this run stopped three times in a row with no step finished in between, \
                       the last time with nothing else running";
        let failure = Failure::new(Code::WorkerStopped, "WorkerStopped", message);
        facts.push(Fact { at, kind: FactKind::Ended(Ending::Failed(Box::new(failure))) });
    }
    facts
}
