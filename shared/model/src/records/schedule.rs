//! Schedules: the rules that a workflow declares, and the progress of each schedule.

use bytes::Bytes;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::time::Span;
use crate::{Code, Cron, Name, Refusal, RunId, Ticks, Timestamp, shorten};

const SKIPS_MAX: usize = 5;
/// Reasons are kept short, because the whole record is journaled at each tick.
const REASON_BYTES_MAX: usize = 400;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ScheduleRule {
    /// The schedule's name, which is unique within its workflow.
    pub name: Name,
    pub cadence: Cadence,
    /// The input of each run, as JSON text.
    pub input: Bytes,
    pub catch_up: CatchUp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Cadence {
    #[serde(rename = "Cron")]
    Cron(Cron),
    #[serde(rename = "Every")]
    Every(Span),
}

/// Which missed ticks still start a run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum CatchUp {
    #[default]
    Latest,
    All,
    None,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ScheduleId {
    pub organization: Name,
    pub workflow: Name,
    pub name: Name,
}

impl ScheduleId {
    pub fn not_found(&self) -> Refusal {
        let Self { workflow, name, .. } = self;
        Refusal::new(Code::ScheduleNotFound, format!("there is no schedule {name:?} of a workflow {workflow:?}"))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Schedule {
    pub organization: Name,
    pub workflow: Name,
    pub rule: ScheduleRule,
    /// The first tick that has neither run nor been skipped. This field advances in the same commit that runs or skips
    /// the tick.
    pub next: Timestamp,
    /// With [`CatchUp::All`], the ticks up to this time were found to be within the limit on missed ticks.
    pub owed_until: Timestamp,
    pub paused: bool,
    /// The schedule came from a backup, and does not tick until its workflow is resumed.
    pub restored: bool,
    pub blocked: Option<BlockedTick>,
    pub last_run: Option<ScheduledRun>,
    pub skipped: u64,
    /// The most recent skips, newest first.
    pub skips: Vec<Skip>,
}

/// Why the next tick has not run although it is due.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BlockedTick {
    pub reason: String,
    pub attempts: u32,
    pub retry_at: Timestamp,
    /// A workflow id whose earlier runs must be looked up in the store.
    pub look_up: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ScheduledRun {
    pub id: RunId,
    pub scheduled_at: Timestamp,
}

/// Consecutive ticks that did not run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Skip {
    pub first: Timestamp,
    pub last: Timestamp,
    pub ticks: u64,
    /// Whether `ticks` is exact. If it is not, more ticks than that were skipped.
    pub exact: bool,
    pub reason: String,
}

impl Schedule {
    /// Creates a schedule whose first tick is the earliest tick after `now`.
    pub fn new(organization: Name, workflow: Name, rule: ScheduleRule, now: Timestamp) -> Self {
        let next = Ticks::new(&rule.cadence, now).after(now);
        Self {
            organization,
            workflow,
            rule,
            next,
            owed_until: Timestamp::default(),
            paused: false,
            restored: false,
            blocked: None,
            last_run: None,
            skipped: 0,
            skips: Vec::new(),
        }
    }

    pub fn id(&self) -> ScheduleId {
        ScheduleId {
            organization: self.organization.clone(),
            workflow: self.workflow.clone(),
            name: self.rule.name.clone(),
        }
    }

    pub fn ticks(&self) -> Ticks {
        Ticks::new(&self.rule.cadence, self.next)
    }

    pub fn is_ticking(&self) -> bool {
        !self.paused && !self.restored && self.next < Timestamp::MAX
    }

    /// Skips the ticks that are due by `time`, if there are any.
    pub fn skip_until(&mut self, time: Timestamp, reason: &str) {
        if self.next > time {
            return;
        }
        let ticks = self.ticks();
        let last = ticks.latest(time);
        let (count, exact) = ticks.count(time);
        let reason = shorten(reason.to_owned(), REASON_BYTES_MAX);
        self.skips.insert(0, Skip { first: self.next, last, ticks: count, exact, reason });
        self.skips.truncate(SKIPS_MAX);
        self.next = ticks.after(time);
        self.skipped += count;
        self.blocked = None;
    }
}
