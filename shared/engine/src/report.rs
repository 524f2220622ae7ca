//! Taking facts from a run's holder, in order and without gaps.

use stepwell_model::command::{Report, Reported};
use stepwell_model::{Code, Ending, Event, Fact, FactKind, Failure, HistorySize, Limits, Phase};

use crate::state::extend;
use crate::{Context, State};

pub(crate) fn decide(state: &State, report: Report, context: &Context, events: &mut Vec<Event>) -> Reported {
    let Some(run) = state.run(report.run) else { return Reported::NotHolder };
    let reported = match run.phase {
        Phase::Claimed { holder, reported } if holder == report.holder => reported,
        _ => return Reported::NotHolder,
    };
    if report.offset < reported {
        return Reported::Committed;
    }
    let mut facts = report.facts;
    let Some((last, others)) = facts.split_last() else { return Reported::Invalid };
    let in_order = report.offset == reported && !others.iter().any(|fact| fact.kind.releases());
    if !in_order || !facts.iter().all(|fact| fact.kind.is_reportable()) {
        return Reported::Invalid;
    }

    let mut size = run.size;
    facts.iter().for_each(|fact| size.add(fact));
    let mut reply = Reported::Committed;
    if matches!(last.kind, FactKind::Ended(_)) {
        // A run's times all come from the scheduler's clock, so that they can be compared.
        facts.last_mut().expect("there is a last fact").at = context.now;
    } else if let Some(failure) = over_limit(size, context.limits) {
        facts.push(Fact { at: context.now, kind: FactKind::Ended(Ending::Terminated(Box::new(failure))) });
        reply = Reported::NotHolder;
    }
    events.push(extend(run, facts));
    reply
}

fn over_limit(size: HistorySize, limits: &Limits) -> Option<Failure> {
    let (limit, value, _) = [
        ("historyEvents", u64::from(limits.history_events), u64::from(size.events)),
        ("historyBytes", limits.history_bytes, size.bytes),
        ("historyBlobBytes", limits.history_blob_bytes, size.blob_bytes),
    ]
    .into_iter()
    .find(|(_, limit, used)| used > limit)?;
    Some(Failure::limit(Code::HistoryLimit, limit, value, "split the work over several runs"))
}
