//! Times that recur.

use croner::parser::{CronParser, FixedTimeRule, Year};
use jiff::ZonedDateTime;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use crate::{Name, Timestamp, shorten};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cron {
    pub expression: Name,
    pub timezone: Name,
}

impl Cron {
    pub fn new(expression: &str, timezone: Option<&str>, now: Timestamp) -> Result<Self, String> {
        let [expression, timezone] =
            [expression, timezone.unwrap_or("UTC")].map(|text| shorten(text.into(), 256).into());
        let cron = Self { expression, timezone };
        cron.after(now).map(|_| cron)
    }

    pub fn after(&self, time: Timestamp) -> Result<Timestamp, String> {
        let next = self.calendar()?.after(time);
        next.ok_or_else(|| format!("{:?} is not a cron expression with a next time", self.expression))
    }

    pub(crate) fn calendar(&self) -> Result<Calendar, String> {
        let Self { expression, timezone } = self;
        let zone =
            TimeZone::get(timezone).map_err(|_| format!("{timezone:?} is not a time zone such as \"Europe/Oslo\""))?;
        // As in a crontab, either day field is enough unless one begins with a star, be it `*/2`.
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

impl Calendar {
    pub fn after(&self, time: Timestamp) -> Option<Timestamp> {
        self.pattern.find_next_occurrence(&self.second_of(time), false).ok().map(timestamp)
    }

    pub fn at_or_before(&self, time: Timestamp) -> Option<Timestamp> {
        self.pattern.find_previous_occurrence(&self.second_of(time), true).ok().map(timestamp)
    }

    fn second_of(&self, time: Timestamp) -> ZonedDateTime {
        let second = jiff::Timestamp::from_second(time.0 / 1_000_000).unwrap_or(jiff::Timestamp::MAX);
        second.to_zoned_datetime(self.zone.clone())
    }
}

fn timestamp(time: ZonedDateTime) -> Timestamp {
    Timestamp(time.timestamp().as_microsecond())
}
