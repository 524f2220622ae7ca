//! After a restore, a run may have gone on in the original. Its changes wait until a person releases it.

use stepwell_model::{Arrival, Code, FactKind, NeedsRelease, Refusal, RunId, Timestamp};

use crate::Decider;

impl Decider<'_> {
    pub(crate) fn release(&mut self, id: RunId) -> Result<(), Refusal> {
        if !self.run(id).needs_release() {
            let message = format!("run {id} needs no release: it was not restored, or has been released already");
            return Err(Refusal::new(Code::NothingToRelease, message).about(id));
        }
        self.arrive(id, Arrival::Release);
        Ok(())
    }

    /// A run that had ended before the backup may have been reset in the original too.
    pub(crate) fn hold_reset_of_restored(&mut self, reset: RunId, old_run_ended_at: Timestamp) {
        let restore = self.state.restore.filter(|restore| !restore.original_stopped);
        if restore.and_then(|restore| restore.settled_at).is_some_and(|restored_at| old_run_ended_at < restored_at) {
            self.note(reset, [FactKind::NeedsRelease(NeedsRelease { same_keys: true })]);
        }
    }

    /// The end of the run `ended` has started the run `started`. The original may have done the same, but would have
    /// given that run other idempotency keys.
    pub(crate) fn pass_on_need_of_release(&mut self, ended: RunId, started: RunId) {
        if self.run(ended).needs_release() && self.run(started).claims == 0 {
            self.note(started, [FactKind::NeedsRelease(NeedsRelease { same_keys: false })]);
        }
    }
}
