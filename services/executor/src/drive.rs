//! Driving one claimed run: the time slices of its code, reports to the scheduler, notices from there, and its requests.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::FuturesOrdered;
use futures_util::{FutureExt, StreamExt};
use stepwell_ambient::HashMap;
use stepwell_bus::{persist, records};
use stepwell_context::{DriverHandle, Handle, Idle, Outbound, Output, SliceEnd};
use stepwell_model::{Fact, FactKind, Name, Timestamp, WaitingOn};
use tokio::sync::{Notify, Semaphore};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use crate::cache::{CACHED_FOR, CachedRun};
use crate::egress::Exchange;
use crate::exclusive::ExecutionPermit;
use crate::executor::Executor;
use crate::hosted::HostedRun;
use crate::lease::{Confirmation, Lease};
use crate::load;
use crate::mailboxes::RunWaker;
use crate::report::{Reporter, Superseded};

/// During a long time slice, what has happened so far is reported this often.
const REPORT_EVERY: Duration = Duration::from_millis(100);
/// Code computes on ahead of its reports, but only this far.
const REPORTS_IN_FLIGHT_MAX: usize = 8;
/// This is for one run. Further requests wait.
const REQUESTS_AT_ONCE: usize = 256;

/// What follows from a commit.
enum Cleared {
    /// The scheduler has taken a report, so the claim stood when that was sent.
    Report { sent_at: Instant },
    /// These were waiting for the reports before them.
    Work { requests: Vec<Outbound>, reads: Vec<(Handle, String)> },
}

type Commit = Pin<Box<dyn Future<Output = Result<Cleared, Superseded>> + Send>>;

pub(crate) struct Driver<'a> {
    executor: &'a Arc<Executor>,
    reporter: Reporter,
    organization: Name,
    context: DriverHandle,
    waker: Arc<RunWaker>,
    claim: u32,
    /// How much of the history it has read.
    read: u32,
    commits: FuturesOrdered<Commit>,
    /// Requests and reads, each with the signal that there is room for more of its body.
    open: HashMap<Handle, (AbortOnDropHandle<()>, Arc<Notify>)>,
    confirmation: Option<Confirmation>,
    /// Most runs make no request, and need neither of these.
    outbound: Option<(Arc<Semaphore>, Arc<Lease>)>,
}

impl<'a> Driver<'a> {
    pub fn new(
        executor: &'a Arc<Executor>,
        reporter: Reporter,
        hosted: &HostedRun,
        waker: Arc<RunWaker>,
        (claim, read): (u32, u32),
    ) -> Self {
        let (context, commits, open) = (hosted.context.clone(), FuturesOrdered::new(), HashMap::default());
        let organization = context.lock().acceptance().organization.clone();
        Self {
            executor,
            reporter,
            organization,
            context,
            waker,
            claim,
            read,
            commits,
            open,
            confirmation: None,
            outbound: None,
        }
    }

    pub async fn run(mut self, hosted: HostedRun, inherited: Vec<Fact>, permit: ExecutionPermit) {
        self.report(inherited);
        if self.drive(hosted, permit).await.is_err() {
            tracing::debug!(run_id = %self.reporter.run, "stopped a run that this executor does not hold any more");
        }
    }

    async fn drive(&mut self, mut hosted: HostedRun, mut permit: ExecutionPermit) -> Result<(), Superseded> {
        let mut replay_cpu = Duration::ZERO;
        loop {
            let end = self.run_slice(&mut hosted).await?;
            if end == SliceEnd::Idle(Idle::Released) {
                return self.release(hosted).await;
            }
            self.report_so_far().await;
            if !self.context.lock().has_finished_a_step() {
                replay_cpu = hosted.cpu();
            } else if let ExecutionPermit::Exclusive(guard) = permit {
                // The stops in a row are over only once the scheduler knows of the step.
                self.settle(0).await?;
                permit = ExecutionPermit::Shared(guard.downgrade());
            } else if hosted.cpu().saturating_sub(replay_cpu) > self.context.lock().dispatch_cpu() / 10
                || self.executor.execution.has_exclusive_waiters()
            {
                // Early, so that the next step has nearly the whole allowance.
                self.context.lock().wind_down();
            }
            self.settle(REPORTS_IN_FLIGHT_MAX).await?;
            match end {
                SliceEnd::Idle(Idle::Until(due)) => self.wait(due).await?,
                SliceEnd::Idle(Idle::Needs(blob)) => {
                    hosted.fetch(&self.executor.values, &self.executor.bus, blob).await
                }
                _ => {}
            }
        }
    }

    async fn run_slice(&mut self, hosted: &mut HostedRun) -> Result<SliceEnd, Superseded> {
        if self.executor.draining.is_cancelled() {
            self.context.lock().wind_down();
        }
        self.catch_up().await?;
        let mut slice = pin!(hosted.run_slice(&*self.executor.host, &self.executor.limits));
        loop {
            tokio::select! {
                biased;
                end = &mut slice => return Ok(end),
                Some(commit) = self.commits.next() => self.send(commit?),
                () = tokio::time::sleep(REPORT_EVERY) => {
                    self.catch_up().await?;
                    self.report_so_far().await;
                }
            }
        }
    }

    /// Reads what the scheduler has added to the history, if it has said that there is something.
    async fn catch_up(&mut self) -> Result<(), Superseded> {
        if !self.waker.take_history_grew() {
            return Ok(());
        }
        let Reporter { link, run, .. } = &self.reporter;
        let facts = load::history(self.executor, link, *run, self.read, None).await.map_err(|_| Superseded)?;
        if facts.iter().any(|fact| matches!(fact.kind, FactKind::Ended(_) | FactKind::HolderLost)) {
            return Err(Superseded);
        }
        self.read += facts.len() as u32;
        self.context.lock().receive(facts);
        Ok(())
    }

    /// The run is in the cache before the scheduler hears of that, since it may wake at once.
    async fn release(&mut self, hosted: HostedRun) -> Result<(), Superseded> {
        let mut output = self.context.lock().take_output();
        let is_soon = |until: Option<Timestamp>| until.is_none_or(|until| until < Timestamp::now() + CACHED_FOR);
        match output.facts.last_mut().map(|last| &mut last.kind).filter(|_| !self.executor.draining.is_cancelled()) {
            Some(FactKind::Suspended(wait))
                if hosted.has_guest() && (wait.on < WaitingOn::Timer || is_soon(wait.until)) =>
            {
                wait.kept_by = Some(self.executor.bus.node);
                self.executor.cache.put(self.reporter.run, CachedRun { hosted, claim: self.claim, read: self.read });
            }
            // A worker answers soon, and a notice costs far less than a dispatch through WORK.
            Some(FactKind::Suspended(wait)) if wait.on == WaitingOn::Task => {
                wait.kept_by = Some(self.executor.bus.node);
                hosted.dismiss();
            }
            _ => hosted.dismiss(),
        }
        self.handle_output(output).await;
        self.settle(0).await
    }

    async fn report_so_far(&mut self) {
        let output = self.context.lock().take_output_so_far();
        self.handle_output(output).await;
    }

    /// Reports the new facts, and holds the new requests back until those and all before them are committed.
    async fn handle_output(&mut self, output: Output) {
        let Output { mut facts, preparations, requests, reads, secrets, abandoned, resumed } = output;
        abandoned.iter().for_each(|operation| drop(self.open.remove(operation)));
        resumed.iter().filter_map(|operation| self.open.get(operation)).for_each(|(_, room)| room.notify_one());
        self.reporter.prepare(&self.executor.bus, &self.organization, &mut facts, preparations).await;
        self.report(facts);
        secrets.into_iter().for_each(|(operation, name)| self.read_secret(operation, name));
        if !requests.is_empty() || !reads.is_empty() {
            self.commits.push_back(Box::pin(async { Ok(Cleared::Work { requests, reads }) }));
        }
    }

    fn report(&mut self, facts: Vec<Fact>) {
        let mut facts = facts.into_iter();
        while facts.len() > 0 {
            let sent_at = Instant::now();
            let committed = self.reporter.send(stepwell_model::page(&mut facts));
            self.commits
                .push_back(Box::pin(committed.map(move |committed| committed.map(|()| Cleared::Report { sent_at }))));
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
        // Short enough to follow a clock that is set.
        let mut timer = pin!(tokio::time::sleep(due.since(Timestamp::now()).min(Duration::from_secs(10))));
        loop {
            tokio::select! {
                Some(commit) = self.commits.next() => self.send(commit?),
                () = self.waker.woken() => return Ok(()),
                () = &mut timer => return Ok(()),
            }
        }
    }

    fn send(&mut self, cleared: Cleared) {
        let (requests, reads) = match cleared {
            Cleared::Report { sent_at } => {
                self.confirmation = Some(Confirmation { asked_at: sent_at, answered_at: Instant::now() });
                return;
            }
            Cleared::Work { requests, reads } => (requests, reads),
        };
        for Outbound { operation, request } in requests {
            let (executor, context, waker) = (self.executor.clone(), self.context.for_transport(), self.waker.clone());
            let new =
                || (Arc::new(Semaphore::new(REQUESTS_AT_ONCE)), Arc::new(Lease::new(&self.reporter, waker.clone())));
            let (room, lease) = self.outbound.get_or_insert_with(new).clone();
            if let Some(confirmation) = self.confirmation.take() {
                lease.confirm(confirmation);
            }
            let exchange = Exchange { operation, context, waker, resumed: Arc::default(), lease };
            self.spawn(operation, exchange.resumed.clone(), async move {
                executor.egress.carry(request, exchange, &room).await
            });
        }
        for (operation, key) in reads {
            let (bus, link, context, waker) =
                (self.executor.bus.clone(), self.reporter.link.clone(), self.context.clone(), self.waker.clone());
            let key = context.lock().state_key(key);
            self.spawn(operation, Arc::default(), async move {
                let json = persist("read a workflow's state", || records::state(&bus, &link, &key)).await;
                context.lock().state_arrived(operation, json);
                waker.wake();
            });
        }
    }

    fn read_secret(&mut self, operation: Handle, name: Name) {
        let (read, context, waker) = (self.reporter.secret(name.clone()), self.context.clone(), self.waker.clone());
        self.spawn(operation, Arc::default(), async move {
            let secret = read.await;
            context.lock().secret_arrived(operation, &name, secret, Timestamp::now());
            waker.wake();
        });
    }

    fn spawn(&mut self, operation: Handle, resumed: Arc<Notify>, work: impl Future<Output = ()> + Send + 'static) {
        if self.open.len() == self.open.capacity() {
            self.open.retain(|_, (task, _)| !task.is_finished());
        }
        self.open.insert(operation, (AbortOnDropHandle::new(tokio::spawn(work)), resumed));
    }
}
