//! How far the store is behind, and slowing starts down so that it catches up.
//!
//! A store that is down holds nothing up: runs are accepted until a quota is reached. One that is only slower than the
//! starts would sit at that quota for good, with every list out of date. So then a start waits until the recorder has
//! made room for it.

use std::collections::VecDeque;
use std::time::Duration;

use stepwell_model::Position;
use tokio::time::Instant;

const BEHIND_AFTER: Duration = Duration::from_millis(1500);
/// A store that has taken nothing for this long is down, not slow.
const DOWN_AFTER: Duration = Duration::from_secs(3);
const STRETCH: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct Pace {
    /// The last position of each stretch of unrecorded commits, and when the stretch began.
    stretches: VecDeque<(Position, Instant)>,
    recorded: Position,
    /// The unrecorded bytes from which starts wait, and when the store last moved.
    ceiling: Option<(usize, Instant)>,
}

impl Pace {
    pub fn committed(&mut self, position: Position, now: Instant) {
        match self.stretches.back_mut() {
            _ if position <= self.recorded => {}
            Some((last, began)) if now - *began < STRETCH => *last = position,
            _ => self.stretches.push_back((position, now)),
        }
    }

    /// `before` and `after` are the unrecorded bytes around this news.
    pub fn recorded(&mut self, position: Position, (before, after): (usize, usize), now: Instant) {
        if position <= self.recorded {
            return;
        }
        let behind = self.lag(now) > BEHIND_AFTER;
        self.recorded = position;
        while self.stretches.pop_front_if(|(last, _)| *last <= position).is_some() {}
        // New runs get three quarters of the room that was made, so the backlog shrinks and nothing stands still.
        self.ceiling = (behind && after > 0).then(|| (after + (before - after) / 4 * 3, now));
    }

    pub fn holds_starts(&self, unrecorded_bytes: usize, now: Instant) -> bool {
        self.ceiling.is_some_and(|(ceiling, moved)| unrecorded_bytes >= ceiling && now - moved < DOWN_AFTER)
    }

    pub fn commits_behind(&self) -> u64 {
        self.stretches.back().map_or(0, |(last, _)| last.sequence.saturating_sub(self.recorded.sequence))
    }

    /// The age of the oldest unrecorded commit. It is measured here, since a recorder that is down cannot say.
    pub fn lag(&self, now: Instant) -> Duration {
        self.stretches.front().map_or(Duration::ZERO, |(_, began)| now - *began)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn starts_wait_for_a_slow_store_but_not_for_one_that_keeps_up_or_is_down() {
        let (mut pace, began) = (Pace::default(), Instant::now());
        let (at, position) =
            (|seconds| began + Duration::from_secs(seconds), |sequence| Position { generation: 0, sequence });
        (1..=4).for_each(|sequence| pace.committed(position(sequence), at(sequence)));
        pace.recorded(position(1), (4000, 3000), at(1));
        assert!(!pace.holds_starts(9000, at(1)));

        pace.recorded(position(2), (3000, 2000), at(5));
        assert_eq!((pace.lag(at(5)).as_secs(), pace.commits_behind()), (2, 2));
        assert_eq!([2749, 2750].map(|bytes| pace.holds_starts(bytes, at(6))), [false, true]);
        pace.recorded(position(2), (2750, 2750), at(7));
        assert!(!pace.holds_starts(9000, at(8)), "the same checkpoint again is no sign of life");

        pace.recorded(position(4), (2750, 0), at(9));
        assert!(!pace.holds_starts(9000, at(9)) && pace.lag(at(9)).is_zero());
    }
}
