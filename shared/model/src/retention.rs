//! How long what has ended is kept.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Code, Ending, FactKind, Name, Phase, Program, Refusal, Run, RunId, Timestamp, Value};

pub const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// Both count from a run's end.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Retention {
    pub runs: Duration,
    /// Of dead letters too. It is never the longer one.
    pub payloads: Duration,
}

impl Default for Retention {
    fn default() -> Self {
        Self { runs: 35 * DAY, payloads: 14 * DAY }
    }
}

impl Retention {
    /// How long the store waits before each stage of a deletion, for readers and commands that are under way.
    pub fn grace(&self) -> Duration {
        (self.payloads / 10).clamp(Duration::from_secs(2), DAY / 24)
    }

    pub fn keeps_run(&self, ended: Option<Timestamp>, now: Timestamp) -> bool {
        ended.is_none_or(|ended| now < ended + self.runs)
    }

    pub fn keeps_payload(&self, ended: Option<Timestamp>, now: Timestamp) -> bool {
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
    /// Each of its runs had ended by then.
    #[serde(rename = "Idle")]
    Idle(Timestamp),
    /// They have all expired, and it lets go of this code.
    #[serde(rename = "Dropped")]
    Dropped(Program),
}

impl Run {
    pub fn ended_at(&self) -> Option<Timestamp> {
        if let Phase::Ended { at, .. } = self.phase { Some(at) } else { None }
    }

    /// The run whose history a replay of this one still needs.
    pub fn inherits_from(&self) -> Option<RunId> {
        self.terms().inherits.as_ref().filter(|_| self.ties().inheriting).map(|inherits| inherits.from)
    }
}

impl Value {
    /// What is left in the place of an expired payload. No JSON text is empty.
    pub const EXPIRED: Self = Self::Inline(bytes::Bytes::new());
}

impl FactKind {
    /// Whether its values are a payload: the run's own, or the copy of the next run's.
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
