//! Plans, which are named sets of limits on a run. Each organization has one plan.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Name;
use crate::time::Span;

pub const STANDARD_PLAN: Name = Name::new_inline("standard");

/// The limits on each run. Where a field is unset, only the limit in the engine's settings applies, if there is such a
/// limit.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Plan {
    pub run_lifetime_hours: Option<f64>,
    /// The limit on steps that run code. Replays, retries and waits do not count.
    pub steps_per_run: Option<u32>,
    /// The limit on dispatches. The start counts as a dispatch, and so does each resume after a wait.
    pub dispatches_per_run: Option<u32>,
    pub cpu_per_dispatch: Option<Span>,
    pub cpu_per_run: Option<Span>,
}

impl Plan {
    pub fn built_in() -> BTreeMap<Name, Self> {
        let seconds = |seconds| Some(Span(Duration::from_secs(seconds)));
        let limited = |steps, cpu_per_run| Self {
            run_lifetime_hours: Some(168.0),
            steps_per_run: Some(steps),
            dispatches_per_run: Some(50),
            cpu_per_dispatch: seconds(2),
            cpu_per_run: seconds(cpu_per_run),
        };
        [(STANDARD_PLAN, Self::default()), ("pro".into(), limited(1000, 60)), ("free".into(), limited(100, 10))].into()
    }

    pub fn lifetime(&self) -> Option<Duration> {
        self.run_lifetime_hours.map(|hours| Duration::try_from_secs_f64(hours * 3600.0).unwrap_or(Duration::MAX))
    }
}
