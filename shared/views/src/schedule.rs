//! A schedule, and the trigger that declares it.

use schemars::JsonSchema;
use serde::Serialize;
use stepwell_model::time::Span;
use stepwell_model::{CatchUp, Rhythm, Schedule, ScheduleRule, ScheduledRun, Skip, Timestamp};

const NEXT_TIMES: usize = 5;

/// Without the input: viewers read this, and may not read a run's payload.
#[serde_with::skip_serializing_none]
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RuleView<'a> {
    name: &'a str,
    cron: Option<&'a str>,
    timezone: Option<&'a str>,
    every: Option<Span>,
    catch_up: CatchUp,
}

impl<'a> From<&'a ScheduleRule> for RuleView<'a> {
    fn from(rule: &'a ScheduleRule) -> Self {
        let (cron, timezone, every) = match &rule.rhythm {
            Rhythm::Cron(cron) => (Some(&*cron.expression), Some(&*cron.timezone), None),
            Rhythm::Every(span) => (None, None, Some(*span)),
        };
        Self { name: &rule.name, cron, timezone, every, catch_up: rule.catch_up }
    }
}

#[serde_with::skip_serializing_none]
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Schedule")]
pub struct ScheduleView<'a> {
    workflow: &'a str,
    #[serde(flatten)]
    rule: RuleView<'a>,
    status: &'static str,
    held_up_by: Option<&'a str>,
    next_times: Vec<Timestamp>,
    last_run: Option<ScheduledRun>,
    skipped: u64,
    recent_skips: &'a [Skip],
}

impl<'a> From<&'a Schedule> for ScheduleView<'a> {
    fn from(schedule: &'a Schedule) -> Self {
        let restored = schedule.restored.then_some("its workflow has been paused since a restore");
        Self {
            workflow: &schedule.workflow,
            rule: (&schedule.rule).into(),
            status: if schedule.paused { "paused" } else { "live" },
            held_up_by: restored.or(schedule.hitch.as_ref().map(|hitch| &*hitch.reason)),
            next_times: schedule.ticks().all().take(if schedule.is_ticking() { NEXT_TIMES } else { 0 }).collect(),
            last_run: schedule.last_run,
            skipped: schedule.skipped,
            recent_skips: &schedule.skips,
        }
    }
}
