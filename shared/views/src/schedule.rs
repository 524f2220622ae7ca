//! A schedule, and the trigger that declares it.

use std::borrow::Cow;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stepwell_model::time::Span;
use stepwell_model::{Cadence, CatchUp, Schedule, ScheduleRule, ScheduledRun, Skip, Timestamp};

use crate::Extensible;

const NEXT_TIMES_SHOWN: usize = 5;

/// The declaration of a schedule. It omits the input, because viewers may read schedules but not a run's payload.
#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RuleView<'a> {
    pub name: Cow<'a, str>,
    pub cron: Option<Cow<'a, str>>,
    pub timezone: Option<Cow<'a, str>>,
    pub every: Option<Span>,
    pub catch_up: Extensible<CatchUp>,
}

impl<'a> From<&'a ScheduleRule> for RuleView<'a> {
    fn from(rule: &'a ScheduleRule) -> Self {
        let (cron, timezone, every) = match &rule.cadence {
            Cadence::Cron(cron) => (Some(Cow::Borrowed(&*cron.expression)), Some(Cow::Borrowed(&*cron.timezone)), None),
            Cadence::Every(span) => (None, None, Some(*span)),
        };
        Self { name: Cow::Borrowed(&rule.name), cron, timezone, every, catch_up: rule.catch_up.into() }
    }
}

/// A schedule, with its declaration and its current state.
#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Schedule")]
pub struct ScheduleView<'a> {
    pub workflow: Cow<'a, str>,
    #[serde(flatten)]
    pub rule: RuleView<'a>,
    pub status: Cow<'a, str>,
    pub held_up_by: Option<Cow<'a, str>>,
    pub next_times: Vec<Timestamp>,
    pub last_run: Option<ScheduledRun>,
    pub skipped: u64,
    pub recent_skips: Cow<'a, [Skip]>,
}

impl<'a> From<&'a Schedule> for ScheduleView<'a> {
    fn from(schedule: &'a Schedule) -> Self {
        let restored = schedule.restored.then_some("its workflow has been paused since a restore");
        Self {
            workflow: Cow::Borrowed(&schedule.workflow),
            rule: (&schedule.rule).into(),
            status: if schedule.paused { "paused" } else { "live" }.into(),
            held_up_by: restored.or(schedule.blocked.as_ref().map(|blocked| &*blocked.reason)).map(Cow::Borrowed),
            next_times: schedule.ticks().all().take(if schedule.is_ticking() { NEXT_TIMES_SHOWN } else { 0 }).collect(),
            last_run: schedule.last_run,
            skipped: schedule.skipped,
            recent_skips: Cow::Borrowed(&schedule.skips),
        }
    }
}
