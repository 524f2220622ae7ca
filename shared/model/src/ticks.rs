//! Finding a schedule's ticks, in a time that does not grow with how many have passed.

use std::iter::successors;

use crate::cron::Calendar;
use crate::{Rhythm, Timestamp};

/// A cron expression's ticks can only be counted one by one.
const COUNTED_MAX: usize = 1000;

/// The ticks of a rhythm from `first` on. No method takes a time before that.
pub struct Ticks {
    first: Timestamp,
    pace: Pace,
}

enum Pace {
    Micros(i64),
    /// Nothing if this release cannot read what another accepted, such as a time zone that is gone.
    Calendar(Option<Box<Calendar>>),
}

impl Ticks {
    pub fn new(rhythm: &Rhythm, first: Timestamp) -> Self {
        let pace = match rhythm {
            Rhythm::Every(span) => Pace::Micros((Timestamp(0) + span.0).0),
            Rhythm::Cron(cron) => Pace::Calendar(cron.calendar().ok().map(Box::new)),
        };
        Self { first, pace }
    }

    /// [`Timestamp::MAX`] if there is none.
    pub fn after(&self, time: Timestamp) -> Timestamp {
        let next = match &self.pace {
            Pace::Micros(micros) => Some(Timestamp(self.latest(time).0 + micros)),
            Pace::Calendar(calendar) => calendar.as_ref().and_then(|calendar| calendar.after(time)),
        };
        next.map_or(Timestamp::MAX, |next| next.min(Timestamp::MAX))
    }

    /// At or before `time`.
    pub fn latest(&self, time: Timestamp) -> Timestamp {
        let latest = match &self.pace {
            Pace::Micros(micros) => Some(Timestamp(time.0 - (time.0 - self.first.0) % micros)),
            Pace::Calendar(calendar) => calendar.as_ref().and_then(|calendar| calendar.at_or_before(time)),
        };
        latest.map_or(self.first, |latest| latest.max(self.first))
    }

    /// The oldest of the last `count` at or before `time`.
    pub fn oldest_of_last(&self, count: usize, time: Timestamp) -> Timestamp {
        let before = |tick: &Timestamp| (*tick > self.first).then(|| self.latest(tick.just_before()));
        successors(Some(self.latest(time)), before).take(count).last().unwrap_or(self.first)
    }

    /// Of those at or before `time`, and whether that is all of them.
    pub fn count(&self, time: Timestamp) -> (u64, bool) {
        if let Pace::Micros(micros) = self.pace {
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
