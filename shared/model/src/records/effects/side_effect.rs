//! One side effect that a step has started: a request, a task, an event, a signal or a child run.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Digest, Failure, Inheritance, StepKind};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SideEffect {
    /// The hash of the request's `Idempotency-Key`.
    pub key: Option<Digest>,
    /// The request's method and URL.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request: Option<String>,
    /// The number that links a request to the record of its end. It is 0 for other side effects, and in histories from
    /// earlier releases.
    #[serde(default)]
    pub number: u32,
    #[serde(default, skip_serializing_if = "EffectStatus::is_in_flight")]
    pub status: EffectStatus,
    /// Whether the step declares that it is safe to repeat.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub idempotent: bool,
    /// The kind of step that had the side effect, or `None` for a request that the step's own code sent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kind: Option<StepKind>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub http_status: Option<u16>,
    /// The child run of a `step.call`, and what another child would inherit from that run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub child: Option<Box<Inheritance>>,
    /// How the step failed in an earlier run. The step fails the same way again if this side effect keeps it from
    /// running.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<Box<Failure>>,
}

/// What is known about the outcome of a side effect. The statuses are ordered by how strongly they forbid a repeat.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum EffectStatus {
    #[default]
    InFlight,
    /// The request provably never left, or the other side refused it.
    None,
    Applied,
    Unknown,
}

impl EffectStatus {
    /// Returns what the HTTP response to a request with a side effect says about that effect.
    pub fn of_response(status: u16, has_retry_after: bool) -> Self {
        match status {
            200..=299 | 301..=303 => Self::Applied,
            400..=499 | 501 | 505 => Self::None,
            500..=599 if has_retry_after => Self::None,
            // Gateways send 502, 503 and 504 for requests that were carried out.
            _ => Self::Unknown,
        }
    }

    fn is_in_flight(&self) -> bool {
        *self == Self::InFlight
    }
}

impl SideEffect {
    pub fn of(kind: StepKind) -> Self {
        Self { kind: Some(kind), ..Self::default() }
    }

    /// Returns whether repeating the side effect is harmless. A child run counts as repeatable, because the child's own
    /// record guards what the child has done.
    pub fn is_repeatable(&self) -> bool {
        self.key.is_some() || self.idempotent || self.child.is_some()
    }

    pub fn method_and_url(&self) -> Option<(&str, &str)> {
        self.request.as_deref()?.split_once(' ')
    }

    /// Describes what is known about the side effect, as in "POST https://… got no answer".
    pub fn describe(&self) -> String {
        let what = match (&self.request, self.kind) {
            (Some(request), _) => request,
            (None, Some(StepKind::Task)) => "its task",
            (None, Some(StepKind::Emit)) => "its event",
            (None, Some(StepKind::Signal)) => "its signal",
            (None, Some(StepKind::Start)) => "its start of a run",
            (None, Some(StepKind::Call)) => "a change of its child run",
            (None, _) => "a changing request",
        };
        match (self.status, self.http_status) {
            (EffectStatus::Applied, _) | (_, Some(200..=299)) => format!("{what} has taken effect"),
            (_, Some(status)) => format!("{what} was answered with {status}, and may have taken effect"),
            (_, None) => format!("{what} got no answer, and may have taken effect"),
        }
    }

    pub(super) fn weight(&self) -> usize {
        48 + self.request.as_ref().map_or(0, String::len)
    }
}
