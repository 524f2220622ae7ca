//! Keeping a recorder from writing commits of a journal that NATS has lost meanwhile.
//!
//! A shard is rebuilt from the store as it is. A write that came after that would put the store ahead of the rebuild.

use std::time::Duration;

use stepwell_bus::journal::{Broken, Journal};
use stepwell_bus::persist;
use tokio::time::Instant;

const VALID_FOR: Duration = Duration::from_secs(1);
/// From a look at the store after a loss, until another recorder's last write has landed.
pub(crate) const RUN_OUT_AFTER: Duration = Duration::from_secs(3);

pub(crate) struct Licence {
    journal: Journal,
    /// Nothing for a recorder that is alone, and so does the rebuild after its own last write.
    renewed: Option<Instant>,
}

impl Licence {
    /// The journal has just been seen.
    pub fn new(journal: Journal, sole: bool) -> Self {
        Self { journal, renewed: (!sole).then(Instant::now) }
    }

    /// Call it just before each write of commits up to `sequence`.
    pub async fn check(&mut self, sequence: u64) -> Result<(), Broken> {
        if self.renewed.is_some_and(|renewed| renewed.elapsed() >= VALID_FOR) {
            let asked = Instant::now();
            persist("find the journal's end", || self.journal.reaches(sequence)).await?;
            self.renewed = Some(asked);
        }
        Ok(())
    }
}
