//! Cron expressions, and the search for their ticks in a time zone.

use croner::JobType;
use croner::parser::{CronParser, FixedTimeRule, Year};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, ZonedDateTime};
use serde::{Deserialize, Serialize};

use crate::{Name, Timestamp, shorten};

const SECOND: SignedDuration = SignedDuration::from_secs(1);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cron {
    pub expression: Name,
    pub timezone: Name,
}

impl Cron {
    pub fn new(expression: &str, timezone: Option<&str>, now: Timestamp) -> Result<Self, String> {
        let cron = Self {
            expression: shorten(expression.into(), 256).into(),
            timezone: shorten(timezone.unwrap_or("UTC").into(), 256).into(),
        };
        cron.after(now)?;
        Ok(cron)
    }

    pub fn after(&self, time: Timestamp) -> Result<Timestamp, String> {
        let next = self.calendar()?.after(time);
        next.ok_or_else(|| format!("{:?} is not a cron expression with a next time", self.expression))
    }

    pub(crate) fn calendar(&self) -> Result<Calendar, String> {
        let Self { expression, timezone } = self;
        let zone =
            TimeZone::get(timezone).map_err(|_| format!("{timezone:?} is not a time zone such as \"Europe/Oslo\""))?;
        // As in a crontab, a day needs to match only one of the two day fields, unless either field starts with a star
        // (`*/2` included).
        let mut days = expression.split_whitespace().rev().step_by(2).take(2);
        let parser = CronParser::builder()
            .dom_and_dow(days.any(|field| field.starts_with('*')))
            // By default `30 2,14 * * *` would count as an interval, and fire twice or never at a clock change.
            .fixed_time_rule(FixedTimeRule::NoWildcard)
            .year(Year::Disallowed)
            .build();
        let pattern =
            parser.parse(expression).map_err(|error| format!("{expression:?} is not a cron expression: {error}"))?;
        Ok(Calendar { pattern, zone })
    }
}

/// A [`Cron`] that is parsed once for many searches.
pub(crate) struct Calendar {
    pattern: croner::Cron,
    zone: TimeZone,
}

/// A fixed time that the clocks skip fires just after the gap. `croner` omits such a tick if the gap ends on a day that
/// the expression does not name, so both searches also check the clock changes that `croner` has passed over.
impl Calendar {
    pub fn after(&self, time: Timestamp) -> Option<Timestamp> {
        let start = self.second_of(time);
        let found = self.pattern.find_next_occurrence(&start, false).ok().map(|found| found.timestamp());
        let changes = self.zone.following(start.timestamp()).map(|change| change.timestamp());
        let passed = changes.take_while(|change| found.is_some_and(|found| *change < found));
        self.first_gap_with_tick(passed).or(found).map(timestamp)
    }

    pub fn at_or_before(&self, time: Timestamp) -> Option<Timestamp> {
        let start = self.second_of(time);
        let found = self.pattern.find_previous_occurrence(&start, true).ok().map(|found| found.timestamp());
        let changes = self.zone.preceding(start.timestamp().checked_add(SECOND).ok()?).map(|change| change.timestamp());
        let passed = changes.take_while(|change| found.is_some_and(|found| *change > found));
        self.first_gap_with_tick(passed).or(found).map(timestamp)
    }

    fn first_gap_with_tick(&self, mut changes: impl Iterator<Item = jiff::Timestamp>) -> Option<jiff::Timestamp> {
        if self.pattern.determine_job_type() != JobType::FixedTime {
            return None;
        }
        changes.find(|change| self.skips_a_tick(*change))
    }

    /// Returns whether the expression names a time that the clocks jump over at this change.
    fn skips_a_tick(&self, change: jiff::Timestamp) -> bool {
        let Ok(before) = change.checked_sub(SECOND) else { return false };
        let from = self.zone.to_datetime(before);
        let to = self.zone.to_datetime(change);
        from < to && self.pattern.find_next_occurrence(&from, false).is_ok_and(|next| next < to)
    }

    fn second_of(&self, time: Timestamp) -> ZonedDateTime {
        let second = jiff::Timestamp::from_second(time.0 / 1_000_000).unwrap_or(jiff::Timestamp::MAX);
        second.to_zoned_datetime(self.zone.clone())
    }
}

fn timestamp(time: jiff::Timestamp) -> Timestamp {
    Timestamp(time.as_microsecond())
}
