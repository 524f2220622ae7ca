//! The limits of a run's plan that only the claim's holder can enforce: the number of steps, and CPU time.

use std::time::Duration;

use stepwell_model::time::format_duration;
use stepwell_model::{Code, Failure, HistoryEventKind};

use crate::RunContext;

/// What the run has used under all its claims so far.
#[derive(Default)]
pub(crate) struct Usage {
    steps: u32,
    cpu: Duration,
}

impl Usage {
    pub fn add_step(&mut self) {
        self.steps += 1;
    }

    pub fn add_cpu(&mut self, cpu: Duration) {
        self.cpu += cpu;
    }
}

/// How long the code may compute under this claim, and which limit says so.
#[derive(Clone, Copy)]
pub struct CpuAllowance {
    pub time: Duration,
    name: &'static str,
    value: Duration,
}

impl CpuAllowance {
    pub fn per_dispatch(time: Duration) -> Self {
        Self { time, name: "cpuPerDispatch", value: time }
    }

    pub fn failure(&self, what: &str) -> Failure {
        Failure::limit(Code::CpuLimit, self.name, format_duration(self.value), what)
    }
}

impl RunContext {
    /// Returns the CPU time that this claim may use. Undos get to run even when the run's total time is used up.
    pub(crate) fn cpu_allowance(&self) -> CpuAllowance {
        let per_dispatch = CpuAllowance::per_dispatch(self.run.dispatch_cpu());
        if self.undos.is_unwinding() {
            return per_dispatch;
        }
        let per_run = self.run.plan().and_then(|plan| plan.cpu_per_run);
        let per_run = per_run.map(|span| CpuAllowance {
            time: span.0.saturating_sub(self.usage.cpu),
            name: "cpuPerRun",
            value: span.0,
        });
        per_run.filter(|remaining| remaining.time < per_dispatch.time).unwrap_or(per_dispatch)
    }

    /// Records what the claim has cost, after it has been released. Only a plan that limits the total needs this.
    pub(crate) fn record_cpu(&mut self, cpu: Duration) {
        let is_limited = self.run.plan().is_some_and(|plan| plan.cpu_per_run.is_some());
        if is_limited && self.outbox.insert_before_release(HistoryEventKind::CpuTimeUsed(cpu)) {
            self.usage.add_cpu(cpu);
        }
    }

    /// Counts a step that is about to have its first attempt. Returns an error if the run has reached a limit of its
    /// plan.
    pub(crate) fn count_step(&mut self) -> Result<(), Failure> {
        let Some(plan) = self.run.plan() else { return Ok(()) };
        if let Some(limit) = plan.steps_per_run.filter(|limit| self.usage.steps >= *limit) {
            return Err(Failure::limit(
                Code::PlanLimit,
                "stepsPerRun",
                limit,
                "the run has more steps than its plan allows",
            ));
        } else if self.cpu_allowance().time.is_zero() {
            return Err(self.cpu_allowance().failure("the code has computed for that long"));
        }
        self.usage.add_step();
        Ok(())
    }
}
