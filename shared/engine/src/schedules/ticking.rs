//! Runs or skips the ticks that are due.

use std::time::Duration;

use stepwell_model::messages::ProvideTickLookups;
use stepwell_model::{
    BlockedTick, CatchUp, Code, Document, IdempotencyRecord, JournalEvent, LookupRequest, LookupResult, Origin,
    Rejection, RunId, Schedule, ScheduleId, ScheduledRun, StartSpec, Timestamp, Trace, Value,
};

use crate::Decider;
use crate::actions::lookups::found;
use crate::runs::start::{Cause, in_use};

/// This limit leaves room in each commit for commands and runs' timers, however many schedules are due at once.
const SCHEDULES_MAX: usize = 32;
/// The most missed ticks that `catchUp: all` runs.
const OWED_MAX: usize = 1000;
/// A tick that is later than this was missed.
const GRACE: Duration = Duration::from_secs(5);
const FIRST_BACKOFF: Duration = Duration::from_millis(250);
/// This limit keeps the longest backoff within [`GRACE`].
const DOUBLINGS_MAX: u32 = 4;

/// The parameters for starting one run of a schedule.
pub(super) struct Firing {
    pub run: RunId,
    pub scheduled_at: Timestamp,
    pub manual: bool,
    pub trace: Option<Trace>,
    pub lookup_result: LookupResult,
}

impl Decider<'_> {
    /// Handles one tick each of a bounded number of due schedules, and returns whether there were any.
    pub(crate) fn tick_schedules(&mut self) -> bool {
        let timers = self.state.indexes.schedules.timers.iter().take_while(|(due, _)| *due <= self.context.now);
        let due: Vec<ScheduleId> = timers.map(|(_, id)| id.clone()).take(SCHEDULES_MAX).collect();
        for id in &due {
            self.handle_tick(id, LookupResult::default());
        }
        !due.is_empty()
    }

    pub(crate) fn provide_tick_lookups(
        &mut self,
        ProvideTickLookups { organization, lookup_result }: ProvideTickLookups,
    ) -> LookupRequest {
        let first = ScheduleId { organization, ..ScheduleId::default() };
        let waiting = |decider: &Self| -> Vec<(ScheduleId, String)> {
            let schedules = &decider.state.indexes.schedules;
            (schedules.awaiting_lookup.range(&first..))
                .take_while(|(id, _)| id.organization == first.organization)
                .filter(|(id, _)| schedules.may_tick(id, &schedules.all[*id]))
                .map(|(id, workflow_id)| (id.clone(), workflow_id.clone()))
                .take(SCHEDULES_MAX)
                .collect()
        };
        for (id, workflow_id) in waiting(self) {
            if found(&lookup_result.workflow_ids, &workflow_id).is_some() {
                self.handle_tick(&id, lookup_result.clone());
            }
        }
        LookupRequest {
            workflow_ids: waiting(self).into_iter().map(|(_, id)| id).collect(),
            ..LookupRequest::default()
        }
    }

    fn handle_tick(&mut self, id: &ScheduleId, lookup_result: LookupResult) {
        let schedules = &self.state.indexes.schedules;
        let now = self.context.now;
        let mut schedule = schedules.all[id].clone();
        // An earlier tick of this commit may have queued a run of this schedule, and a new leader's clock may be
        // behind.
        if !schedules.may_tick(id, &schedule) || schedule.next > now {
            return;
        }
        let attempts = schedule.blocked.as_ref().map_or(0, |blocked| blocked.attempts);
        skip_missed(&mut schedule, now);
        let tick = schedule.next;
        let due = schedule.blocked.as_ref().map_or(tick, |blocked| blocked.retry_at);
        if self.state.catalog.workflow(&id.organization, &id.workflow).is_some_and(|workflow| workflow.controls.off) {
            schedule.skip_until(now, "the workflow was off");
        } else if schedule.rule.catch_up == CatchUp::None && now.since(due) > GRACE {
            schedule.skip_until(tick, "missed, and catchUp is none");
        } else if schedules.queued.contains_key(id) {
            schedule.skip_until(tick, "an earlier run was still queued");
        } else {
            self.run_tick(&mut schedule, attempts, lookup_result);
        }
        self.emit(JournalEvent::Schedule(Box::new(schedule)));
    }

    /// Starts the run of the next tick, skips the tick, or backs off. `attempts` counts the blocked attempts in a row.
    fn run_tick(&mut self, schedule: &mut Schedule, attempts: u32, lookup_result: LookupResult) {
        let tick = schedule.next;
        let firing = Firing { run: self.new_id(), scheduled_at: tick, manual: false, trace: None, lookup_result };
        let rejection = match self.fire(schedule, firing) {
            Ok(IdempotencyRecord { created: true, .. }) => {
                schedule.next = schedule.ticks().after(tick);
                schedule.blocked = None;
                return;
            }
            Ok(IdempotencyRecord { runs, .. }) => {
                in_use(self.run(runs[0]).workflow_id.as_deref().unwrap_or_default(), runs[0]).into()
            }
            Err(rejection) => rejection,
        };
        let (reason, look_up) = match rejection {
            Rejection::Refused(refusal) if refusal.code == Code::Overloaded => (refusal.message, None),
            // Otherwise a declared workflow id would let only the first of the missed ticks run.
            Rejection::Refused(refusal)
                if refusal.code == Code::WorkflowIdInUse
                    && schedule.rule.catch_up == CatchUp::All
                    && refusal.run.is_some_and(|open| self.is_run_of(open, schedule)) =>
            {
                (refusal.message, None)
            }
            Rejection::Refused(refusal) => return schedule.skip_until(tick, &refusal.message),
            Rejection::LookUp(mut request) => {
                ("the reusePolicy needs an answer from the store".to_owned(), request.workflow_ids.pop())
            }
            Rejection::Later | Rejection::ByReference => ("the store is behind".to_owned(), None),
        };
        let retry_at = self.context.now + FIRST_BACKOFF * (1 << attempts.min(DOUBLINGS_MAX));
        schedule.blocked = Some(BlockedTick { reason, attempts: attempts.saturating_add(1), retry_at, look_up });
    }

    fn is_run_of(&self, id: RunId, schedule: &Schedule) -> bool {
        let run = self.run(id);
        run.origin == Origin::Schedule && run.workflow == schedule.workflow && run.origin_ref == schedule.rule.name
    }

    pub(super) fn fire(&mut self, schedule: &mut Schedule, firing: Firing) -> Result<IdempotencyRecord, Rejection> {
        let Firing { run, scheduled_at, manual, trace, lookup_result } = firing;
        let rule = &schedule.rule;
        let trigger = serde_json::json!({ "schedule": rule.name, "scheduledAt": scheduled_at, "manual": manual });
        let cause = Cause::new(&schedule.organization, Origin::Schedule, rule.name.clone(), lookup_result);
        let cause = Cause { trace, trigger: Some(Value::Inline(trigger.to_string().into())), ..cause };
        let launch = StartSpec::new(schedule.workflow.clone(), Document::new(rule.input.clone()));
        let idempotency_record = self.launch(run, launch, &cause)?;
        if idempotency_record.created {
            schedule.last_run = Some(ScheduledRun { id: run, scheduled_at });
        }
        Ok(idempotency_record)
    }
}

/// Advances the schedule to the oldest due tick that may run.
fn skip_missed(schedule: &mut Schedule, now: Timestamp) {
    let (tick, reason) = match (schedule.rule.catch_up, &schedule.blocked) {
        (CatchUp::All, _) if schedule.next <= schedule.owed_until => return,
        (CatchUp::All, _) => {
            schedule.owed_until = now;
            (schedule.ticks().oldest_of_last(OWED_MAX, now), format!("limit missedTicks={OWED_MAX} was reached"))
        }
        (_, Some(blocked)) => (schedule.ticks().latest(now), format!("held up until a later tick: {}", blocked.reason)),
        (_, None) => (schedule.ticks().latest(now), "missed, and a later tick was due".to_owned()),
    };
    schedule.skip_until(tick.just_before(), &reason);
}
