//! A step's rate limit. Each attempt asks the scheduler for a slot, which is a start time that is spaced apart from the
//! slots of all runs.

use std::time::Duration;

use stepwell_model::{Digest, HistoryEventKind, Rate, StepEvent, StepId, Timestamp};

use crate::steps::timers::Timer;
use crate::{Call, RunContext};

/// A slot expires after this time. Attempts that all missed their slots, for example after an outage, would otherwise
/// start together.
const STALE_AFTER: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug)]
pub struct RateLimit {
    /// The steps of an organization that have the same key share the limit.
    key: Digest,
    /// The time between two attempts.
    spacing: Duration,
}

/// The slot of a step's next attempt.
#[derive(Default)]
pub(crate) struct RateLimitState {
    slot: Slot,
    requests: u32,
}

#[derive(Clone, Copy, Default)]
enum Slot {
    #[default]
    None,
    Requested,
    Granted(Timestamp),
}

impl RateLimit {
    /// A limit with no key of its own is shared only by this step of this workflow.
    pub(crate) fn new(rate: &Rate<String>, workflow: &str, step: &str) -> Self {
        let key = match &rate.key {
            Some(key) => Digest::of(&[key.as_bytes()]),
            None => Digest::of(&[workflow.as_bytes(), step.as_bytes()]),
        };
        Self { key, spacing: rate.spacing() }
    }
}

impl RateLimitState {
    pub fn request(&mut self) {
        self.slot = Slot::Requested;
        self.requests += 1;
    }
}

impl RunContext {
    /// Queues a step that is due for an attempt, or first asks for a rate-limit slot if the step needs one.
    pub(crate) fn make_startable(&mut self, call: Call, now: Timestamp) {
        let step = &mut self.steps[call];
        let Some(RateLimit { key, spacing }) = step.options.rate_limit else {
            return self.steps.push_startable(call);
        };
        let state = &mut step.progress.rate_limit;
        match state.slot {
            // An attempt asks for a new slot only once, so that a slow executor cannot keep it waiting for ever.
            Slot::Granted(at) if now < at + STALE_AFTER || state.requests > 1 => {
                *state = RateLimitState::default();
                self.steps.push_startable(call);
            }
            Slot::Requested => self.commands.await_slot(step.id.clone(), call),
            Slot::None | Slot::Granted(_) => {
                state.request();
                let id = step.id.clone();
                self.commands.await_slot(id.clone(), call);
                self.record(
                    HistoryEventKind::Step { step: id, event: StepEvent::RateSlotRequested { key, spacing } },
                    now,
                );
            }
        }
    }

    pub(crate) fn slot_granted(&mut self, id: &StepId, at: Timestamp) {
        if let Some(call) = self.commands.stop_awaiting_slot(id) {
            self.steps[call].progress.rate_limit.slot = Slot::Granted(at);
            self.set_timer(call, at, Timer::RateLimit(call));
        }
    }
}
