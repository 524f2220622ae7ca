//! How long ended runs and their payloads are retained.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Code, Ending, HistoryEventKind, Name, Phase, Program, Refusal, Run, RunId, Timestamp, Value};

pub const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// The retention periods, which both count from a run's end.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Retention {
    pub runs: Duration,
    /// How long payloads and dead letters are retained. This is never longer than `runs`.
    pub payloads: Duration,
}

impl Default for Retention {
    fn default() -> Self {
        Self { runs: 35 * DAY, payloads: 14 * DAY }
    }
}

impl Retention {
    /// Returns how long the store waits before each stage of a deletion, so that readers and commands in progress can
    /// finish.
    pub fn grace(&self) -> Duration {
        (self.payloads / 10).clamp(Duration::from_secs(2), DAY / 24)
    }

    pub fn retains_run(&self, ended: Option<Timestamp>, now: Timestamp) -> bool {
        ended.is_none_or(|ended| now < ended + self.runs)
    }

    pub fn retains_payload(&self, ended: Option<Timestamp>, now: Timestamp) -> bool {
        ended.is_none_or(|ended| now < ended + self.payloads)
    }
}

/// Whether runs still refer to a version.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct VersionUse {
    pub organization: Name,
    pub workflow: Name,
    pub version: Name,
    pub usage: Usage,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Usage {
    #[serde(rename = "Busy")]
    Busy,
    /// All runs of the version had ended by this time.
    #[serde(rename = "Idle")]
    Idle(Timestamp),
    /// All runs of the version have expired, so the version releases its reference to this code.
    #[serde(rename = "Dropped")]
    Dropped(Program),
}

impl Run {
    pub fn ended_at(&self) -> Option<Timestamp> {
        if let Phase::Ended { at, .. } = self.phase { Some(at) } else { None }
    }

    /// Returns the earlier run whose history a replay of this run still needs.
    pub fn inherits_from(&self) -> Option<RunId> {
        let inherits = self.parameters().inherits.as_ref()?;
        if self.state().inheriting { Some(inherits.from) } else { None }
    }
}

impl Value {
    /// The value that replaces an expired payload. It is unambiguous, because JSON text is never empty.
    pub const EXPIRED: Self = Self::Inline(bytes::Bytes::new());
}

impl HistoryEventKind {
    /// Returns whether the event's values are a payload: either the run's own, or the copy of the next run's payload.
    pub fn has_payload(&self) -> bool {
        matches!(self, Self::Accepted(_) | Self::Ended(Ending::ContinuedAsNew(_)))
    }
}

impl Refusal {
    pub fn payload_expired(run: RunId) -> Self {
        let message = format!("the payload of run {run} has expired, so it cannot be read, queried, re-run or reset");
        Self::new(Code::PayloadExpired, message).about(run)
    }
}
