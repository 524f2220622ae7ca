//! A step's rate limit: each try asks the scheduler for its time, which spaces it among those of all runs.

use std::time::Duration;

use stepwell_model::{Digest, FactKind, Rate, StepFact, Timestamp};

use crate::timers::Timer;
use crate::{Call, RunContext};

/// Tries that all missed their times, as after an outage, would otherwise begin together.
const STALE_AFTER: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Turn {
    #[default]
    None,
    Asked,
    Given(Timestamp),
}

/// Who shares the limit, within the organization, and the time between two tries.
pub type RateLimit = (Digest, Duration);

impl RunContext {
    /// With no key of its own, it is shared by this step of this workflow only.
    pub fn rate_limit(&self, rate: &Rate<String>, step: &str) -> RateLimit {
        let own = || Digest::of(&[self.acceptance.workflow.as_bytes(), step.as_bytes()]);
        (rate.key.as_ref().map_or_else(own, |key| Digest::of(&[key.as_bytes()])), rate.spacing())
    }

    /// The step is due for a try.
    pub(crate) fn make_startable(&mut self, call: Call, now: Timestamp) {
        let step = self.steps.get_mut(&call).expect("only an unfinished step is tried");
        let (progress, Some((key, spacing))) = (&mut step.progress, step.options.rate_limit) else {
            return self.startable.push_back(call);
        };
        match progress.turn {
            // It asks again only once, so that a slow executor cannot keep it waiting for ever.
            Turn::Given(at) if now < at + STALE_AFTER || progress.turns_asked > 1 => {
                (progress.turn, progress.turns_asked) = (Turn::None, 0);
                self.startable.push_back(call);
            }
            Turn::Asked => drop(self.asks.turns_asked.insert(step.id.clone(), call)),
            Turn::None | Turn::Given(_) => {
                (progress.turn, progress.turns_asked) = (Turn::Asked, progress.turns_asked + 1);
                let id = step.id.clone();
                self.asks.turns_asked.insert(id.clone(), call);
                self.record(FactKind::Step(id, StepFact::TurnAsked { key, spacing }), now);
            }
        }
    }

    pub(crate) fn turn_given(&mut self, id: &stepwell_model::StepId, at: Timestamp) {
        if let Some(call) = self.asks.turns_asked.remove(id) {
            self.steps.entry(call).and_modify(|step| step.progress.turn = Turn::Given(at));
            self.set_timer(call, at, Timer::Turn(call));
        }
    }
}
