//! Schedules. This file has their records and timers, `ticking` runs or skips the ticks that are due, and `changes`
//! applies deploys, operators' actions and rebuilds.

mod changes;
mod ticking;

use std::collections::{BTreeMap, BTreeSet};

use stepwell_ambient::HashMap;
use stepwell_model::{CatchUp, Name, Origin, Run, Schedule, ScheduleId, Status, Timestamp};

use crate::state::indexes::set;

/// A page of this many schedules fits in a message, even if they are of the largest size.
const PAGE_LENGTH: usize = 24;

#[derive(Default)]
pub(crate) struct Schedules {
    all: BTreeMap<ScheduleId, Schedule>,
    timers: BTreeSet<(Timestamp, ScheduleId)>,
    /// The schedules whose tick waits for a lookup result, each with the workflow id to look up.
    awaiting_lookup: BTreeMap<ScheduleId, String>,
    /// The number of queued runs of each schedule that has any.
    queued: HashMap<ScheduleId, usize>,
}

impl Schedules {
    pub fn put(&mut self, schedule: Schedule) {
        let id = schedule.id();
        self.remove(&id);
        if let Some(workflow_id) = schedule.blocked.as_ref().and_then(|blocked| blocked.look_up.clone()) {
            self.awaiting_lookup.insert(id.clone(), workflow_id);
        }
        self.all.insert(id.clone(), schedule);
        self.timer(&id, true);
    }

    pub fn remove(&mut self, id: &ScheduleId) {
        self.timer(id, false);
        self.awaiting_lookup.remove(id);
        self.all.remove(id);
    }

    /// Counts a run in its current status if `present` is true, and removes it from the count otherwise.
    pub fn count(&mut self, run: &Run, present: bool) {
        if run.origin != Origin::Schedule || run.status() != Status::Queued {
            return;
        }
        let organization = run.organization.clone();
        let workflow = run.workflow.clone();
        let id = ScheduleId { organization, workflow, name: run.origin_ref.clone() };
        self.timer(&id, false);
        let before = self.queued.remove(&id).unwrap_or(0);
        let after = if present { before + 1 } else { before - 1 };
        if after > 0 {
            self.queued.insert(id.clone(), after);
        }
        self.timer(&id, true);
    }

    fn timer(&mut self, id: &ScheduleId, present: bool) {
        if let Some(schedule) = self.all.get(id).filter(|schedule| self.may_tick(id, schedule)) {
            let due = schedule.blocked.as_ref().map_or(schedule.next, |blocked| blocked.retry_at);
            set(&mut self.timers, (due, id.clone()), present);
        }
    }

    /// Returns whether the schedule may tick. With `catchUp: all`, a tick waits for the previous run to leave the
    /// queue, which keeps the runs in order without polling.
    fn may_tick(&self, id: &ScheduleId, schedule: &Schedule) -> bool {
        schedule.is_ticking() && !(schedule.rule.catch_up == CatchUp::All && self.queued.contains_key(id))
    }

    pub fn next_timer(&self) -> Option<Timestamp> {
        self.timers.first().map(|(due, _)| *due)
    }

    pub fn page(&self, from: &ScheduleId) -> Vec<Schedule> {
        self.onwards(from).take(PAGE_LENGTH).cloned().collect()
    }

    fn of_workflow(&self, organization: &Name, workflow: &Name) -> Vec<Schedule> {
        let first =
            ScheduleId { organization: organization.clone(), workflow: workflow.clone(), name: Name::default() };
        self.onwards(&first).take_while(|schedule| schedule.workflow == *workflow).cloned().collect()
    }

    /// Returns the schedules from `from` to the last schedule of its organization.
    fn onwards(&self, from: &ScheduleId) -> impl Iterator<Item = &Schedule> {
        let later = self.all.range(from..).map(|(_, schedule)| schedule);
        later.take_while(|schedule| schedule.organization == from.organization)
    }
}
