//! Measures how far the store is behind, and throttles starts so that it catches up.
//!
//! A store that is down delays nothing: runs are accepted until a quota is reached. A store that is merely slower than
//! the starts would stay at that quota forever, and every list would be out of date. In that case a start waits until
//! the recorder has made room for it.

use std::collections::VecDeque;
use std::time::Duration;

use stepwell_model::Position;
use tokio::time::Instant;

const BEHIND_AFTER: Duration = Duration::from_millis(1500);
/// A store that has recorded nothing for this long counts as down, not as slow.
const DOWN_AFTER: Duration = Duration::from_secs(3);
const BUCKET_DURATION: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct StartThrottle {
    /// The unrecorded commits, grouped by time. Each bucket has its last position and its start time.
    buckets: VecDeque<(Position, Instant)>,
    recorded: Position,
    /// The number of unrecorded bytes at which starts must wait, and when the store last made progress.
    ceiling: Option<(usize, Instant)>,
}

impl StartThrottle {
    pub fn committed(&mut self, position: Position, now: Instant) {
        if position <= self.recorded {
            return;
        }
        match self.buckets.back_mut() {
            Some((last, started_at)) if now - *started_at < BUCKET_DURATION => *last = position,
            _ => self.buckets.push_back((position, now)),
        }
    }

    /// Notes that the store has reached `position`. `before` and `after` are the unrecorded bytes before and after
    /// that.
    pub fn recorded(&mut self, position: Position, (before, after): (usize, usize), now: Instant) {
        if position <= self.recorded {
            return;
        }
        let behind = self.lag(now) > BEHIND_AFTER;
        self.recorded = position;
        while self.buckets.pop_front_if(|(last, _)| *last <= position).is_some() {}
        // New runs get three quarters of the freed bytes, so that the backlog shrinks while runs still start.
        self.ceiling = if behind && after > 0 { Some((after + (before - after) / 4 * 3, now)) } else { None };
    }

    pub fn holds_starts(&self, unrecorded_bytes: usize, now: Instant) -> bool {
        self.ceiling
            .is_some_and(|(ceiling, progressed_at)| unrecorded_bytes >= ceiling && now - progressed_at < DOWN_AFTER)
    }

    pub fn commits_behind(&self) -> u64 {
        self.buckets.back().map_or(0, |(last, _)| last.sequence.saturating_sub(self.recorded.sequence))
    }

    /// Returns the age of the oldest unrecorded commit. The scheduler measures it, because a recorder that is down
    /// cannot report it.
    pub fn lag(&self, now: Instant) -> Duration {
        self.buckets.front().map_or(Duration::ZERO, |(_, started_at)| now - *started_at)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn starts_wait_for_a_slow_store_but_not_for_one_that_keeps_up_or_is_down() {
        let mut throttle = StartThrottle::default();
        let started_at = Instant::now();
        let at = |seconds| started_at + Duration::from_secs(seconds);
        let position = |sequence| Position { generation: 0, sequence };
        for sequence in 1..=4 {
            throttle.committed(position(sequence), at(sequence));
        }
        throttle.recorded(position(1), (4000, 3000), at(1));
        assert!(!throttle.holds_starts(9000, at(1)));

        throttle.recorded(position(2), (3000, 2000), at(5));
        assert_eq!((throttle.lag(at(5)).as_secs(), throttle.commits_behind()), (2, 2));
        assert_eq!([2749, 2750].map(|bytes| throttle.holds_starts(bytes, at(6))), [false, true]);
        throttle.recorded(position(2), (2750, 2750), at(7));
        assert!(!throttle.holds_starts(9000, at(8)), "the same checkpoint again is no sign of life");

        throttle.recorded(position(4), (2750, 0), at(9));
        assert!(!throttle.holds_starts(9000, at(9)) && throttle.lag(at(9)).is_zero());
    }
}
