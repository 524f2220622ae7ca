//! What becomes of open runs when a shard was rebuilt from the store, and some of its past is unknown.

use stepwell_model::{Code, Ending, Event, Fact, FactKind, Failure, Phase, Rebuild, Timestamp};

use crate::State;
use crate::state::extend;

/// The events that must be committed before the shard does anything else. They may take several commits: if only some
/// get through, this gives the rest.
pub fn settle(state: &State, now: Timestamp) -> Vec<Event> {
    let Some(rebuild) = state.rebuild.filter(|rebuild| !rebuild.settled) else { return Vec::new() };
    let cause = if rebuild.restored { "the engine was restored from a backup" } else { "NATS lost its data" };
    let message = format!(
        "{cause}, and what happened between {} and {} is unknown; this run may have changed something in that time",
        rebuild.recorded_until, rebuild.at,
    );
    let failed =
        FactKind::Ended(Ending::Failed(Box::new(Failure::new(Code::ProgressUnknown, "ProgressUnknown", message))));
    let verdicts = state.runs().filter_map(|run| {
        let harmless = state.version_of(run).read_only;
        let kind = match run.phase {
            Phase::Claimed { .. } if harmless => FactKind::HandedBack,
            Phase::Claimed { .. } => failed.clone(),
            Phase::Ended { .. } => return None,
            // It was asleep the whole time.
            Phase::Waiting(wait) if wait.until > Some(rebuild.at) => return None,
            // Restored workflows are paused, so an operator decides.
            _ if harmless || rebuild.restored => return None,
            _ => failed.clone(),
        };
        Some(extend(run, vec![Fact { at: now, kind }]))
    });
    verdicts.chain([Event::Rebuilt(Rebuild { settled: true, ..rebuild })]).collect()
}
