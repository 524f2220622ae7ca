//! After a restore, a run may have continued in the original installation. So its side effects wait until a person
//! releases the run.

use stepwell_model::{Code, HistoryEventKind, InboxMessage, NeedsRelease, Refusal, RunId, Timestamp};

use crate::Decider;

impl Decider<'_> {
    pub(crate) fn release(&mut self, id: RunId) -> Result<(), Refusal> {
        if !self.run(id).needs_release() {
            let message = format!("run {id} needs no release: it was not restored, or has been released already");
            return Err(Refusal::new(Code::NothingToRelease, message).about(id));
        }
        self.deliver(id, InboxMessage::Release);
        Ok(())
    }

    /// Makes a reset wait for a release if its old run ended before the restore, because that run may have been reset
    /// in the original installation too.
    pub(crate) fn hold_reset_of_restored(&mut self, reset: RunId, old_run_ended_at: Timestamp) {
        let restore = self.state.restore.filter(|restore| !restore.original_stopped);
        if restore.and_then(|restore| restore.settled_at).is_some_and(|restored_at| old_run_ended_at < restored_at) {
            self.append_history(reset, [HistoryEventKind::NeedsRelease(NeedsRelease { same_keys: true })]);
        }
    }

    /// Passes the need for a release from the run `ended` to the run `started`, which its end has started. The original
    /// installation may have started the same work, but with other idempotency keys.
    pub(crate) fn pass_on_need_of_release(&mut self, ended: RunId, started: RunId) {
        if self.run(ended).needs_release() && self.run(started).claims == 0 {
            self.append_history(started, [HistoryEventKind::NeedsRelease(NeedsRelease { same_keys: false })]);
        }
    }
}
