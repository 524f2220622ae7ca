//! Times that recur.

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
        let Self { expression, timezone } = self;
        let zone = jiff::tz::TimeZone::get(timezone)
            .map_err(|_| format!("{timezone:?} is not a time zone such as \"Europe/Oslo\""))?;
        let faulty = |error| format!("{expression:?} is not a cron expression with a next time: {error}");
        let second = jiff::Timestamp::from_second(time.0 / 1_000_000).unwrap_or(jiff::Timestamp::MAX);
        let pattern: croner::Cron = expression.parse().map_err(faulty)?;
        let next = pattern.find_next_occurrence(&second.to_zoned_datetime(zone), false).map_err(faulty)?;
        Ok(Timestamp(next.timestamp().as_microsecond()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn next_times() {
        let now: Timestamp = "2030-01-31T09:00:00.5Z".parse().unwrap();
        let next = |expression, zone| Cron::new(expression, zone, now).map(|cron| cron.after(now).unwrap().to_string());
        assert_eq!(next("0 9 * * *", None).unwrap(), "2030-02-01T09:00:00.000Z");
        assert_eq!(next("0 9 * * *", Some("America/New_York")).unwrap(), "2030-01-31T14:00:00.000Z");
        assert_eq!(next("* * * * * *", None).unwrap(), "2030-01-31T09:00:01.000Z");
        assert!(next("0 9 * * *", Some("Mars")).unwrap_err().contains("time zone"));
        assert!(next("61 * * * *", None).is_err() && next("0 0 30 2 *", None).is_err());
    }
}
