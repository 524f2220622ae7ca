//! Points in time and durations, as stored and as users write them.

use std::cell::Cell;
use std::fmt;
use std::ops::Add;
use std::str::FromStr;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

thread_local! {
    static STOPPED_AT: Cell<Option<Timestamp>> = const { Cell::new(None) };
}

/// Microseconds since 1970. JSON shows it as RFC 3339 in UTC.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, JsonSchema)]
#[schemars(with = "String", description = "RFC 3339", extend("format" = "date-time"))]
pub struct Timestamp(pub i64);

impl Timestamp {
    /// The start of the year 9999. Addition saturates here, so that every time can be written as RFC 3339.
    pub const MAX: Self = Self(253_370_764_800_000_000);

    pub fn now() -> Self {
        STOPPED_AT.get().unwrap_or_else(|| Self(0) + SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default())
    }

    /// Freezes this thread's clock at this time, until the clock is set again. Users' tests skip time this way.
    pub fn stop_clock(self) {
        STOPPED_AT.set(Some(self));
    }

    pub fn from_millis(millis: f64) -> Self {
        Self(((millis * 1000.0) as i64).clamp(0, Self::MAX.0))
    }

    pub fn from_nanos(nanos: i128) -> Self {
        Self((nanos / 1000) as i64)
    }

    pub fn millis(self) -> i64 {
        self.0 / 1000
    }

    /// Returns the time since `earlier`. The result is zero if `earlier` is later, which can happen between two
    /// machines' clocks.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0).max(0) as u64)
    }

    pub fn rounded_millis_since(self, earlier: Self) -> u64 {
        (self.since(earlier).as_micros() as u64 + 500) / 1000
    }
}

impl Add<Duration> for Timestamp {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        let micros = i64::try_from(duration.as_micros()).unwrap_or(i64::MAX);
        Self(self.0.saturating_add(micros).min(Self::MAX.0))
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.3}", jiff::Timestamp::from_microsecond(self.0).unwrap_or(jiff::Timestamp::MAX))
    }
}

impl FromStr for Timestamp {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse::<jiff::Timestamp>() {
            Ok(time) => Ok(Self(time.as_microsecond())),
            Err(_) => Err(format!("{text:?} is not a time with an offset, such as \"2030-01-31T09:00:00Z\"")),
        }
    }
}

impl Serialize for Timestamp {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() { serializer.collect_str(self) } else { serializer.serialize_i64(self.0) }
    }
}

impl<'de> Deserialize<'de> for Timestamp {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if deserializer.is_human_readable() {
            String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
        } else {
            i64::deserialize(deserializer).map(Self)
        }
    }
}

/// A duration that JSON shows as text, such as `"10m"`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, JsonSchema)]
#[schemars(with = "String", rename = "Duration", description = "Such as `500ms`, `10m` or `3d`")]
pub struct Span(pub Duration);

impl Serialize for Span {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            serializer.collect_str(&format_duration(self.0))
        } else {
            self.0.serialize(serializer)
        }
    }
}

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if deserializer.is_human_readable() {
            parse_duration(&String::deserialize(deserializer)?).map(Self).map_err(de::Error::custom)
        } else {
            Duration::deserialize(deserializer).map(Self)
        }
    }
}

pub fn parse_duration(text: &str) -> Result<Duration, String> {
    // The library reads "10M" as ten months, which is rarely what the user meant.
    let ambiguous = text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M");
    match humantime::parse_duration(text) {
        Ok(duration) if !ambiguous => Ok(duration),
        _ => Err(format!("{text:?} is not a duration such as \"500ms\", \"10m\" or \"3d\"")),
    }
}

pub fn format_duration(duration: Duration) -> impl fmt::Display {
    humantime::format_duration(duration)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_need_a_clear_unit() {
        for (text, millis) in [
            ("500ms", Some(500)),
            ("10m", Some(600_000)),
            ("3d", Some(259_200_000)),
            ("1h 30m", Some(5_400_000)),
            ("1.5s", Some(1500)),
            ("2 minutes", Some(120_000)),
            ("10", None),
            ("10M", None),
            ("-1s", None),
            ("soon", None),
            ("", None),
        ] {
            assert_eq!(parse_duration(text).ok().map(|duration| duration.as_millis()), millis, "{text}");
        }
    }

    #[test]
    fn the_farthest_time_can_still_be_shown() {
        assert_eq!((Timestamp::now() + Duration::MAX).to_string(), "9999-01-01T00:00:00.000Z");
    }
}
