//! A run's context with its guest, whose time slices run on the JavaScript threads under a watchdog.

use std::cell::OnceCell;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use stepwell_bus::Bus;
use stepwell_context::{CpuAllowance, DriverHandle, Idle, RunContext, SliceEnd};
use stepwell_model::{BlobRef, Code, Failure, Limits, Timestamp};
use stepwell_sandbox::{CrashGuard, ThreadClock, Watch};

use crate::host::Host;
use crate::programs::{ActiveGuest, Pool};
use crate::stored::{self, Values};

/// How often a time slice is checked for a call that does not return.
const CHECK_EVERY: Duration = Duration::from_millis(100);
/// Of CPU time after a kill. Then the thread is given up.
const STOP_TIME: Duration = Duration::from_secs(1);
/// A replay that is cheaper than this is not worth a sandbox's memory.
const REPLAY_WORTH_SPARING: Duration = Duration::from_millis(2);
const STEPS_WORTH_SPARING: u32 = 8;

pub(crate) struct HostedRun {
    pub context: DriverHandle,
    pool: Arc<Pool>,
    /// There is none before the first time slice, and none after the last unless it is worth caching.
    guest: Option<ActiveGuest>,
}

impl HostedRun {
    pub fn new(context: RunContext, pool: Arc<Pool>) -> Self {
        Self { context: DriverHandle::new(context), pool, guest: None }
    }

    /// Dropping the future stops the code.
    pub async fn run_slice(&mut self, host: &dyn Host, limits: &Arc<Limits>) -> SliceEnd {
        let stop = KillOnDrop::default();
        let has_begun = self.guest.is_some();
        let work = {
            let (guest, pool, context) = (self.guest.take(), self.pool.clone(), self.context.clone());
            let (limits, running) = (limits.clone(), stop.0.clone());
            move || {
                let crash_guard = OnceCell::new();
                let supervise = |watch: &Arc<Watch>| {
                    crash_guard.get_or_init(|| CrashGuard::install(watch));
                    *running.lock() = Some((watch.clone(), ThreadClock::of_this_thread()));
                };
                let guest = guest.inspect(|guest| supervise(&guest.watch));
                let guest = guest.map_or_else(|| pool.take(&limits, &context, supervise), Ok);
                let ended = guest.map(|mut guest| (guest.attached.run_slice(), guest));
                // From here on the guest may be another run's.
                *running.lock() = None;
                let (end, guest) = ended?;
                if end != SliceEnd::Idle(Idle::Released) || is_worth_caching(&guest, &context) {
                    return Ok((Some(guest), end));
                }
                pool.give_back(guest);
                Ok((None, end))
            }
        };
        // It fails if the work panics.
        let (done, mut job) = tokio::sync::oneshot::channel();
        host.compute(Box::new(move || drop(done.send(work()))), has_begun);

        // The last pulse, and the CPU time when it was first seen. A thread that is only starved must fail no run.
        let mut last = None;
        let failure = loop {
            match tokio::time::timeout(CHECK_EVERY, &mut job).await {
                Ok(Ok(Ok((guest, end)))) => {
                    self.guest = guest;
                    return end;
                }
                Ok(Ok(Err(failure))) => break failure,
                Ok(Err(_)) => break Failure::new(Code::WorkflowFailed, "SandboxError", "the sandbox crashed"),
                Err(_) => {
                    let Some((watch, clock)) = stop.0.lock().clone() else { continue };
                    if let Some(failure) = watch.crash(limits) {
                        break failure;
                    }
                    let (pulse, cpu) = (watch.pulse(), clock.read());
                    let (_, since) = *last.insert(last.filter(|(seen, _)| *seen == pulse).unwrap_or((pulse, cpu)));
                    let allowance = CpuAllowance::per_dispatch(self.context.lock().dispatch_cpu());
                    if cpu.saturating_sub(since) > allowance.time {
                        break allowance.failure("a built-in function did not return for that long");
                    }
                }
            }
        };
        let mut context = self.context.try_lock_for(STOP_TIME).expect("a thread that crashed has not kept its run");
        tracing::warn!(run_id = %context.id(), "gave up a sandbox: {}", failure.message);
        context.crash(failure, Timestamp::now());
        SliceEnd::Idle(Idle::Released)
    }

    /// Gets what [`Idle::Needs`] asks for.
    pub async fn fetch(&mut self, values: &Values, bus: &Bus, blob: BlobRef) {
        let organization = self.context.lock().acceptance().organization.clone();
        match values.get(bus, &organization, blob).await {
            Ok(bytes) => self.context.lock().provide(bytes),
            Err(lost) => self.context.lock().crash(stored::failure(&lost), Timestamp::now()),
        }
    }

    pub fn cpu(&self) -> Duration {
        self.guest.as_ref().map_or(Duration::ZERO, |guest| guest.attached.cpu())
    }

    pub fn has_guest(&self) -> bool {
        self.guest.is_some()
    }

    pub fn bytes(&mut self) -> usize {
        self.guest.as_mut().map_or(0, |guest| guest.attached.used_bytes()) + self.context.lock().bytes()
    }

    pub fn resume(&mut self) {
        self.guest.as_mut().expect("a run is cached only with its guest").attached.resume();
    }

    pub fn dismiss(self) {
        if let Some(guest) = self.guest {
            self.pool.give_back(guest);
        }
    }
}

fn is_worth_caching(guest: &ActiveGuest, context: &DriverHandle) -> bool {
    let (resumable, steps) = {
        let context = context.lock();
        (context.is_resumable(), context.history_size().events)
    };
    resumable && (steps >= STEPS_WORTH_SPARING || (steps > 1 && guest.attached.cpu() > REPLAY_WORTH_SPARING))
}

#[derive(Default)]
struct KillOnDrop(Arc<Mutex<Option<Running>>>);

type Running = (Arc<Watch>, ThreadClock);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        let Some((watch, clock)) = self.0.lock().clone() else { return };
        watch.kill();
        let (running, killed_at) = (self.0.clone(), clock.read());
        tokio::spawn(async move {
            while running.lock().is_some() && !watch.is_abandoned() {
                // Under the lock, so that the sandbox is still this time slice's.
                if let Some(_) = &*running.lock()
                    && clock.read() > killed_at + STOP_TIME
                {
                    return watch.revoke();
                }
                tokio::time::sleep(CHECK_EVERY).await;
            }
        });
    }
}
