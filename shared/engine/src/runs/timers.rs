//! Handles the passing of time: timers, deadlines and silent executors.

use stepwell_model::time::format_duration;
use stepwell_model::{
    Answer, ApprovalResult, Awaited, Code, Deadline, Decision, Ending, Failure, HistoryEventKind, InboxMessage,
    Pending, Phase, Run, RunId,
};

use crate::Decider;

/// This limit leaves room in each commit for commands, however many runs are due at once.
pub(crate) const RUNS_MAX: usize = 512;

/// What a tick looks for.
#[derive(Clone, Copy)]
pub enum Due {
    Timers,
    /// Runs whose holder is silent. This scans all active runs, so use it only when an executor has gone silent.
    /// Redelivery usually moves that executor's runs first.
    SilentHolders,
}

impl Decider<'_> {
    /// Handles a bounded number of due runs and schedules, and returns whether there were any.
    pub fn tick(&mut self, due: Due) -> bool {
        let is_lost = |run: &&Run| matches!(run.phase, Phase::Claimed { holder, .. } if (self.context.is_silent)(holder.executor));
        let timers = self.state.indexes.timers.iter().take_while(|(due, _)| *due <= self.context.now);
        let runs: Vec<RunId> = match due {
            Due::Timers => timers.map(|(_, id)| *id).take(RUNS_MAX).collect(),
            Due::SilentHolders => self.state.active_runs().filter(is_lost).map(|run| run.id).take(RUNS_MAX).collect(),
        };
        for &id in &runs {
            match due {
                Due::Timers => self.fire_timers(id),
                Due::SilentHolders => self.lose_holder(id),
            }
        }
        let mut ticked = false;
        if matches!(due, Due::Timers) {
            let had_schedules = self.tick_schedules();
            let had_unmatched_events = self.expire_unmatched_events();
            ticked = had_schedules || had_unmatched_events;
        }
        let queues = &mut self.state.indexes.admission;
        while queues.dirty.len() < RUNS_MAX && queues.throttled.first().is_some_and(|(due, _)| *due <= self.context.now)
        {
            queues.dirty.extend(queues.throttled.pop_first().map(|(_, queue)| queue));
        }
        self.finish_decision();
        ticked || !runs.is_empty()
    }

    fn fire_timers(&mut self, id: RunId) {
        let Some(run) = self.state.open_run(id) else { return };
        let now = self.context.now;
        if let Some((_, deadline)) = run.deadline().filter(|(due, _)| *due <= now) {
            let ending = match deadline {
                Deadline::Timeout { name, duration: length } => {
                    let failure =
                        Failure::limit(Code::TimedOut, name, format_duration(length), "the run took too long");
                    Ending::TimedOut(Box::new(Failure { name: "TimeoutError".to_owned(), ..failure }))
                }
                Deadline::Lifetime(hours) => {
                    let what = "the organization's plan lets no run stay open longer; use run.continueAsNew";
                    Ending::Failed(Box::new(Failure::limit(Code::PlanLimit, "runLifetimeHours", hours, what)))
                }
            };
            return self.end_after_undos(id, ending);
        }
        let mut expired: Vec<Pending> = run
            .state()
            .pending
            .iter()
            .filter(|pending| pending.until.is_some_and(|until| until <= now))
            .cloned()
            .collect();
        expired.sort_by_key(|pending| pending.until);
        for Pending { step, until, what } in expired {
            // The message carries the time at which the wait expired, so that after downtime the code still sees
            // expired waits and sleeps in the right order.
            let at = until.unwrap_or(now);
            let answer = match what {
                Awaited::Approval { .. } => {
                    Answer::Decided(ApprovalResult { decision: Decision::Expired, by: None, comment: None, at })
                }
                Awaited::Task(task) => crate::tasks::leases::lost(&task, true),
                _ => Answer::Outcome(Ok(None)),
            };
            self.deliver_at(id, InboxMessage::Answer { step, answer }, at);
        }
        if self.run(id).wakes_at().is_some_and(|due| due <= now) {
            self.append_history(id, [HistoryEventKind::Woken]);
        }
    }
}
