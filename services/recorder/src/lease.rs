//! Prevents a recorder from writing commits of a journal that NATS has since lost.
//!
//! After a loss, the shard is rebuilt from what the store holds. A later write would put the store ahead of the rebuilt
//! shard.

use std::time::Duration;

use stepwell_bus::journal::{Journal, JournalError};
use stepwell_bus::retry_forever;
use tokio::time::Instant;

const VALID_FOR: Duration = Duration::from_secs(1);
/// How long a recorder waits after it notices a loss, so that another recorder's last write can reach the store.
pub(crate) const LEASE_EXPIRY_WAIT: Duration = Duration::from_secs(3);

/// Permission to write, which lasts for a short time after the journal was last seen to exist.
pub(crate) struct Lease {
    journal: Journal,
    /// When the journal was last seen. This is `None` for a sole recorder, which needs no lease because it allows the
    /// rebuild only after its own last write.
    renewed: Option<Instant>,
}

impl Lease {
    /// Starts a lease. The caller must have just seen the journal.
    pub fn new(journal: Journal, sole: bool) -> Self {
        Self { journal, renewed: (!sole).then(Instant::now) }
    }

    /// Renews the lease if it has expired. Call this just before each write of commits up to `sequence`.
    pub async fn check(&mut self, sequence: u64) -> Result<(), JournalError> {
        if self.renewed.is_some_and(|renewed| renewed.elapsed() >= VALID_FOR) {
            let requested_at = Instant::now();
            retry_forever("find the journal's end", || self.journal.end_if_reaches(sequence)).await?;
            self.renewed = Some(requested_at);
        }
        Ok(())
    }
}
