//! Applies deploys, operators' actions and rebuilds to schedules.

use stepwell_model::messages::ScheduleChange;
use stepwell_model::{IdempotencyRecord, JournalEvent, Name, Rebuild, Rejection, RunId, Schedule, ScheduleId};

use super::ticking::Firing;
use crate::Decider;
use crate::runs::start::Cause;

impl Decider<'_> {
    /// Emits a change to the catalog, and updates the schedules that it affects.
    pub(crate) fn change_catalog(&mut self, event: JournalEvent) {
        match &event {
            JournalEvent::VersionPublished { organization, workflow, .. } => {
                let organization = organization.clone();
                let workflow = workflow.clone();
                self.emit(event);
                self.declare_schedules(&organization, &workflow);
            }
            JournalEvent::WorkflowPaused { organization, workflow, paused: false } => {
                let organization = organization.clone();
                let workflow = workflow.clone();
                self.emit(event);
                self.release_restored(&organization, &workflow);
            }
            _ => self.emit(event),
        }
    }

    fn declare_schedules(&mut self, organization: &Name, workflow: &Name) {
        let published = self.current_version(organization, workflow, false).expect("it was just published");
        let rules = published.definition.schedules.clone();
        let now = self.context.now;
        let mut before = self.state.indexes.schedules.of_workflow(organization, workflow);
        for rule in rules {
            let old = before.extract_if(.., |old| old.rule.name == rule.name).next();
            let new = |from| Schedule::new(organization.clone(), workflow.clone(), rule.clone(), from);
            match old {
                None => self.change_schedule(new(now)),
                Some(old) if old.rule == rule => {}
                Some(mut old) => {
                    if !old.paused {
                        old.skip_until(now, "a deploy changed the schedule first");
                    }
                    // A new leader's clock may be behind the last tick that ran.
                    let from = old.last_run.map_or(now, |run| run.scheduled_at.max(now));
                    let Schedule { paused, restored, last_run, skipped, skips, .. } = old;
                    self.change_schedule(Schedule { paused, restored, last_run, skipped, skips, ..new(from) });
                }
            }
        }
        for removed in before {
            self.emit(JournalEvent::ScheduleDropped(removed.id()));
        }
    }

    fn release_restored(&mut self, organization: &Name, workflow: &Name) {
        let schedules = self.state.indexes.schedules.of_workflow(organization, workflow);
        for mut schedule in schedules.into_iter().filter(|schedule| schedule.restored) {
            if !schedule.paused {
                schedule.skip_until(self.context.now, "its workflow was paused after a restore");
            }
            self.change_schedule(Schedule { restored: false, ..schedule });
        }
    }

    /// Skips the ticks of the period that a rebuild lost. `unknown` describes that period, and why it was lost.
    pub(crate) fn settle_schedules(&mut self, rebuild: Rebuild, unknown: &str) {
        let reason = format!("{unknown}; ticks may have run in that time");
        for mut schedule in self.state.indexes.schedules.all.values().cloned().collect::<Vec<_>>() {
            if !schedule.paused {
                schedule.skip_until(rebuild.at, &reason);
            }
            // The original installation may still be running, and the ticks that it runs must not pile up here.
            if rebuild.restored && self.state.catalog.is_paused(&schedule.organization, &schedule.workflow) {
                schedule.restored = true;
            }
            self.change_schedule(schedule);
        }
    }

    /// Pauses, resumes or fires a schedule. `run` is the id for the run that a firing starts.
    pub(crate) fn apply_schedule_change(
        &mut self,
        run: RunId,
        (workflow, name): (Name, Name),
        change: ScheduleChange,
        Cause { organization, trace, lookup_result, .. }: Cause,
    ) -> Result<IdempotencyRecord, Rejection> {
        let id = ScheduleId { organization, workflow, name };
        let now = self.context.now;
        let mut schedule = self.state.indexes.schedules.all.get(&id).ok_or_else(|| id.not_found())?.clone();
        let mut idempotency_record = IdempotencyRecord::default();
        match change {
            ScheduleChange::Pause if !schedule.paused => {
                schedule.skip_until(now, "the schedule was paused first");
                schedule.paused = true;
            }
            ScheduleChange::Resume if schedule.paused => {
                if schedule.next <= now {
                    schedule.next = schedule.ticks().after(now);
                }
                schedule.paused = false;
            }
            ScheduleChange::Pause | ScheduleChange::Resume => {}
            ScheduleChange::Fire => {
                idempotency_record =
                    self.fire(&mut schedule, Firing { run, scheduled_at: now, manual: true, trace, lookup_result })?;
            }
        }
        self.change_schedule(schedule);
        Ok(idempotency_record)
    }

    fn change_schedule(&mut self, schedule: Schedule) {
        if self.state.indexes.schedules.all.get(&schedule.id()) != Some(&schedule) {
            self.emit(JournalEvent::Schedule(Box::new(schedule)));
        }
    }
}
