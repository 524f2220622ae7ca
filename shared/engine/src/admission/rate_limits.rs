//! Rate limiters, which space out the starts of a throttled workflow and the attempts of rate-limited steps.

use std::collections::BTreeSet;
use std::time::Duration;

use stepwell_ambient::HashMap;
use stepwell_model::{Digest, JournalEvent, Timestamp};

use crate::Decider;
use crate::admission::queues::AdmissionQueueId;

/// A timer may fire this late without losing a rate-limit slot. Otherwise high rates could not be reached.
const SLACK: Duration = Duration::from_millis(2);

/// The time of the next free rate-limit slot for each key. A key is forgotten once that time has passed.
#[derive(Default)]
pub(crate) struct RateLimiters {
    next: HashMap<Digest, Timestamp>,
    by_time: BTreeSet<(Timestamp, Digest)>,
}

impl RateLimiters {
    pub fn next(&self, key: Digest) -> Timestamp {
        self.next.get(&key).copied().unwrap_or_default()
    }

    pub fn apply(&mut self, key: Digest, next: Timestamp) {
        if let Some(earlier) = self.next.insert(key, next) {
            self.by_time.remove(&(earlier, key));
        }
        self.by_time.insert((next, key));
    }

    pub fn forget(&mut self, now: Timestamp) {
        while let Some((_, key)) = self.by_time.first().copied().filter(|(next, _)| *next + SLACK < now) {
            self.by_time.pop_first();
            self.next.remove(&key);
        }
    }
}

pub(crate) fn throttle_key(AdmissionQueueId { organization, workflow, key, .. }: &AdmissionQueueId) -> Digest {
    Digest::of(&[b"throttle", organization.as_bytes(), workflow.as_bytes(), key.as_bytes()])
}

impl Decider<'_> {
    /// Reserves the key's next free rate-limit slot, and returns its time.
    pub(crate) fn reserve_rate_slot(&mut self, key: Digest, spacing: Duration) -> Timestamp {
        let at = self.context.now;
        let free = self.state.rate_limiters.next(key);
        let slot = if free + SLACK >= at { free } else { at };
        self.emit(JournalEvent::RateSlotTaken { key, at, next: slot + spacing });
        slot
    }
}
