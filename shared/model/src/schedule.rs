//! Schedules: what a workflow declares, and how far each has come.

use bytes::Bytes;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::time::Span;
use crate::{Code, Cron, Name, Refusal, RunId, Ticks, Timestamp, shorten};

const SKIPS_KEPT: usize = 5;
/// The record is journaled whole at each tick.
const REASON_BYTES_MAX: usize = 400;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ScheduleRule {
    /// No other of the workflow has it.
    pub name: Name,
    pub rhythm: Rhythm,
    /// JSON text.
    pub input: Bytes,
    pub catch_up: CatchUp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Rhythm {
    #[serde(rename = "Cron")]
    Cron(Cron),
    #[serde(rename = "Every")]
    Every(Span),
}

/// Which missed ticks run.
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

/// What an operator can do to a schedule.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum ScheduleOrder {
    #[serde(rename = "Pause")]
    Pause,
    #[serde(rename = "Resume")]
    Resume,
    #[serde(rename = "Fire")]
    Fire,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Schedule {
    pub organization: Name,
    pub workflow: Name,
    pub rule: ScheduleRule,
    /// The first tick that has neither run nor been skipped. It moves in the same commit as that happens.
    pub next: Timestamp,
    /// With [`CatchUp::All`], the ticks up to here were found to be within the cap.
    pub owed_until: Timestamp,
    pub paused: bool,
    /// It came from a backup, and stands still until its workflow is resumed.
    pub restored: bool,
    pub hitch: Option<Hitch>,
    pub last_run: Option<ScheduledRun>,
    pub skipped: u64,
    /// Newest first.
    pub skips: Vec<Skip>,
}

/// Why the next tick is due and has not run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hitch {
    pub reason: String,
    pub tries: u32,
    pub retry_at: Timestamp,
    /// A workflow id whose past only the store knows.
    pub look_up: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ScheduledRun {
    pub id: RunId,
    pub scheduled_at: Timestamp,
}

/// Ticks in a row that did not run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Skip {
    pub first: Timestamp,
    pub last: Timestamp,
    pub ticks: u64,
    /// Otherwise there were more than `ticks`.
    pub exact: bool,
    pub reason: String,
}

impl Schedule {
    /// Its first tick is the first after `now`.
    pub fn new(organization: Name, workflow: Name, rule: ScheduleRule, now: Timestamp) -> Self {
        let next = Ticks::new(&rule.rhythm, now).after(now);
        let (owed_until, paused, restored, hitch, last_run, skipped, skips) = Default::default();
        Self { organization, workflow, rule, next, owed_until, paused, restored, hitch, last_run, skipped, skips }
    }

    pub fn id(&self) -> ScheduleId {
        let (organization, workflow) = (self.organization.clone(), self.workflow.clone());
        ScheduleId { organization, workflow, name: self.rule.name.clone() }
    }

    pub fn ticks(&self) -> Ticks {
        Ticks::new(&self.rule.rhythm, self.next)
    }

    pub fn is_ticking(&self) -> bool {
        !self.paused && !self.restored && self.next < Timestamp::MAX
    }

    /// Gives up the ticks that are due by `time`, if there are any.
    pub fn skip_until(&mut self, time: Timestamp, reason: &str) {
        if self.next > time {
            return;
        }
        let ticks = self.ticks();
        let (last, (count, exact)) = (ticks.latest(time), ticks.count(time));
        let reason = shorten(reason.to_owned(), REASON_BYTES_MAX);
        self.skips.insert(0, Skip { first: self.next, last, ticks: count, exact, reason });
        self.skips.truncate(SKIPS_KEPT);
        (self.next, self.skipped, self.hitch) = (ticks.after(time), self.skipped + count, None);
    }
}
