//! Recent starts, by which a repeated one is known.
//!
//! Older ones are only in the store. A sender says up to which position it has ruled a repeat out, and this memory
//! covers all that is newer, or says that it cannot.

use std::collections::VecDeque;
use std::time::Duration;

use foldhash::HashMap;
use stepwell_model::{Digest, Position, RunId, Timestamp};

/// Long enough that a sender's position is nearly always still covered when its command arrives.
const KEPT_FOR: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct Starts {
    runs: HashMap<Digest, RunId>,
    order: VecDeque<(Position, Timestamp, Digest)>,
    /// Of the newest start that was dropped.
    forgotten: Position,
}

pub(crate) enum Seen {
    Never,
    As(RunId),
    CannotTell,
}

impl Starts {
    pub fn after(forgotten: Position) -> Self {
        Self { forgotten, ..Self::default() }
    }

    pub fn find(&self, key: Digest, checked: Position) -> Seen {
        match self.runs.get(&key) {
            Some(run) => Seen::As(*run),
            None if checked < self.forgotten => Seen::CannotTell,
            None => Seen::Never,
        }
    }

    pub fn remember(&mut self, key: Digest, run: RunId, at: Timestamp, position: Position) {
        self.runs.insert(key, run);
        self.order.push_back((position, at, key));
    }

    pub fn forget(&mut self, recorded: Position, now: Timestamp) {
        let old = |(position, at, _): &mut (Position, Timestamp, _)| *position <= recorded && *at + KEPT_FOR <= now;
        while let Some((position, _, key)) = self.order.pop_front_if(old) {
            self.runs.remove(&key);
            self.forgotten = position;
        }
    }
}
