//! The limits on a run's history.

use stepwell_model::{Code, Ending, Failure, HistorySize, RunId};

use crate::Decider;

impl Decider<'_> {
    /// Terminates the run if its history exceeds a limit. Returns whether it did.
    pub(crate) fn enforce_limits(&mut self, id: RunId) -> bool {
        let Some((limit, value)) = self.exceeded_limit(self.run(id).size) else { return false };
        let failure =
            Failure::limit(Code::HistoryLimit, limit, value, "use run.continueAsNew before a history is that long");
        self.end(id, Ending::Terminated(Box::new(failure)));
        true
    }

    /// Returns the name and the value of a limit that a history of this size exceeds.
    pub(crate) fn exceeded_limit(&self, size: HistorySize) -> Option<(&'static str, u64)> {
        let limits = self.context.limits;
        let all = [
            ("historyEvents", u64::from(limits.history_events), u64::from(size.events)),
            ("historyBytes", limits.history_bytes, size.bytes),
            ("historyBlobBytes", limits.history_blob_bytes, size.blob_bytes),
        ];
        all.into_iter().find(|(_, limit, used)| used > limit).map(|(name, limit, _)| (name, limit))
    }
}
