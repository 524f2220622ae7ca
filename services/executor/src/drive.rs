//! Driving one claimed run: turns of its sandbox, reports to the scheduler, and its requests.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use foldhash::HashMap;
use futures_util::stream::FuturesOrdered;
use futures_util::{FutureExt, StreamExt};
use parking_lot::Mutex;
use stepwell_bus::blobs;
use stepwell_bus::link::Link;
use stepwell_context::{Handle, Idle, Outbound};
use stepwell_model::command::{Report, Reported};
use stepwell_model::time::format_duration;
use stepwell_model::{Code, Fact, Failure, Holder, Name, RunId, Timestamp};
use stepwell_sandbox::{Sandbox, SharedContext, Turn, Watch};
use tokio::sync::{Notify, Semaphore};
use tokio_util::task::AbortOnDropHandle;

use crate::Executor;
use crate::claim::Company;
use crate::egress::Exchange;
use crate::programs::Pool;
use crate::stored;

/// During a long turn, what has happened so far is reported this often.
const LOOK_IN_EVERY: Duration = Duration::from_millis(100);
/// Code computes on ahead of its reports, but only this far.
const REPORTS_IN_FLIGHT_MAX: usize = 8;
/// Of one run. More wait their turn.
const REQUESTS_AT_ONCE: usize = 256;

/// Gives the requests that were waiting for the report, or fails if the run is not ours any more.
type Commit = Pin<Box<dyn Future<Output = Result<Vec<Outbound>, Superseded>> + Send>>;

pub(crate) struct Superseded;

/// Numbers the reports of one claim.
pub(crate) struct Reporter {
    pub link: Link,
    pub run: RunId,
    pub holder: Holder,
    pub reported: u32,
}

impl Reporter {
    /// Queues the report at once, and is done when it is committed.
    pub fn send(&mut self, facts: Vec<Fact>) -> impl Future<Output = Result<(), Superseded>> + use<> {
        let (run_id, offset) = (self.run, self.reported);
        self.reported += facts.len() as u32;
        self.link.send(Report { run: run_id, holder: self.holder, offset, facts }).map(move |reply| match reply {
            Ok(Reported::Committed) => Ok(()),
            Ok(Reported::NotHolder) => Err(Superseded),
            // To go on living would keep the run held for ever.
            refused => panic!("the scheduler refused a report on run {run_id}: {refused:?}"),
        })
    }
}

struct Driver<'a> {
    executor: &'a Arc<Executor>,
    reporter: Reporter,
    organization: Name,
    context: SharedContext,
    commits: FuturesOrdered<Commit>,
    requests: Option<Requests>,
}

/// Most runs make none.
struct Requests {
    open: HashMap<Handle, (AbortOnDropHandle<()>, Arc<Notify>)>,
    news: Arc<Notify>,
    room: Arc<Semaphore>,
}

pub(crate) async fn run(
    executor: &Arc<Executor>,
    reporter: Reporter,
    context: SharedContext,
    pool: Arc<Pool>,
    company: Company,
) {
    let (id, organization) = (reporter.run, context.lock().acceptance().organization.clone());
    let mut driver =
        Driver { executor, reporter, organization, context, commits: FuturesOrdered::new(), requests: None };
    if driver.run(pool, company).await.is_err() {
        tracing::debug!(run_id = %id, "stopped a run that this executor does not hold any more");
    }
}

impl Driver<'_> {
    async fn run(&mut self, pool: Arc<Pool>, mut company: Company) -> Result<(), Superseded> {
        let mut sandbox = None;
        let mut replay_cpu = Duration::ZERO;
        loop {
            let turn;
            (sandbox, turn) = self.turn(sandbox, &pool).await?;
            self.pass_on().await;
            let cpu = sandbox.as_ref().map_or(Duration::ZERO, Sandbox::cpu);
            if !self.context.lock().has_finished_a_step() {
                replay_cpu = cpu;
            } else if let Company::Alone(guard) = company {
                // The stops in a row are over only once the scheduler knows of the step.
                self.settle(0).await?;
                company = Company::Shared(guard.downgrade());
            } else if cpu.saturating_sub(replay_cpu) > self.executor.limits.dispatch_cpu / 10
                || self.executor.wanting_solitude.load(Relaxed) > 0
            {
                // Early, so that the next step has nearly the whole allowance.
                self.context.lock().wind_down();
            }
            match turn {
                Turn::Paused => self.settle(REPORTS_IN_FLIGHT_MAX).await?,
                Turn::Idle(Idle::Until(due)) => self.wait(due).await?,
                Turn::Idle(Idle::Needs(blob)) => {
                    let get = || blobs::get(&self.executor.bus, &self.organization, blob);
                    match Box::pin(stored::fetch(get)).await {
                        Ok(bytes) => self.context.lock().provide(bytes),
                        Err(lost) => self.context.lock().fail(stored::failure(&lost), Timestamp::now()),
                    }
                }
                Turn::Idle(Idle::Released) => return self.settle(0).await,
            }
        }
    }

    /// Gives no sandbox back once the run has let go of it.
    async fn turn(
        &mut self,
        sandbox: Option<Sandbox>,
        pool: &Arc<Pool>,
    ) -> Result<(Option<Sandbox>, Turn), Superseded> {
        if self.executor.draining.is_cancelled() {
            self.context.lock().wind_down();
        }
        let (pool, context, limits) = (pool.clone(), self.context.clone(), self.executor.limits.clone());
        let stop = KillOnDrop::default();
        let running = stop.0.clone();
        let mut job = self.executor.threads.submit(move || {
            let tell = |watch: &Arc<Watch>| *running.lock() = Some(watch.clone());
            let sandbox = sandbox.inspect(|sandbox| tell(sandbox.watch()));
            let mut sandbox = match sandbox.map_or_else(|| pool.take(&limits, &context, tell), Ok) {
                Ok(sandbox) => sandbox,
                Err(failure) => {
                    context.lock().fail(failure, Timestamp::now());
                    return (None, Turn::Idle(Idle::Released));
                }
            };
            let turn = sandbox.turn();
            // From here on it may be another run's.
            *running.lock() = None;
            if turn != Turn::Idle(Idle::Released) {
                return (Some(sandbox), turn);
            }
            pool.give_back(sandbox);
            (None, turn)
        });

        let (mut pulse, mut stalled) = (None, Duration::ZERO);
        let failure = loop {
            tokio::select! {
                biased;
                result = &mut job => match result {
                    Ok(result) => return Ok(result),
                    Err(_) => break Failure::new(Code::WorkflowFailed, "SandboxError", "the sandbox crashed"),
                },
                Some(commit) = self.commits.next() => self.send(commit?),
                () = tokio::time::sleep(LOOK_IN_EVERY) => {
                    self.pass_on().await;
                    let now = stop.0.lock().as_ref().map(|watch| watch.pulse());
                    let still = now.is_some() && std::mem::replace(&mut pulse, now) == now;
                    stalled = if still { stalled + LOOK_IN_EVERY } else { Duration::ZERO };
                    let limit = self.executor.limits.dispatch_cpu;
                    if stalled > limit {
                        let what = "a built-in function did not return for that long";
                        break Failure::limit(Code::CpuLimit, "cpuPerDispatch", format_duration(limit), what);
                    }
                }
            }
        };
        tracing::warn!(run_id = %self.reporter.run, "gave up a sandbox: {}", failure.message);
        self.context.lock().fail(failure, Timestamp::now());
        Ok((None, Turn::Idle(Idle::Released)))
    }

    /// Reports the new facts, and holds the new requests back until those and all before them are committed.
    async fn pass_on(&mut self) {
        let mut output = self.context.lock().take_output();
        if let Some(requests) = &mut self.requests {
            output.abandoned.iter().for_each(|operation| drop(requests.open.remove(operation)));
            output
                .resumed
                .iter()
                .filter_map(|operation| requests.open.get(operation))
                .for_each(|(_, room)| room.notify_one());
        }
        for value in output.facts.iter_mut().filter_map(|fact| fact.kind.output_mut()) {
            blobs::offload(&self.executor.bus, &self.organization, value).await;
        }
        let mut facts = output.facts.into_iter();
        while facts.len() > 0 {
            let committed = self.reporter.send(stepwell_model::page(&mut facts));
            self.commits.push_back(Box::pin(committed.map(|committed| committed.map(|()| Vec::new()))));
        }
        if !output.requests.is_empty() {
            self.commits.push_back(Box::pin(async { Ok(output.requests) }));
        }
    }

    /// Waits until at most `in_flight` reports are not committed.
    async fn settle(&mut self, in_flight: usize) -> Result<(), Superseded> {
        while self.commits.len() > in_flight
            && let Some(commit) = self.commits.next().await
        {
            self.send(commit?);
        }
        while let Some(Some(commit)) = self.commits.next().now_or_never() {
            self.send(commit?);
        }
        Ok(())
    }

    /// Returns when the code may have something to do.
    async fn wait(&mut self, due: Timestamp) -> Result<(), Superseded> {
        self.settle(REPORTS_IN_FLIGHT_MAX).await?;
        let news = self.requests().news.clone();
        // Short enough to follow a clock that is set.
        let mut timer = pin!(tokio::time::sleep(due.since(Timestamp::now()).min(Duration::from_secs(10))));
        loop {
            tokio::select! {
                Some(commit) = self.commits.next() => self.send(commit?),
                () = news.notified() => return Ok(()),
                () = &mut timer => return Ok(()),
            }
        }
    }

    fn requests(&mut self) -> &mut Requests {
        self.requests.get_or_insert_with(|| Requests {
            open: HashMap::default(),
            news: Arc::default(),
            room: Arc::new(Semaphore::new(REQUESTS_AT_ONCE)),
        })
    }

    fn send(&mut self, committed: Vec<Outbound>) {
        for Outbound { operation, request } in committed {
            let (executor, context) = (self.executor.clone(), self.context.clone());
            let requests = self.requests();
            if requests.open.len() == requests.open.capacity() {
                requests.open.retain(|_, (task, _)| !task.is_finished());
            }
            let exchange = Exchange { operation, context, news: requests.news.clone(), resumed: Arc::default() };
            let (resumed, room) = (exchange.resumed.clone(), requests.room.clone());
            let task = tokio::spawn(async move { executor.egress.carry(request, exchange, &room).await });
            requests.open.insert(operation, (AbortOnDropHandle::new(task), resumed));
        }
    }
}

/// Stops code that is still running when its driver goes away.
#[derive(Default)]
struct KillOnDrop(Arc<Mutex<Option<Arc<Watch>>>>);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        if let Some(watch) = &*self.0.lock() {
            watch.kill();
        }
    }
}
