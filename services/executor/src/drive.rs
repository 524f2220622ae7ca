//! Drives one claimed run: the time slices of its code, its reports to the scheduler, the scheduler's notifications,
//! and the run's requests.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::FuturesOrdered;
use futures_util::{FutureExt, StreamExt};
use stepwell_ambient::HashMap;
use stepwell_bus::{records, retry_forever};
use stepwell_context::{DriverHandle, Handle, Idle, Outbound, Output, SliceEnd};
use stepwell_model::{HistoryEvent, HistoryEventKind, Name, Timestamp, WaitingOn};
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
/// The code may run ahead of its uncommitted reports, but only by this many reports.
const REPORTS_IN_FLIGHT_MAX: usize = 8;
/// The most requests that one run sends at once. Further requests wait.
const REQUESTS_AT_ONCE: usize = 256;

/// An item of the commit queue, once all the reports up to that item are committed.
enum Committed {
    /// The scheduler has accepted a report, so the claim was valid when the report was sent.
    Report { sent_at: Instant },
    /// These requests and reads were waiting for the reports before them.
    Work { requests: Vec<Outbound>, reads: Vec<(Handle, String)> },
}

type Commit = Pin<Box<dyn Future<Output = Result<Committed, Superseded>> + Send>>;

/// Connects the context of one claimed run to the scheduler, the store and the network.
pub(crate) struct Driver<'a> {
    executor: &'a Arc<Executor>,
    reporter: Reporter,
    organization: Name,
    context: DriverHandle,
    waker: Arc<RunWaker>,
    claim: u32,
    /// The number of history events that the run has read.
    events_read: u32,
    commits: FuturesOrdered<Commit>,
    /// The tasks of the open requests and reads, each with the signal that there is room for more of its body.
    operations: HashMap<Handle, (AbortOnDropHandle<()>, Arc<Notify>)>,
    confirmation: Option<Confirmation>,
    /// The limit on concurrent requests, and the lease. They are created on demand, because most runs make no request.
    outbound: Option<(Arc<Semaphore>, Arc<Lease>)>,
}

impl<'a> Driver<'a> {
    pub fn new(
        executor: &'a Arc<Executor>,
        reporter: Reporter,
        hosted: &HostedRun,
        waker: Arc<RunWaker>,
        claim: u32,
        events_read: u32,
    ) -> Self {
        let context = hosted.context.clone();
        let organization = context.lock().acceptance().organization.clone();
        Self {
            executor,
            reporter,
            organization,
            context,
            waker,
            claim,
            events_read,
            commits: FuturesOrdered::new(),
            operations: HashMap::default(),
            confirmation: None,
            outbound: None,
        }
    }

    pub async fn run(mut self, hosted: HostedRun, inherited: Vec<HistoryEvent>, permit: ExecutionPermit) {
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
                // The run stops being a suspect only once the scheduler knows that a step has finished.
                self.wait_for_commits(0).await?;
                permit = ExecutionPermit::Shared(guard.downgrade());
            } else if hosted.cpu().saturating_sub(replay_cpu) > self.context.lock().dispatch_cpu() / 10
                || self.executor.execution.has_exclusive_waiters()
            {
                // The claim is released early, so that the next step has nearly the whole CPU allowance.
                self.context.lock().wind_down();
            }
            self.wait_for_commits(REPORTS_IN_FLIGHT_MAX).await?;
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
                Some(commit) = self.commits.next() => self.handle_commit(commit?),
                () = tokio::time::sleep(REPORT_EVERY) => {
                    self.catch_up().await?;
                    self.report_so_far().await;
                }
            }
        }
    }

    /// Reads the events that the scheduler has added to the history, if it has sent a notification.
    async fn catch_up(&mut self) -> Result<(), Superseded> {
        if !self.waker.take_history_grew() {
            return Ok(());
        }
        let Reporter { link, run, .. } = &self.reporter;
        let events = load::history(self.executor, link, *run, self.events_read, None).await.map_err(|_| Superseded)?;
        if events.iter().any(|event| matches!(event.kind, HistoryEventKind::Ended(_) | HistoryEventKind::HolderLost)) {
            return Err(Superseded);
        }
        self.events_read += events.len() as u32;
        self.context.lock().receive(events);
        Ok(())
    }

    /// Reports the last events of the claim. A suspended run is cached before the scheduler learns of the suspension,
    /// since the run may wake at once.
    async fn release(&mut self, hosted: HostedRun) -> Result<(), Superseded> {
        let mut output = self.context.lock().take_output();
        let is_soon = |until: Option<Timestamp>| until.is_none_or(|until| until < Timestamp::now() + CACHED_FOR);
        match output.events.last_mut().map(|last| &mut last.kind) {
            _ if self.executor.draining.is_cancelled() => hosted.release_guest(),
            Some(HistoryEventKind::Suspended(wait))
                if hosted.has_guest() && (wait.on < WaitingOn::Timer || is_soon(wait.until)) =>
            {
                wait.cached_by = Some(self.executor.bus.node);
                let cached = CachedRun { hosted, claim: self.claim, events_read: self.events_read };
                self.executor.cache.put(self.reporter.run, cached);
            }
            // A worker answers soon, and a notification costs far less than a dispatch through the WORK stream.
            Some(HistoryEventKind::Suspended(wait)) if wait.on == WaitingOn::Task => {
                wait.cached_by = Some(self.executor.bus.node);
                hosted.release_guest();
            }
            _ => hosted.release_guest(),
        }
        self.handle_output(output).await;
        self.wait_for_commits(0).await
    }

    async fn report_so_far(&mut self) {
        let output = self.context.lock().take_output_so_far();
        self.handle_output(output).await;
    }

    /// Reports the new events, and holds the new requests back until these events and all earlier events are committed.
    async fn handle_output(&mut self, output: Output) {
        let Output { mut events, preparations, requests, reads, secrets, abandoned, resumed } = output;
        for operation in &abandoned {
            self.operations.remove(operation);
        }
        for operation in &resumed {
            if let Some((_, has_room)) = self.operations.get(operation) {
                has_room.notify_one();
            }
        }
        self.reporter.prepare(&self.executor.bus, &self.organization, &mut events, preparations).await;
        self.report(events);
        for (operation, name) in secrets {
            self.read_secret(operation, name);
        }
        if !requests.is_empty() || !reads.is_empty() {
            self.commits.push_back(Box::pin(async { Ok(Committed::Work { requests, reads }) }));
        }
    }

    fn report(&mut self, events: Vec<HistoryEvent>) {
        let mut events = events.into_iter();
        while events.len() > 0 {
            let sent_at = Instant::now();
            let committed = self.reporter.send(stepwell_model::page(&mut events));
            self.commits
                .push_back(Box::pin(committed.map(move |committed| committed.map(|()| Committed::Report { sent_at }))));
        }
    }

    /// Waits until at most `in_flight` reports are not committed.
    async fn wait_for_commits(&mut self, in_flight: usize) -> Result<(), Superseded> {
        while self.commits.len() > in_flight
            && let Some(commit) = self.commits.next().await
        {
            self.handle_commit(commit?);
        }
        while let Some(Some(commit)) = self.commits.next().now_or_never() {
            self.handle_commit(commit?);
        }
        Ok(())
    }

    /// Returns when the code may have something to do.
    async fn wait(&mut self, due: Timestamp) -> Result<(), Superseded> {
        // The sleep is capped so that the run notices when the system clock is changed.
        let mut timer = pin!(tokio::time::sleep(due.since(Timestamp::now()).min(Duration::from_secs(10))));
        loop {
            tokio::select! {
                Some(commit) = self.commits.next() => self.handle_commit(commit?),
                () = self.waker.woken() => return Ok(()),
                () = &mut timer => return Ok(()),
            }
        }
    }

    /// Notes that a report has confirmed the claim, or starts the requests and reads that waited for a commit.
    fn handle_commit(&mut self, committed: Committed) {
        let (requests, reads) = match committed {
            Committed::Report { sent_at } => {
                self.confirmation = Some(Confirmation { asked_at: sent_at, answered_at: Instant::now() });
                return;
            }
            Committed::Work { requests, reads } => (requests, reads),
        };
        for Outbound { operation, request } in requests {
            let executor = self.executor.clone();
            let context = self.context.for_transport();
            let waker = self.waker.clone();
            let create =
                || (Arc::new(Semaphore::new(REQUESTS_AT_ONCE)), Arc::new(Lease::new(&self.reporter, waker.clone())));
            let (request_slots, lease) = self.outbound.get_or_insert_with(create).clone();
            if let Some(confirmation) = self.confirmation.take() {
                lease.confirm(confirmation);
            }
            let exchange = Exchange { operation, context, waker, resumed: Arc::default(), lease };
            self.spawn(operation, exchange.resumed.clone(), async move {
                executor.egress.execute_request(request, exchange, &request_slots).await
            });
        }
        for (operation, key) in reads {
            let bus = self.executor.bus.clone();
            let link = self.reporter.link.clone();
            let context = self.context.clone();
            let waker = self.waker.clone();
            let key = context.lock().state_key(key);
            self.spawn(operation, Arc::default(), async move {
                let json = retry_forever("read a workflow's state", || records::state(&bus, &link, &key)).await;
                context.lock().state_arrived(operation, json);
                waker.wake();
            });
        }
    }

    fn read_secret(&mut self, operation: Handle, name: Name) {
        let read = self.reporter.secret(name.clone());
        let context = self.context.clone();
        let waker = self.waker.clone();
        self.spawn(operation, Arc::default(), async move {
            let secret = read.await;
            context.lock().secret_arrived(operation, &name, secret, Timestamp::now());
            waker.wake();
        });
    }

    fn spawn(&mut self, operation: Handle, resumed: Arc<Notify>, work: impl Future<Output = ()> + Send + 'static) {
        if self.operations.len() == self.operations.capacity() {
            self.operations.retain(|_, (task, _)| !task.is_finished());
        }
        self.operations.insert(operation, (AbortOnDropHandle::new(tokio::spawn(work)), resumed));
    }
}
