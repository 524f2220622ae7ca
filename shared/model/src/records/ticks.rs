//! Finds a schedule's ticks, in a time that does not grow with the number of ticks that have passed.

use std::iter::successors;

use crate::{Cadence, Calendar, Timestamp};

/// Counting stops here, because a cron expression's ticks can only be counted one by one.
const COUNTED_MAX: usize = 1000;

/// The ticks of a cadence, starting at `first`. The times passed to its methods must not be before `first`.
pub struct Ticks {
    first: Timestamp,
    source: TickSource,
}

enum TickSource {
    Micros(i64),
    /// The calendar is `None` if this release cannot parse what another release accepted, such as a time zone that no
    /// longer exists.
    Calendar(Option<Box<Calendar>>),
}

impl Ticks {
    pub fn new(cadence: &Cadence, first: Timestamp) -> Self {
        let source = match cadence {
            Cadence::Every(span) => TickSource::Micros((Timestamp(0) + span.0).0),
            Cadence::Cron(cron) => TickSource::Calendar(cron.calendar().ok().map(Box::new)),
        };
        Self { first, source }
    }

    /// Returns the first tick after `time`, or [`Timestamp::MAX`] if there is no such tick.
    pub fn after(&self, time: Timestamp) -> Timestamp {
        let next = match &self.source {
            TickSource::Micros(micros) => Some(Timestamp(self.latest(time).0 + micros)),
            TickSource::Calendar(calendar) => calendar.as_ref().and_then(|calendar| calendar.after(time)),
        };
        next.map_or(Timestamp::MAX, |next| next.min(Timestamp::MAX))
    }

    /// Returns the latest tick at or before `time`.
    pub fn latest(&self, time: Timestamp) -> Timestamp {
        let latest = match &self.source {
            TickSource::Micros(micros) => Some(Timestamp(time.0 - (time.0 - self.first.0) % micros)),
            TickSource::Calendar(calendar) => calendar.as_ref().and_then(|calendar| calendar.at_or_before(time)),
        };
        latest.map_or(self.first, |latest| latest.max(self.first))
    }

    /// Returns the oldest of the last `count` ticks at or before `time`.
    pub fn oldest_of_last(&self, count: usize, time: Timestamp) -> Timestamp {
        let before = |tick: &Timestamp| (*tick > self.first).then(|| self.latest(tick.just_before()));
        successors(Some(self.latest(time)), before).take(count).last().unwrap_or(self.first)
    }

    /// Returns the number of ticks at or before `time`, and whether that number is exact.
    pub fn count(&self, time: Timestamp) -> (u64, bool) {
        if let TickSource::Micros(micros) = self.source {
            return (((time.0 - self.first.0) / micros + 1) as u64, true);
        }
        let count = self.all().take_while(|tick| *tick <= time).take(COUNTED_MAX + 1).count();
        (count.min(COUNTED_MAX) as u64, count <= COUNTED_MAX)
    }

    pub fn all(&self) -> impl Iterator<Item = Timestamp> {
        successors(Some(self.first), |tick| Some(self.after(*tick))).take_while(|tick| *tick < Timestamp::MAX)
    }
}

impl Timestamp {
    pub fn just_before(self) -> Self {
        Self(self.0 - 1)
    }
}
