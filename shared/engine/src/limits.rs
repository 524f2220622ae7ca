//! The limits on a run's history.

use stepwell_model::{Code, Ending, Failure, RunId};

use crate::Decider;

impl Decider<'_> {
    /// Gives whether the run was terminated.
    pub(crate) fn enforce_limits(&mut self, id: RunId) -> bool {
        let (run, limits) = (self.run(id), self.context.limits);
        let over = [
            ("historyEvents", u64::from(limits.history_events), u64::from(run.size.events)),
            ("historyBytes", limits.history_bytes, run.size.bytes),
            ("historyBlobBytes", limits.history_blob_bytes, run.size.blob_bytes),
            ("signalsPerRun", limits.signals_per_run.into(), run.ties().signals.into()),
            ("updatesPerRun", limits.updates_per_run.into(), run.ties().updates.into()),
        ];
        let Some((limit, value, _)) = over.into_iter().find(|(_, limit, used)| used > limit) else { return false };
        let failure =
            Failure::limit(Code::HistoryLimit, limit, value, "use run.continueAsNew before a history is that long");
        self.end(id, Ending::Terminated(Box::new(failure)));
        true
    }
}
