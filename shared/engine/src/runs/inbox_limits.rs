//! Refuses a signal or an update for which a run has no room, so that no sender can end a run by flooding it.

use stepwell_model::{Code, InboxSize, Refusal, Run, RunId, Signal, Update};

use crate::Decider;

/// A message must leave this many times its own size free in the history, or a fifth of the limit if that is less. So a
/// flood leaves the run room for its own work, and a small signal that tells it to stop still gets through.
const HEADROOM_FACTOR: u64 = 1000;

impl Decider<'_> {
    pub(crate) fn check_room_for_signal(&self, id: RunId, signal: &Signal) -> Result<(), Refusal> {
        let run = self.run(id);
        let limit = self.context.limits.signals_per_run;
        // The unread signals include inherited ones. Otherwise a chain that reads slowly would collect ever more.
        if run.state().signals >= limit || run.unread_signals().count >= limit {
            return Err(no_room(run, "signalsPerRun", limit.into()));
        }
        self.check_room_in_history(run, InboxSize::of(&signal.name, &signal.body))
    }

    pub(crate) fn check_room_for_update(&self, id: RunId, update: &Update) -> Result<(), Refusal> {
        let run = self.run(id);
        let limit = self.context.limits.updates_per_run;
        if run.state().updates + run.state().inbox.updates.count >= limit {
            return Err(no_room(run, "updatesPerRun", limit.into()));
        }
        self.check_room_in_history(run, InboxSize::of(&update.name, &update.body))
    }

    /// Checks the history limits. A message counts twice: once when it arrives, and once when the code receives it.
    fn check_room_in_history(&self, run: &Run, new: InboxSize) -> Result<(), Refusal> {
        let limits = self.context.limits;
        let to_read = run.unread_signals().plus(run.state().inbox.updates).plus(new);
        let to_come = to_read.plus(run.signals_to_copy()).plus(new);
        for (name, limit, expected, own) in [
            (
                "historyEvents",
                u64::from(limits.history_events),
                u64::from(run.size.events) + u64::from(to_read.count),
                0,
            ),
            ("historyBytes", limits.history_bytes, run.size.bytes + to_come.bytes, new.bytes),
            ("historyBlobBytes", limits.history_blob_bytes, run.size.blob_bytes + to_come.blob_bytes, new.blob_bytes),
        ] {
            if expected + (own * HEADROOM_FACTOR).min(limit / 5) > limit {
                return Err(no_room(run, name, limit));
            }
        }
        Ok(())
    }
}

fn no_room(run: &Run, name: &str, limit: u64) -> Refusal {
    let message = format!(
        "limit {name}={limit} leaves run {} no room for this; send it again when the run has read what it has and \
         continued as new",
        run.id
    );
    Refusal::new(Code::SignalLimit, message).about(run.id)
}
