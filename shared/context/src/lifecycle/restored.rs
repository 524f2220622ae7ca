//! A restored run may have gone on in the original, so a step that would change something waits for a person's release.

use stepwell_model::{Code, Failure, Retry, Timestamp, WaitingOn};

use crate::{Call, Handle, Request, RunContext};

impl RunContext {
    /// Only a key from the engine is known to be the one that the original would have sent. A library's may be random.
    pub(crate) fn must_hold_request(&self, call: Call, request: &Request) -> bool {
        let Some(needs_release) = self.effects.needs_release() else { return false };
        let Some(header) = request.key_header().filter(|_| needs_release.same_keys) else { return true };
        let has_step_key = self.step_key(call).is_some_and(|key| header.contains(&key));
        !has_step_key && !self.keys.has_named_key_in(header)
    }

    /// Ends the attempt without counting it as a failure. The step begins another once the run is released.
    pub(crate) fn hold_attempt(&mut self, handle: Handle, now: Timestamp) {
        let why = Failure::new(Code::Cancelled, "CancelledError", "the run was restored, and has not been released");
        let step = &self.steps[self.attempts[handle].call];
        if step.stopped || step.withdrawn {
            return self.interrupt(handle, why, Retry::Never, now);
        }
        self.abort(handle, Box::new(why));
        self.record_attempt_starts();
        if let Some(running) = self.close_attempt(handle, now) {
            self.waits.hold_until_release(running.call);
        }
    }

    pub(crate) fn release_steps(&mut self, now: Timestamp) {
        for call in self.waits.take_held() {
            // A step that has ended meanwhile is no longer among the waits.
            if self.waits.remove(WaitingOn::Release, call) {
                self.retry(call, now);
            }
        }
    }
}
