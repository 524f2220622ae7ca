//! A restored run may have gone on in the original, so a step that would change something waits for a person's release.

use stepwell_ambient::HashSet;
use stepwell_model::{Code, Failure, Retry, Timestamp, WaitingOn};

use crate::{Call, Handle, Request, RunContext};

#[derive(Default)]
pub(crate) struct Release {
    /// The steps that wait for it.
    held: Vec<Call>,
    /// The keys that `step.idempotencyKey` has given out while the run needed a release.
    pub named_keys: HashSet<String>,
}

impl RunContext {
    /// Only a key from the engine is known to be the one that the original would have sent. A library's may be random.
    pub(crate) fn must_hold_request(&self, call: Call, request: &Request) -> bool {
        let Some(needs_release) = self.effects.needs_release() else { return false };
        let Some(header) = request.key_header().filter(|_| needs_release.same_keys) else { return true };
        let mut own_keys = self.step_key(call).into_iter().chain(self.release.named_keys.iter().cloned());
        !own_keys.any(|key| header.contains(&key))
    }

    /// Ends the attempt without counting it as a failure. The step begins another once the run is released.
    pub(crate) fn hold_try(&mut self, handle: Handle, now: Timestamp) {
        let why = Failure::new(Code::Cancelled, "CancelledError", "the run was restored, and has not been released");
        let step = &self.steps[&self.tries[&handle].call];
        if step.stopped || step.withdrawn {
            return self.interrupt(handle, why, Retry::Never, now);
        }
        self.abort(handle, Box::new(why));
        self.announce_tries();
        if let Some(running) = self.close_try(handle, now) {
            self.hold_step(running.call);
        }
    }

    pub(crate) fn hold_step(&mut self, call: Call) {
        self.release.held.push(call);
        self.asks.waits.insert((WaitingOn::Release, call));
    }

    pub(crate) fn release_steps(&mut self, now: Timestamp) {
        for call in std::mem::take(&mut self.release.held) {
            // A step that has ended meanwhile is no longer among the waits.
            if self.asks.waits.remove(&(WaitingOn::Release, call)) {
                self.retry(call, now);
            }
        }
    }
}
