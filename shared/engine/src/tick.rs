//! What happens because time passed.

use stepwell_model::{Event, Fact, FactKind, Phase};

use crate::claim::lose_holder;
use crate::state::extend;
use crate::{Context, State};

/// Keeps room in each commit for commands, however many runs are due at once.
const EVENTS_MAX: usize = 512;

/// What a tick looks for.
#[derive(Clone, Copy)]
pub enum Due {
    Timers,
    /// Reads every run, so it is for when an executor has gone silent. Redelivery usually moves its runs first.
    SilentHolders,
}

/// Gives a bounded number of events; call it again until it gives none.
pub fn tick(state: &State, due: Due, context: &Context) -> Vec<Event> {
    let at = context.now;
    match due {
        Due::Timers => {
            let due = state.timers.iter().take_while(|(due, _)| *due <= at).take(EVENTS_MAX);
            due.map(|(_, id)| extend(&state.runs[id].run, vec![Fact { at, kind: FactKind::Woken }])).collect()
        }
        Due::SilentHolders => state
            .runs()
            .filter(|run| matches!(run.phase, Phase::Claimed { holder, .. } if (context.is_silent)(holder.executor)))
            .take(EVENTS_MAX)
            .map(|run| extend(run, lose_holder(run, at)))
            .collect(),
    }
}
