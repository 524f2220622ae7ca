//! Rejects a batch of commands that arrives after a later batch from the same link.
//!
//! Otherwise a claim that was refused as a duplicate could be granted later, to a holder that would never find out.
//! This leader does not know which batches an earlier leader accepted, so it accepts a batch only if the link has
//! already learned the current term.

use std::time::Duration;

use stepwell_ambient::HashMap;
use stepwell_bus::link::BatchStamp;
use stepwell_model::{Digest, Position};
use tokio::time::Instant;

/// How long a link is remembered. This is far longer than NATS holds a message for a silent connection.
const RETAINED_FOR: Duration = Duration::from_secs(3600);

pub struct Stamps {
    pub term: Position,
    latest: HashMap<Digest, (u64, Instant)>,
}

impl Stamps {
    pub fn new(term: Position) -> Self {
        Self { term, latest: HashMap::default() }
    }

    pub fn admit(&mut self, BatchStamp { link, number, term }: BatchStamp) -> bool {
        let is_new = term == self.term && self.latest.get(&link).is_none_or(|(latest, _)| number > *latest);
        if is_new {
            self.latest.insert(link, (number, Instant::now()));
        }
        is_new
    }

    pub fn forget_old(&mut self) {
        self.latest.retain(|_, (_, at)| at.elapsed() < RETAINED_FOR);
    }
}

#[test]
fn late_batches_duplicates_and_batches_for_another_leader_are_rejected() {
    let term = Position::default().plus(9);
    let earlier = Position::default().plus(2);
    let mut stamps = Stamps::new(term);
    let one = Digest::random();
    let other = Digest::random();
    let batches = [(one, 4, earlier), (one, 6, term), (one, 5, term), (one, 6, term), (other, 1, term), (one, 7, term)];
    let accepted = batches.map(|(link, number, term)| stamps.admit(BatchStamp { link, number, term }));
    assert_eq!(accepted, [false, true, false, false, true, true]);
}
