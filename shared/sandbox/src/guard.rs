//! Stopping code that runs too long or takes too much memory.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use stepwell_ambient::simulated_cpu;
use stepwell_context::CpuAllowance;
use stepwell_model::time::format_duration;
use stepwell_model::{Code, Failure, Limits, MIB, Timestamp};

use crate::heap::Heap;
use crate::trap::Trap;

/// Code that is still going after this many interrupts is catching them.
const INTERRUPTS_MAX: u32 = 64;
const EXPRESSION_TIME: Duration = Duration::from_millis(100);
const GRACE_ALLOCATIONS: u64 = 32;

/// What another thread can see of, and do to, a sandbox that is running.
#[derive(Default)]
pub struct Watch {
    pulse: AtomicU64,
    killed: AtomicBool,
    out_of_memory: AtomicBool,
    /// Allocations that a killed sandbox may still make.
    grace: AtomicU64,
    pub(crate) heap: OnceLock<Arc<Heap>>,
    /// Why its thread was abandoned.
    pub(crate) trapped: OnceLock<Trap>,
}

impl Watch {
    /// Changes as long as the sandbox looks at its limits. Some native functions never do.
    pub fn pulse(&self) -> u64 {
        self.pulse.load(Relaxed)
    }

    /// The sandbox stops as soon as it can, and cannot be used again.
    pub fn kill(&self) {
        self.killed.store(true, Relaxed);
    }

    /// For a sandbox that a kill has not stopped. Its thread is abandoned as soon as it touches the heap again.
    pub fn revoke(&self) {
        self.kill();
        self.heap.get().inspect(|heap| heap.revoke());
    }

    pub fn is_abandoned(&self) -> bool {
        self.trapped.get().is_some()
    }

    /// If its thread was abandoned, and so will never answer.
    pub fn crash(&self, limits: &Limits) -> Option<Failure> {
        let failure = match self.trapped.get()? {
            Trap::Overflow => Failure::new(Code::WorkflowFailed, "RangeError", "Maximum call stack size exceeded"),
            _ => Failure::new(Code::WorkflowFailed, "SandboxError", "the sandbox crashed"),
        };
        Some(self.memory_failure(limits).unwrap_or(failure))
    }

    pub(crate) fn is_killed(&self) -> bool {
        self.killed.load(Relaxed)
    }

    /// For the error that ends its code, which can be caught unless it is made whole.
    pub(crate) fn grant_memory(&self) {
        self.grace.store(GRACE_ALLOCATIONS, Relaxed);
    }

    pub(crate) fn may_allocate(&self) -> bool {
        !self.is_killed() || self.grace.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok()
    }

    pub(crate) fn beat(&self) {
        self.pulse.fetch_add(1, Relaxed);
    }

    /// Code can catch the error that this causes, but what the engine was doing at that moment is lost.
    pub(crate) fn ran_out_of_memory(&self) {
        self.out_of_memory.store(true, Relaxed);
        self.kill();
    }

    pub(crate) fn memory_failure(&self, limits: &Limits) -> Option<Failure> {
        let megabytes = limits.sandbox_bytes / MIB;
        let failure =
            || Failure::limit(Code::MemoryLimit, "scriptMemoryLimitMb", megabytes, "the code needs more memory");
        self.out_of_memory.load(Relaxed).then(failure)
    }
}

/// Whose code a stretch runs, which decides when it must stop.
#[derive(Clone, Copy, Default)]
pub(crate) enum Stretch {
    #[default]
    Workflow,
    /// A snippet that is an expression, on this line of the user's source.
    Expression {
        line: u32,
    },
    Attempt {
        deadline: Timestamp,
    },
}

/// Counts CPU time, not time on the clock, so that a busy machine fails nobody.
#[derive(Default)]
pub(crate) struct Meter {
    spent: Duration,
    slice_started_at: Duration,
    stretch: Stretch,
    /// Set at the first look, since most stretches end before it and reading the clock is a system call.
    stretch_began: Option<Duration>,
    interrupts: u32,
    /// The run's own.
    pub task_timeout: Option<Duration>,
    allowance: Option<CpuAllowance>,
    /// Why the run must fail.
    pub failure: Option<Failure>,
}

fn thread_cpu() -> Duration {
    simulated_cpu().unwrap_or_else(|| clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default())
}

/// Much cheaper to read than the CPU time.
pub(crate) fn uptime() -> Duration {
    simulated_cpu().unwrap_or_else(|| clock_gettime(ClockId::Monotonic).try_into().unwrap_or_default())
}

impl Meter {
    pub fn start_slice(&mut self) {
        self.slice_started_at = thread_cpu();
    }

    pub fn end_slice(&mut self) {
        self.spent += thread_cpu().saturating_sub(self.slice_started_at);
    }

    pub fn reset(&mut self, allowance: CpuAllowance) {
        (self.spent, self.allowance) = (Duration::ZERO, Some(allowance));
    }

    pub fn spent(&self) -> Duration {
        self.spent
    }

    pub fn begin_stretch(&mut self, stretch: Stretch) {
        (self.stretch, self.stretch_began, self.interrupts) = (stretch, None, 0);
    }

    /// Goes back to a stretch that another one came into the middle of.
    pub fn swap_stretch(&mut self, (stretch, began): (Stretch, Option<Duration>)) -> (Stretch, Option<Duration>) {
        (std::mem::replace(&mut self.stretch, stretch), std::mem::replace(&mut self.stretch_began, began))
    }

    /// Whether to interrupt the code. An attempt past its deadline is only that; anything else sets `failure`.
    pub fn is_over(&mut self, limits: &Limits) -> bool {
        let cpu = thread_cpu();
        let stretch_cpu = cpu.saturating_sub(*self.stretch_began.get_or_insert(cpu));
        let allowance = self.allowance.unwrap_or(CpuAllowance::per_dispatch(limits.dispatch_cpu));
        if self.spent + cpu.saturating_sub(self.slice_started_at) > allowance.time {
            self.failure.get_or_insert_with(|| allowance.failure("the code computed for that long"));
        }
        let task_timeout = self.task_timeout.unwrap_or(limits.task_timeout);
        match self.stretch {
            Stretch::Workflow if stretch_cpu > task_timeout => {
                let (limit, what) = (format_duration(task_timeout), "code outside steps ran for that long");
                self.failure.get_or_insert_with(|| Failure::limit(Code::TaskTimeout, "taskTimeout", limit, what));
            }
            Stretch::Expression { line } if stretch_cpu > EXPRESSION_TIME => {
                let what = format!("the expression on line {line} ran for that long; move its work to a code step");
                self.failure.get_or_insert_with(|| {
                    Failure::limit(Code::CpuLimit, "expressionTime", format_duration(EXPRESSION_TIME), what)
                });
            }
            Stretch::Attempt { deadline } if Timestamp::now() > deadline => {
                self.interrupts += 1;
                if self.interrupts > INTERRUPTS_MAX {
                    let message = "a step kept computing after its timeout and could not be stopped alone";
                    self.failure.get_or_insert_with(|| Failure::new(Code::StepTimeout, "TimeoutError", message));
                }
                return true;
            }
            _ => {}
        }
        self.failure.is_some()
    }
}
