//! Taking no batch of commands after a later one of its link.
//!
//! A claim that was refused as a repeat could otherwise be granted later, to a holder that will never know. What an
//! earlier leader has taken is unknown, so a link must first have heard from this one.

use std::time::Duration;

use stepwell_ambient::HashMap;
use stepwell_bus::link::Stamp;
use stepwell_model::{Digest, Position};
use tokio::time::Instant;

/// Far longer than NATS holds a message for a connection that is silent.
const KEPT_FOR: Duration = Duration::from_secs(3600);

pub struct Stamps {
    pub term: Position,
    latest: HashMap<Digest, (u64, Instant)>,
}

impl Stamps {
    pub fn new(term: Position) -> Self {
        Self { term, latest: HashMap::default() }
    }

    pub fn admit(&mut self, Stamp { link, number, term }: Stamp) -> bool {
        let is_new = term == self.term && self.latest.get(&link).is_none_or(|(latest, _)| number > *latest);
        self.latest.extend(is_new.then(|| (link, (number, Instant::now()))));
        is_new
    }

    pub fn forget_old(&mut self) {
        self.latest.retain(|_, (_, at)| at.elapsed() < KEPT_FOR);
    }
}

#[test]
fn late_and_repeated_batches_and_those_for_another_leader_are_not_taken() {
    let (term, earlier) = (Position::default().plus(9), Position::default().plus(2));
    let (mut stamps, [one, other]) = (Stamps::new(term), [Digest::random(), Digest::random()]);
    let batches = [(one, 4, earlier), (one, 6, term), (one, 5, term), (one, 6, term), (other, 1, term), (one, 7, term)];
    let taken = batches.map(|(link, number, term)| stamps.admit(Stamp { link, number, term }));
    assert_eq!(taken, [false, true, false, false, true, true]);
}
