//! The lease on a shard, which is kept in its journal: each commit renews it.
//!
//! A standby takes over by appending to a journal that has been quiet for long. Whether it wins is decided by the
//! journal's fence alone. The times here only make sure that a leader which has been replaced, and does not know it
//! yet, answers nothing from its own memory.

use std::time::Duration;
use tokio::time::Instant;

/// From the moment at which the leader began an append that succeeded. Then it commits again before it answers.
const VALID_FOR: Duration = Duration::from_secs(1);
/// From the moment at which a standby read that append.
pub const TAKE_OVER_AFTER: Duration = Duration::from_secs(4);

pub struct Lease {
    renewed: Instant,
    sole: bool,
}

impl Lease {
    pub fn new(renewed: Instant, sole: bool) -> Self {
        Self { renewed, sole }
    }

    pub fn renew(&mut self, append_began: Instant) {
        self.renewed = append_began;
    }

    pub fn age(&self) -> Duration {
        self.renewed.elapsed()
    }

    pub fn has_run_out(&self) -> bool {
        !self.sole && self.age() >= VALID_FOR
    }
}
