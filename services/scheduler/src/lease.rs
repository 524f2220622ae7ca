//! The leader's lease on a shard. The lease is stored in the shard's journal, and each commit renews it.
//!
//! A standby takes over by appending to a journal that has been idle for long enough. Only the journal's fencing
//! decides whether it wins. The durations here just make sure that a leader which has been replaced, and does not know
//! it yet, answers nothing from its own memory.

use std::time::Duration;
use tokio::time::Instant;

/// How long the lease lasts, counted from the start of the leader's last successful append. After that, the leader
/// commits again before it answers.
const VALID_FOR: Duration = Duration::from_secs(1);
/// How long a standby waits before it takes over, counted from when it read the leader's last append.
pub const TAKE_OVER_AFTER: Duration = Duration::from_secs(4);

pub struct Lease {
    renewed: Instant,
    sole: bool,
}

impl Lease {
    pub fn new(renewed: Instant, sole: bool) -> Self {
        Self { renewed, sole }
    }

    pub fn renew(&mut self, append_started_at: Instant) {
        self.renewed = append_started_at;
    }

    pub fn age(&self) -> Duration {
        self.renewed.elapsed()
    }

    pub fn has_expired(&self) -> bool {
        !self.sole && self.age() >= VALID_FOR
    }
}
