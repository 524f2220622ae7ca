//! The limits of a run's plan that only its holder can see reached: steps, and CPU time.

use std::time::Duration;

use stepwell_model::time::format_duration;
use stepwell_model::{Code, Fact, FactKind, Failure, Plan};

use crate::RunContext;

/// Under all claims so far.
#[derive(Default)]
pub(crate) struct Used {
    pub steps: u32,
    pub cpu: Duration,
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
    fn plan(&self) -> Option<&Plan> {
        self.acceptance.terms.as_ref()?.plan.as_deref()
    }

    pub fn dispatch_cpu(&self) -> Duration {
        self.plan().and_then(|plan| plan.cpu_per_dispatch).map_or(self.limits.dispatch_cpu, |span| span.0)
    }

    /// Undos get to run even when the run's own time is used up.
    pub fn cpu_allowance(&self) -> CpuAllowance {
        let per_dispatch = CpuAllowance::per_dispatch(self.dispatch_cpu());
        let per_run = self.plan().and_then(|plan| plan.cpu_per_run).filter(|_| self.undos.unwinding.is_none());
        let per_run = per_run.map(|span| CpuAllowance {
            time: span.0.saturating_sub(self.used.cpu),
            name: "cpuPerRun",
            value: span.0,
        });
        per_run.filter(|left| left.time < per_dispatch.time).unwrap_or(per_dispatch)
    }

    /// What the claim has cost, once the run has let go.
    pub fn computed(&mut self, cpu: Duration) {
        if self.plan().is_some_and(|plan| plan.cpu_per_run.is_some())
            && let Some(last) = self.output.facts.pop_if(|last| last.kind.releases())
        {
            self.used.cpu += cpu;
            self.output.facts.extend([Fact { at: last.at, kind: FactKind::Computed(cpu) }, last]);
        }
    }

    /// Counts a step that is about to have its first try, unless the run may not go on.
    pub(crate) fn count_step(&mut self) -> Result<(), Failure> {
        let Some(plan) = self.plan() else { return Ok(()) };
        if let Some(limit) = plan.steps_per_run.filter(|limit| self.used.steps >= *limit) {
            return Err(Failure::limit(
                Code::PlanLimit,
                "stepsPerRun",
                limit,
                "the run has more steps than its plan allows",
            ));
        } else if self.cpu_allowance().time.is_zero() {
            return Err(self.cpu_allowance().failure("the code has computed for that long"));
        }
        self.used.steps += 1;
        Ok(())
    }
}
