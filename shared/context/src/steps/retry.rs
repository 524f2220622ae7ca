//! Decides whether a failed attempt is retried, and when.

use std::time::Duration;

use stepwell_model::{Failure, Retry, StepDefaults, Timestamp};

use crate::RateLimit;

const RETRIES: u32 = 5;
const BACKOFF: Duration = Duration::from_secs(10);
const TIMEOUT: Duration = Duration::from_secs(600);

/// The options of a step, as the code and the workflow's `stepDefaults` set them.
#[derive(Clone, Copy, Debug, Default)]
pub struct StepOptions {
    pub retries: Option<u32>,
    /// The delay before the first retry. Each later delay is twice as long.
    pub backoff: Option<Duration>,
    pub timeout: Option<Duration>,
    pub idempotent: bool,
    /// The step sets `retries` itself, and so accepts that a retry repeats the side effects that have happened.
    pub retries_after_effect: bool,
    pub undo: bool,
    pub rate_limit: Option<RateLimit>,
}

#[derive(Clone, Debug)]
pub struct Thrown {
    pub failure: Failure,
    pub retry: Retry,
}

#[derive(Debug, PartialEq)]
pub(crate) enum RetryDecision {
    RetryAt(Timestamp),
    GiveUp,
    /// The step would be retried, but a retry could repeat a side effect.
    Withheld,
}

impl StepOptions {
    /// Returns the options of a step that sets none itself.
    pub fn with_defaults(defaults: StepDefaults) -> Self {
        Self {
            retries: defaults.retries,
            backoff: defaults.backoff.map(|span| span.0),
            timeout: defaults.timeout.map(|span| span.0),
            idempotent: defaults.idempotent.unwrap_or(false),
            ..Self::default()
        }
    }

    pub(crate) fn timeout(&self) -> Duration {
        self.timeout.unwrap_or(TIMEOUT)
    }

    /// Decides what follows a failed attempt. `failures` is the number of failures before this attempt.
    pub(crate) fn decide_retry(
        &self,
        retry: Retry,
        failures: u32,
        has_unkeyed_effect: bool,
        now: Timestamp,
    ) -> RetryDecision {
        let delay = self.backoff.unwrap_or(BACKOFF).saturating_mul(2_u32.saturating_pow(failures));
        match retry {
            Retry::Never | Retry::Fatal => RetryDecision::GiveUp,
            _ if failures >= self.retries.unwrap_or(RETRIES) => RetryDecision::GiveUp,
            _ if has_unkeyed_effect && !self.retries_after_effect => RetryDecision::Withheld,
            Retry::At(time) => RetryDecision::RetryAt(time),
            Retry::AsUsual => RetryDecision::RetryAt(now + delay),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::RetryDecision::*;
    use super::*;

    #[test]
    fn retry_decisions() {
        let now = Timestamp(0);
        let after = |seconds| RetryAt(now + Duration::from_secs(seconds));
        let unset = StepOptions::default();
        let by_default = StepOptions { retries: Some(2), backoff: Some(Duration::from_secs(1)), ..unset };
        let two_retries = StepOptions { retries_after_effect: true, ..by_default };
        let endless = StepOptions { retries: Some(u32::MAX), ..unset };
        for (case, options, retry, failures, has_effect, expected) in [
            ("first pause", unset, Retry::AsUsual, 0, false, after(10)),
            ("last pause", unset, Retry::AsUsual, 4, false, after(160)),
            ("used up", unset, Retry::AsUsual, 5, false, GiveUp),
            ("own policy", two_retries, Retry::AsUsual, 1, false, after(2)),
            ("own policy used up", two_retries, Retry::AsUsual, 2, false, GiveUp),
            ("named time", unset, Retry::At(Timestamp(3_000_000)), 0, false, after(3)),
            ("named time, used up", two_retries, Retry::At(now), 2, false, GiveUp),
            ("not retryable", unset, Retry::Never, 0, false, GiveUp),
            ("after a change", unset, Retry::AsUsual, 0, true, Withheld),
            ("after a change, named time", unset, Retry::At(now), 0, true, Withheld),
            ("after a change, asked for", two_retries, Retry::AsUsual, 0, true, after(1)),
            ("after a change, by stepDefaults", by_default, Retry::AsUsual, 0, true, Withheld),
            ("no overflow", endless, Retry::AsUsual, 4000, false, after(10 * u64::from(u32::MAX))),
        ] {
            assert_eq!(options.decide_retry(retry, failures, has_effect, now), expected, "{case}");
        }
    }
}
