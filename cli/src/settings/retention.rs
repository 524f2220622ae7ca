//! The settings for how long ended runs are retained.

use std::time::Duration;

use clap::Args;
use stepwell_model::{DAY, Retention};

const DAYS_MAX: f64 = 36_500.0;

#[derive(Args)]
pub struct RetentionSettings {
    /// The number of days that a run is retained after it ends; fractions are allowed
    #[arg(long, env = "STEPWELL_RUN_RETENTION_DAYS", value_parser = parse_days, default_value = "35")]
    run_retention_days: Duration,
    /// The number of days that dead letters, and an ended run's input and trigger, are retained; never longer than runs
    #[arg(long, env = "STEPWELL_PAYLOAD_RETENTION_DAYS", value_parser = parse_days, default_value = "14")]
    payload_retention_days: Duration,
}

fn parse_days(text: &str) -> Result<Duration, String> {
    let days = text.parse().ok().filter(|days| *days > 0.0 && *days <= DAYS_MAX);
    days.map(|days| DAY.mul_f64(days)).ok_or(format!("it must be a number of days above 0 and up to {DAYS_MAX}"))
}

impl RetentionSettings {
    pub fn retention(&self) -> Retention {
        let runs = self.run_retention_days;
        Retention { runs, payloads: self.payload_retention_days.min(runs) }
    }
}
