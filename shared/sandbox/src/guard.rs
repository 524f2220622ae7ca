//! Stops code that runs too long or uses too much memory.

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

/// Code that is still running after this many interrupts must be catching them.
const INTERRUPTS_MAX: u32 = 64;
const EXPRESSION_TIME: Duration = Duration::from_millis(100);
const GRACE_ALLOCATIONS: u64 = 32;

/// A handle by which another thread can observe and stop a running sandbox.
#[derive(Default)]
pub struct Watch {
    heartbeat_count: AtomicU64,
    killed: AtomicBool,
    out_of_memory: AtomicBool,
    /// The number of allocations that a killed sandbox may still make.
    grace: AtomicU64,
    pub(crate) heap: OnceLock<Arc<Heap>>,
    /// The fault for which the sandbox's thread was abandoned.
    pub(crate) trapped: OnceLock<Trap>,
}

impl Watch {
    /// Returns a counter that grows as long as the sandbox checks its limits. Some native functions never check them.
    pub fn pulse(&self) -> u64 {
        self.heartbeat_count.load(Relaxed)
    }

    /// Makes the sandbox stop as soon as it can. It cannot be used again.
    pub fn kill(&self) {
        self.killed.store(true, Relaxed);
    }

    /// Stops a sandbox that a kill has not stopped. Its thread is abandoned as soon as it accesses the heap again.
    pub fn revoke(&self) {
        self.kill();
        if let Some(heap) = self.heap.get() {
            heap.revoke();
        }
    }

    pub fn is_abandoned(&self) -> bool {
        self.trapped.get().is_some()
    }

    /// Returns the run's failure if the sandbox's thread was abandoned, and so will never respond.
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

    /// Allows a few more allocations for the error that ends the code. The code can catch that error unless QuickJS has
    /// the memory to build all of it.
    pub(crate) fn grant_memory(&self) {
        self.grace.store(GRACE_ALLOCATIONS, Relaxed);
    }

    pub(crate) fn may_allocate(&self) -> bool {
        !self.is_killed() || self.grace.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok()
    }

    pub(crate) fn record_heartbeat(&self) {
        self.heartbeat_count.fetch_add(1, Relaxed);
    }

    /// Kills the sandbox. Code can catch the out-of-memory error, but what QuickJS was doing at that moment is lost.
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

/// A stretch is one call into JavaScript, with the promise jobs that follow from it. The variant says whose code the
/// stretch runs, which decides when it must stop.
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

/// Enforces the time limits. It counts CPU time and not wall-clock time, so that a busy machine makes no run fail.
#[derive(Default)]
pub(crate) struct CpuMeter {
    spent: Duration,
    slice_started_at: Duration,
    stretch: Stretch,
    /// The thread's CPU time at the stretch's first limit check. It is not read earlier, because most stretches end
    /// before that check and reading the clock is a system call.
    stretch_started_at: Option<Duration>,
    interrupts: u32,
    /// The run's own task timeout, which overrides the one in the limits.
    pub task_timeout: Option<Duration>,
    allowance: Option<CpuAllowance>,
    /// The reason why the run must fail, once it has reached a limit.
    pub failure: Option<Failure>,
}

fn thread_cpu() -> Duration {
    simulated_cpu().unwrap_or_else(|| clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default())
}

/// Returns the monotonic time, which is much cheaper to read than the CPU time.
pub(crate) fn uptime() -> Duration {
    simulated_cpu().unwrap_or_else(|| clock_gettime(ClockId::Monotonic).try_into().unwrap_or_default())
}

impl CpuMeter {
    pub fn start_slice(&mut self) {
        self.slice_started_at = thread_cpu();
    }

    pub fn end_slice(&mut self) {
        self.spent += thread_cpu().saturating_sub(self.slice_started_at);
    }

    pub fn reset(&mut self, allowance: CpuAllowance) {
        self.spent = Duration::ZERO;
        self.allowance = Some(allowance);
    }

    pub fn spent(&self) -> Duration {
        self.spent
    }

    pub fn start_stretch(&mut self, stretch: Stretch) {
        self.stretch = stretch;
        self.stretch_started_at = None;
        self.interrupts = 0;
    }

    /// Replaces the current stretch and its start time, and returns the old pair, so that the caller can restore the
    /// pair after a nested stretch.
    pub fn swap_stretch(&mut self, (stretch, started_at): (Stretch, Option<Duration>)) -> (Stretch, Option<Duration>) {
        (std::mem::replace(&mut self.stretch, stretch), std::mem::replace(&mut self.stretch_started_at, started_at))
    }

    /// Returns whether to interrupt the code. An attempt that is past its deadline is only interrupted, unless it keeps
    /// running. Every other limit also sets `failure`.
    pub fn should_interrupt(&mut self, limits: &Limits) -> bool {
        let cpu = thread_cpu();
        let stretch_cpu = cpu.saturating_sub(*self.stretch_started_at.get_or_insert(cpu));
        let allowance = self.allowance.unwrap_or(CpuAllowance::per_dispatch(limits.dispatch_cpu));
        if self.spent + cpu.saturating_sub(self.slice_started_at) > allowance.time {
            self.failure.get_or_insert_with(|| allowance.failure("the code computed for that long"));
        }
        let task_timeout = self.task_timeout.unwrap_or(limits.task_timeout);
        match self.stretch {
            Stretch::Workflow if stretch_cpu > task_timeout => {
                let limit = format_duration(task_timeout);
                let what = "code outside steps ran for that long";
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
