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
use crate::stored::{self, ValueCache};

/// How often a time slice is checked for a call that does not return.
const CHECK_EVERY: Duration = Duration::from_millis(100);
/// How much CPU time a thread may still use after a kill. After that, the thread is abandoned.
const KILL_GRACE: Duration = Duration::from_secs(1);
/// A run whose replay is cheaper than this is not worth a sandbox's memory in the cache.
const CACHE_MIN_REPLAY_CPU: Duration = Duration::from_millis(2);
const CACHE_MIN_STEPS: u32 = 8;

pub(crate) struct HostedRun {
    pub context: DriverHandle,
    pool: Arc<Pool>,
    /// This is `None` before the first time slice, and after the last slice unless the guest is worth caching.
    guest: Option<ActiveGuest>,
}

impl HostedRun {
    pub fn new(context: RunContext, pool: Arc<Pool>) -> Self {
        Self { context: DriverHandle::new(context), pool, guest: None }
    }

    /// Runs one time slice on a JavaScript thread. Dropping the future stops the code.
    pub async fn run_slice(&mut self, host: &dyn Host, limits: &Arc<Limits>) -> SliceEnd {
        let kill_on_drop = KillOnDrop::default();
        let has_started = self.guest.is_some();
        let work = {
            let guest = self.guest.take();
            let pool = self.pool.clone();
            let context = self.context.clone();
            let limits = limits.clone();
            let running = kill_on_drop.0.clone();
            move || {
                let crash_guard = OnceCell::new();
                let supervise = |watch: &Arc<Watch>| {
                    crash_guard.get_or_init(|| CrashGuard::install(watch));
                    *running.lock() = Some((watch.clone(), ThreadClock::of_current_thread()));
                };
                let guest = match guest {
                    Some(guest) => {
                        supervise(&guest.watch);
                        Ok(guest)
                    }
                    None => pool.take(&limits, &context, supervise),
                };
                let ended = guest.map(|mut guest| (guest.attached.run_slice(), guest));
                // From here on the guest may serve another run, so the watchdog must not kill it.
                *running.lock() = None;
                let (end, guest) = ended?;
                if end != SliceEnd::Idle(Idle::Released) || is_worth_caching(&guest, &context) {
                    return Ok((Some(guest), end));
                }
                pool.give_back(guest);
                Ok((None, end))
            }
        };
        // The receiver gets an error if the work panics.
        let (done, mut job) = tokio::sync::oneshot::channel();
        host.compute(Box::new(move || drop(done.send(work()))), has_started);

        // This holds the last pulse, and the thread's CPU time when that pulse was first seen. CPU time is used because
        // a thread that is only starved must not fail a run.
        let mut last_pulse = None;
        let failure = loop {
            match tokio::time::timeout(CHECK_EVERY, &mut job).await {
                Ok(Ok(Ok((guest, end)))) => {
                    self.guest = guest;
                    return end;
                }
                Ok(Ok(Err(failure))) => break failure,
                Ok(Err(_)) => break Failure::new(Code::WorkflowFailed, "SandboxError", "the sandbox crashed"),
                Err(_) => {
                    let Some((watch, clock)) = kill_on_drop.0.lock().clone() else { continue };
                    if let Some(failure) = watch.crash(limits) {
                        break failure;
                    }
                    let pulse = watch.pulse();
                    let cpu = clock.read();
                    let since = match last_pulse {
                        Some((seen, since)) if seen == pulse => since,
                        _ => cpu,
                    };
                    last_pulse = Some((pulse, since));
                    let allowance = CpuAllowance::per_dispatch(self.context.lock().dispatch_cpu());
                    if cpu.saturating_sub(since) > allowance.time {
                        break allowance.failure("a built-in function did not return for that long");
                    }
                }
            }
        };
        let mut context = self.context.try_lock_for(KILL_GRACE).expect("a thread that crashed has not kept its run");
        tracing::warn!(run_id = %context.id(), "gave up a sandbox: {}", failure.message);
        context.crash(failure, Timestamp::now());
        SliceEnd::Idle(Idle::Released)
    }

    /// Fetches the value that [`Idle::Needs`] asks for.
    pub async fn fetch(&mut self, values: &ValueCache, bus: &Bus, blob: BlobRef) {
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

    /// Returns the run's guest to its pool.
    pub fn release_guest(self) {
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
    resumable && (steps >= CACHE_MIN_STEPS || (steps > 1 && guest.attached.cpu() > CACHE_MIN_REPLAY_CPU))
}

/// Kills the code of a time slice that is still running when this guard is dropped.
#[derive(Default)]
struct KillOnDrop(Arc<Mutex<Option<Running>>>);

type Running = (Arc<Watch>, ThreadClock);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        let Some((watch, clock)) = self.0.lock().clone() else { return };
        watch.kill();
        let running = self.0.clone();
        let killed_at = clock.read();
        tokio::spawn(async move {
            while running.lock().is_some() && !watch.is_abandoned() {
                // The lock is held during the revocation, so that the sandbox still belongs to this time slice.
                if let Some(_) = &*running.lock()
                    && clock.read() > killed_at + KILL_GRACE
                {
                    return watch.revoke();
                }
                tokio::time::sleep(CHECK_EVERY).await;
            }
        });
    }
}
