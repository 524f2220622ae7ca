//! A run's code: its sandbox, and the turns that it takes on the JavaScript threads.

use std::cell::OnceCell;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use stepwell_context::{CpuAllowance, Idle};
use stepwell_model::{BlobRef, Code, Failure, Timestamp};
use stepwell_sandbox::{Net, Sandbox, SharedContext, ThreadClock, Turn, Watch};

use crate::programs::Pool;
use crate::{Executor, stored};

/// How often a turn is checked for a call that does not return.
const LOOK_IN_EVERY: Duration = Duration::from_millis(100);
/// Of CPU time after a kill. Then the thread is given up.
const STOP_TIME: Duration = Duration::from_secs(1);
/// A replay that is cheaper than this is not worth a sandbox's memory.
const REPLAY_WORTH_SPARING: Duration = Duration::from_millis(2);
const STEPS_WORTH_SPARING: u32 = 8;

pub(crate) struct Guest {
    pub context: SharedContext,
    pool: Arc<Pool>,
    /// None before the first turn, and after the last unless it is worth keeping.
    sandbox: Option<Sandbox>,
}

impl Guest {
    pub fn new(context: stepwell_context::RunContext, pool: Arc<Pool>) -> Self {
        Self { context: Arc::new(Mutex::new(context)), pool, sandbox: None }
    }

    /// Dropping the future stops the code.
    pub async fn turn(&mut self, executor: &Executor) -> Turn {
        let (sandbox, pool, context) = (self.sandbox.take(), self.pool.clone(), self.context.clone());
        let (limits, stop) = (executor.limits.clone(), KillOnDrop::default());
        let (running, has_begun) = (stop.0.clone(), sandbox.is_some());
        let work = move || {
            let net = OnceCell::new();
            let tell = |watch: &Arc<Watch>| {
                net.get_or_init(|| Net::spread(watch));
                *running.lock() = Some((watch.clone(), ThreadClock::of_this_thread()));
            };
            let sandbox = sandbox.inspect(|sandbox| tell(sandbox.watch()));
            let sandbox = sandbox.map_or_else(|| pool.take(&limits, &context, tell), Ok);
            let turned = sandbox.map(|mut sandbox| (sandbox.turn(), sandbox));
            // From here on it may be another run's.
            *running.lock() = None;
            let (turn, sandbox) = turned?;
            if turn == Turn::Idle(Idle::Released) {
                let cpu = sandbox.cpu();
                context.lock().computed(cpu);
            }
            if turn != Turn::Idle(Idle::Released) || is_worth_keeping(&sandbox, &context) {
                return Ok((Some(sandbox), turn));
            }
            pool.give_back(sandbox);
            Ok((None, turn))
        };
        // It fails if the work panics.
        let (done, mut job) = tokio::sync::oneshot::channel();
        executor.host.compute(Box::new(move || drop(done.send(work()))), has_begun);

        // The last pulse, and the CPU time when it was first seen. A thread that is only starved must fail no run.
        let mut last = None;
        let failure = loop {
            match tokio::time::timeout(LOOK_IN_EVERY, &mut job).await {
                Ok(Ok(Ok((sandbox, turn)))) => {
                    self.sandbox = sandbox;
                    return turn;
                }
                Ok(Ok(Err(failure))) => break failure,
                Ok(Err(_)) => break Failure::new(Code::WorkflowFailed, "SandboxError", "the sandbox crashed"),
                Err(_) => {
                    let Some((watch, clock)) = stop.0.lock().clone() else { continue };
                    if let Some(failure) = watch.crash(&executor.limits) {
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
        Turn::Idle(Idle::Released)
    }

    /// Gets what [`Idle::Needs`] asks for.
    pub async fn fetch(&mut self, executor: &Executor, blob: BlobRef) {
        let organization = self.context.lock().acceptance().organization.clone();
        match stored::value(executor, &organization, blob).await {
            Ok(bytes) => self.context.lock().provide(bytes),
            Err(lost) => self.context.lock().crash(stored::failure(&lost), Timestamp::now()),
        }
    }

    pub fn cpu(&self) -> Duration {
        self.sandbox.as_ref().map_or(Duration::ZERO, Sandbox::cpu)
    }

    pub fn has_sandbox(&self) -> bool {
        self.sandbox.is_some()
    }

    pub fn bytes(&mut self) -> usize {
        self.sandbox.as_mut().map_or(0, Sandbox::used_bytes) + self.context.lock().bytes()
    }

    pub fn resume(&mut self) {
        self.sandbox.iter().for_each(Sandbox::reset_cpu);
        self.context.lock().resume();
    }

    pub fn dismiss(self) {
        self.sandbox.into_iter().for_each(|sandbox| self.pool.give_back(sandbox));
    }
}

fn is_worth_keeping(sandbox: &Sandbox, context: &SharedContext) -> bool {
    let (resumable, steps) = {
        let context = context.lock();
        (context.is_resumable(), context.growth().events)
    };
    resumable && (steps >= STEPS_WORTH_SPARING || (steps > 1 && sandbox.cpu() > REPLAY_WORTH_SPARING))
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
                // Under the lock, so that the sandbox is still this turn's.
                if let Some(_) = &*running.lock()
                    && clock.read() > killed_at + STOP_TIME
                {
                    return watch.condemn();
                }
                tokio::time::sleep(LOOK_IN_EVERY).await;
            }
        });
    }
}
