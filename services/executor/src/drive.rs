//! Driving one claimed run: turns of its code, reports to the scheduler, news from there, and its requests.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::stream::FuturesOrdered;
use futures_util::{FutureExt, StreamExt};
use stepwell_ambient::HashMap;
use stepwell_bus::{persist, records};
use stepwell_context::{Handle, Idle, Outbound, Output};
use stepwell_model::{Fact, FactKind, Name, Timestamp, WaitingOn};
use stepwell_sandbox::{SharedContext, Turn};
use tokio::sync::{Notify, Semaphore};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use crate::claim::Company;
use crate::egress::Exchange;
use crate::guest::Guest;
use crate::kept::{KEPT_FOR, KeptRun};
use crate::lease::{Confirmation, Lease};
use crate::mail::Bell;
use crate::report::{Reporter, Superseded};
use crate::{Executor, load};

/// During a long turn, what has happened so far is reported this often.
const REPORT_EVERY: Duration = Duration::from_millis(100);
/// Code computes on ahead of its reports, but only this far.
const REPORTS_IN_FLIGHT_MAX: usize = 8;
/// Of one run. More wait their turn.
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
    context: SharedContext,
    bell: Arc<Bell>,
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
        guest: &Guest,
        bell: Arc<Bell>,
        (claim, read): (u32, u32),
    ) -> Self {
        let (context, commits, open) = (guest.context.clone(), FuturesOrdered::new(), HashMap::default());
        let organization = context.lock().acceptance().organization.clone();
        Self {
            executor,
            reporter,
            organization,
            context,
            bell,
            claim,
            read,
            commits,
            open,
            confirmation: None,
            outbound: None,
        }
    }

    pub async fn run(mut self, guest: Guest, inherited: Vec<Fact>, company: Company) {
        self.report(inherited);
        if self.drive(guest, company).await.is_err() {
            tracing::debug!(run_id = %self.reporter.run, "stopped a run that this executor does not hold any more");
        }
    }

    async fn drive(&mut self, mut guest: Guest, mut company: Company) -> Result<(), Superseded> {
        let mut replay_cpu = Duration::ZERO;
        loop {
            let turn = self.turn(&mut guest).await?;
            if turn == Turn::Idle(Idle::Released) {
                return self.release(guest).await;
            }
            self.pass_on().await;
            if !self.context.lock().has_finished_a_step() {
                replay_cpu = guest.cpu();
            } else if let Company::Alone(guard) = company {
                // The stops in a row are over only once the scheduler knows of the step.
                self.settle(0).await?;
                company = Company::Shared(guard.downgrade());
            } else if guest.cpu().saturating_sub(replay_cpu) > self.context.lock().dispatch_cpu() / 10
                || self.executor.wanting_solitude.load(Relaxed) > 0
            {
                // Early, so that the next step has nearly the whole allowance.
                self.context.lock().wind_down();
            }
            self.settle(REPORTS_IN_FLIGHT_MAX).await?;
            match turn {
                Turn::Idle(Idle::Until(due)) => self.wait(due).await?,
                Turn::Idle(Idle::Needs(blob)) => guest.fetch(self.executor, blob).await,
                _ => {}
            }
        }
    }

    async fn turn(&mut self, guest: &mut Guest) -> Result<Turn, Superseded> {
        if self.executor.draining.is_cancelled() {
            self.context.lock().wind_down();
        }
        self.catch_up().await?;
        let mut turn = pin!(guest.turn(self.executor));
        loop {
            tokio::select! {
                biased;
                turn = &mut turn => return Ok(turn),
                Some(commit) = self.commits.next() => self.send(commit?),
                () = tokio::time::sleep(REPORT_EVERY) => {
                    self.catch_up().await?;
                    self.pass_on().await;
                }
            }
        }
    }

    /// Reads what the scheduler has added to the history, if it has said that there is something.
    async fn catch_up(&mut self) -> Result<(), Superseded> {
        if !self.bell.take_news() {
            return Ok(());
        }
        let Reporter { link, run, .. } = &self.reporter;
        let facts = load::history(self.executor, link, *run, self.read, None).await.map_err(|_| Superseded)?;
        if facts.iter().any(|fact| matches!(fact.kind, FactKind::Ended(_) | FactKind::HolderLost)) {
            return Err(Superseded);
        }
        self.read += facts.len() as u32;
        self.context.lock().hear(facts);
        Ok(())
    }

    /// The run is in the cache before the scheduler hears of that, since it may wake at once.
    async fn release(&mut self, guest: Guest) -> Result<(), Superseded> {
        let mut output = self.context.lock().take_output();
        let is_soon = |until: Option<Timestamp>| until.is_none_or(|until| until < Timestamp::now() + KEPT_FOR);
        match output.facts.last_mut().map(|last| &mut last.kind).filter(|_| !self.executor.draining.is_cancelled()) {
            Some(FactKind::Suspended(wait))
                if guest.has_sandbox() && (wait.on < WaitingOn::Timer || is_soon(wait.until)) =>
            {
                wait.kept_by = Some(self.executor.bus.node);
                self.executor.kept.put(self.reporter.run, KeptRun { guest, claim: self.claim, read: self.read });
            }
            // A worker answers soon, and a notice costs far less than a dispatch through WORK.
            Some(FactKind::Suspended(wait)) if wait.on == WaitingOn::Task => {
                wait.kept_by = Some(self.executor.bus.node);
                guest.dismiss();
            }
            _ => guest.dismiss(),
        }
        self.deal_with(output).await;
        self.settle(0).await
    }

    async fn pass_on(&mut self) {
        let output = self.context.lock().take_output_so_far();
        self.deal_with(output).await;
    }

    /// Reports the new facts, and holds the new requests back until those and all before them are committed.
    async fn deal_with(&mut self, output: Output) {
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
                () = self.bell.rung.notified() => return Ok(()),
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
            let (executor, context, news) = (self.executor.clone(), self.context.clone(), self.bell.clone());
            let new =
                || (Arc::new(Semaphore::new(REQUESTS_AT_ONCE)), Arc::new(Lease::new(&self.reporter, news.clone())));
            let (room, lease) = self.outbound.get_or_insert_with(new).clone();
            if let Some(confirmation) = self.confirmation.take() {
                lease.confirm(confirmation);
            }
            let exchange = Exchange { operation, context, news, resumed: Arc::default(), lease };
            self.spawn(operation, exchange.resumed.clone(), async move {
                executor.egress.carry(request, exchange, &room).await
            });
        }
        for (operation, key) in reads {
            let (bus, link, context, bell) =
                (self.executor.bus.clone(), self.reporter.link.clone(), self.context.clone(), self.bell.clone());
            let key = context.lock().state_key(key);
            self.spawn(operation, Arc::default(), async move {
                let json = persist("read a workflow's state", || records::state(&bus, &link, &key)).await;
                context.lock().state_arrived(operation, json);
                bell.rung.notify_one();
            });
        }
    }

    fn read_secret(&mut self, operation: Handle, name: Name) {
        let (read, context, bell) = (self.reporter.secret(name.clone()), self.context.clone(), self.bell.clone());
        self.spawn(operation, Arc::default(), async move {
            let secret = read.await;
            context.lock().secret_arrived(operation, &name, secret, Timestamp::now());
            bell.rung.notify_one();
        });
    }

    fn spawn(&mut self, operation: Handle, resumed: Arc<Notify>, work: impl Future<Output = ()> + Send + 'static) {
        if self.open.len() == self.open.capacity() {
            self.open.retain(|_, (task, _)| !task.is_finished());
        }
        self.open.insert(operation, (AbortOnDropHandle::new(tokio::spawn(work)), resumed));
    }
}
