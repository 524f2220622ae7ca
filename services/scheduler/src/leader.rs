//! The leader's event loop around the pure engine. It receives commands, keeps at most one append in flight, and
//! performs a commit's effects once the commit is synced.

use std::time::Duration;

use async_nats::{Message, Subject};
use bytes::Bytes;
use futures_util::future::{BoxFuture, OptionFuture};
use futures_util::{FutureExt, StreamExt};
use stepwell_bus::journal::{GenerationOrigin, Journal, records_of};
use stepwell_bus::link::{Answers, BATCH_BYTES, Batch};
use stepwell_bus::{Bus, Service, subjects};
use stepwell_engine::{Decider, DecisionContext, Due, State};
use stepwell_model::messages::{Progress, SchedulerCommand};
use stepwell_model::{
    CommitBuffer, Digest, JournalEvent, Limits, NodeId, Phase, Position, RunId, Shard, Timestamp, codec,
};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::Settings;
use crate::activity::Activities;
use crate::backlog::Ready;
use crate::change::Change;
use crate::dispatcher::Dispatcher;
use crate::lease::Lease;
use crate::liveness::{self, Liveness};
use crate::metrics::{METRICS, Observation};
use crate::notifications::Notifications;
use crate::stamps::Stamps;
use crate::standby::Leadership;
use crate::throttle::StartThrottle;
use crate::watchers::Watchers;

/// A commit ends with the command that takes it past this size, and so is nearly always a single record.
const COMMIT_BYTES: usize = 512 * 1024;
/// Limits the number of answers that wait for one commit.
const BATCHES_PER_COMMIT: usize = 1024;

struct Leader {
    bus: Bus,
    shard: Shard,
    journal: Journal,
    origin: GenerationOrigin,
    lease: Lease,
    vault: stepwell_vault::Vault,
    maskers: crate::secrets::Maskers,
    limits: Limits,
    /// The shard's state, including journal events that are not synced yet.
    state: State,
    committed: Position,
    /// The position that `pending_commit` will get.
    next: Position,
    pending_commit: CommitBuffer,
    outbox: Outbox,
    /// A buffer that is empty between decisions, and is stored here to reuse its allocation.
    changes: Vec<Change>,
    throttle: StartThrottle,
    stamps: Stamps,
    dispatcher: Dispatcher,
    liveness: Liveness,
    activities: Activities,
    watchers: Watchers,
}

/// The messages that may be sent once a commit is synced.
#[derive(Default)]
struct Outbox {
    answers: Vec<(Subject, Vec<Bytes>)>,
    ready: Vec<Ready>,
    notifications: Notifications,
}

/// An append in flight. It resolves to the effects that waited for it, its start time, and its last position.
type Append = BoxFuture<'static, anyhow::Result<(Outbox, Instant, Position)>>;

/// Leads the shard until `stop` is cancelled. Fails if this scheduler loses the leadership.
pub(crate) async fn lead(
    bus: &Bus,
    lead: Leadership,
    settings: &Settings,
    stop: &CancellationToken,
) -> anyhow::Result<()> {
    let Leadership { shard, journal, origin, state, position, won_at } = lead;
    let mut leader = Leader {
        bus: bus.clone(),
        shard,
        journal,
        origin,
        lease: Lease::new(won_at, settings.sole),
        vault: settings.vault.clone(),
        maskers: Default::default(),
        limits: settings.limits.clone(),
        dispatcher: Dispatcher::start(bus, shard),
        liveness: Liveness::expecting(&state),
        outbox: Outbox {
            ready: state.active_runs().filter(|run| state.wants_executor(run)).map(Ready::of).collect(),
            ..Outbox::default()
        },
        changes: Vec::new(),
        throttle: StartThrottle::default(),
        stamps: Stamps::new(position),
        watchers: Watchers::new(&state),
        pending_commit: CommitBuffer::default(),
        committed: position,
        next: position.next(),
        activities: Activities::new(Timestamp::now()),
        state,
    };
    METRICS.leader_changes.inc();
    leader.decide(liveness::SILENT_AFTER, None, |decider| decider.settle());
    let mut append = None;
    if let Some(failed) = stop.run_until_cancelled(leader.serve(&mut append)).await {
        return failed;
    }
    // Stopping at any moment would be safe. Resigning only saves a standby from waiting for the lease to expire.
    tokio::time::timeout(Duration::from_secs(2), leader.resign(append)).await.ok();
    Ok(())
}

impl Leader {
    async fn serve(&mut self, append: &mut Option<Append>) -> anyhow::Result<()> {
        let mut commands = self.bus.nats.subscribe(subjects::commands(self.shard, "*").into(), None).await?;
        let mut progress = self.bus.nats.subscribe(subjects::progress(self.shard).into(), None).await?;
        let mut ticks = tokio::time::interval(liveness::TICK);
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            while self.has_room()
                && let Some(Some(message)) = commands.next().now_or_never()
            {
                self.receive(message);
            }
            // Timers fire here and not in the `select`, where a steady flow of commands would starve them.
            if self.has_room() && self.state.next_timer().is_some_and(|due| due <= Timestamp::now()) {
                self.tick(Due::Timers, liveness::SILENT_AFTER);
            }
            if append.is_none() {
                *append = self.flush().await?;
            }
            let has_room = self.has_room();
            let timer = if has_room { self.state.next_timer().map(|due| due.since(Timestamp::now())) } else { None };
            tokio::select! {
                Some(synced) = OptionFuture::from(append.as_mut()) => {
                    *append = None;
                    self.synced(synced?).await?;
                }
                Some(message) = commands.next(), if has_room => self.receive(message),
                Some(()) = OptionFuture::from(timer.map(tokio::time::sleep)) => {}
                Some(message) = progress.next() => {
                    if let Ok(Progress { checkpoint, .. }) = codec::decode(&message.payload) {
                        self.recorded(checkpoint.position);
                    }
                }
                _ = ticks.tick() => self.housekeeping().await?,
            }
        }
    }

    async fn resign(&mut self, append: Option<Append>) -> anyhow::Result<()> {
        self.add_to_pending_commit(JournalEvent::Lease(None));
        if let Some(in_flight) = append {
            self.synced(in_flight.await?).await?;
        }
        while let Some(next) = self.append() {
            self.synced(next.await?).await?;
        }
        self.bus.nats.flush().await
    }

    fn recorded(&mut self, position: Position) {
        let before = self.state.counts().unrecorded_bytes;
        self.state.forget(position, Timestamp::now());
        let after = self.state.counts().unrecorded_bytes;
        self.throttle.recorded(position, (before, after), Instant::now());
    }

    fn has_room(&self) -> bool {
        self.pending_commit.bytes() < COMMIT_BYTES && self.outbox.answers.len() < BATCHES_PER_COMMIT
    }

    /// Starts the next append, or performs the pending effects immediately if there is nothing to append. That is safe
    /// because everything that the answers depend on is synced, and the lease shows that it is current.
    async fn flush(&mut self) -> anyhow::Result<Option<Append>> {
        if self.pending_commit.bytes() == 0 && self.lease.has_expired() {
            self.add_to_pending_commit(JournalEvent::Lease(Some(self.bus.node)));
        }
        let append = self.append();
        if append.is_none() {
            let outbox = std::mem::take(&mut self.outbox);
            self.send_outbox(outbox).await?;
        }
        Ok(append)
    }

    /// Starts to append the pending commit. Returns `None` if the commit is empty.
    fn append(&mut self) -> Option<Append> {
        let commit = std::mem::take(&mut self.pending_commit).finish(Timestamp::now())?;
        let outbox = std::mem::take(&mut self.outbox);
        let journal = self.journal.clone();
        let origin = self.origin;
        let position = self.next;
        let started_at = Instant::now();
        let end = position.plus(records_of(&commit) - 1);
        self.next = end.next();
        Some(Box::pin(async move {
            journal.append(position.sequence, origin, commit).await?;
            Ok((outbox, started_at, end))
        }))
    }

    async fn synced(&mut self, (outbox, started_at, end): (Outbox, Instant, Position)) -> anyhow::Result<()> {
        METRICS.commit_seconds.observe(started_at.elapsed().as_secs_f64());
        self.committed = end;
        self.lease.renew(started_at);
        self.throttle.committed(self.committed, Instant::now());
        self.send_outbox(outbox).await
    }

    async fn send_outbox(&mut self, mut outbox: Outbox) -> anyhow::Result<()> {
        for (inbox, replies) in outbox.answers {
            let secrets_changed_in = self.state.secrets_changed_in();
            let answers = Answers { committed: self.committed, term: self.stamps.term, replies, secrets_changed_in };
            self.bus.nats.publish(inbox, codec::encode(&answers)).await?;
        }
        self.dispatcher.offer(outbox.ready, &self.state, &mut self.liveness, &mut outbox.notifications);
        self.dispatcher.publish(&self.state, &self.liveness).await?;
        outbox.notifications.send(&self.bus).await
    }

    fn receive(&mut self, message: Message) {
        let service = subjects::sender(&message.subject);
        if service == Some(Service::Scheduler) {
            self.liveness.saw_own_tick();
            return;
        }
        let (Some(inbox), Ok(batch)) = (message.reply, codec::decode::<Batch>(&message.payload)) else {
            tracing::warn!(subject = %message.subject, "dropped a message that is not a batch of commands");
            return;
        };
        if service == Some(Service::Ingress) {
            self.liveness.saw_ingress();
        }
        let from_executor = service == Some(Service::Executor);
        if from_executor {
            self.liveness.saw_executor(batch.sender);
            if let Some(offer) = batch.offer {
                self.liveness.offered(batch.sender, offer);
            }
        }
        if !self.stamps.admit(batch.stamp) {
            self.outbox.answers.push((inbox, Vec::new()));
            return;
        }
        let mut replies = Vec::with_capacity(batch.commands.len());
        let mut reply_bytes = 0;
        for command in &batch.commands {
            if reply_bytes >= BATCH_BYTES || self.pending_commit.bytes() >= COMMIT_BYTES {
                break;
            }
            let command = codec::decode::<SchedulerCommand>(command).ok();
            let command = command.filter(|command| !from_executor || command.is_open_to_executors());
            let reply = command.map(|command| self.execute(command, batch.sender)).unwrap_or_default();
            reply_bytes += reply.len();
            replies.push(reply);
        }
        self.outbox.answers.push((inbox, replies));
    }

    fn execute(&mut self, command: SchedulerCommand, sender: NodeId) -> Bytes {
        let watched = self.watchers.before(&command, sender, &self.state);
        let report = if let SchedulerCommand::Report(report) = &command { Some(report) } else { None };
        if report.and_then(|report| report.events.last()).is_some_and(|last| last.kind.ends_claim()) {
            self.liveness.released(sender);
        }
        let reported = report.map(|report| report.run);
        let mut reply = self.decide(liveness::SILENT_AFTER, reported, |decider| decider.decide(command));
        if let stepwell_model::messages::Reply::GetOverview(overview) = &mut reply {
            overview.activity = self.activities.of(&overview.organization, Timestamp::now());
            overview.executors = self.liveness.of_pool(&overview.pool);
        }
        if let Some((run, watch)) = watched.filter(|(run, _)| self.state.run(*run).is_some_and(|run| run.is_open())) {
            self.watchers.add(run, sender, watch);
        }
        codec::encode(&crate::secrets::decrypt_reply(&self.vault, reply))
    }

    /// Handles what is due, and returns whether there was anything to do.
    fn tick(&mut self, due: Due, silent_after: Duration) -> bool {
        self.decide(silent_after, None, |decider| decider.tick(due))
    }

    fn add_to_pending_commit(&mut self, event: JournalEvent) {
        self.decide(liveness::SILENT_AFTER, None, |decider| decider.emit(event));
    }

    /// Runs `work` on the engine, adds its journal events to the pending commit, and queues their effects. `reported`
    /// is the run that a report came for, whose holder needs no notification that the run has ended.
    fn decide<T>(
        &mut self,
        silent_after: Duration,
        reported: Option<RunId>,
        work: impl FnOnce(&mut Decider) -> T,
    ) -> T {
        let mut changes = std::mem::take(&mut self.changes);
        let context = DecisionContext {
            now: Timestamp::now(),
            position: self.next,
            limits: &self.limits,
            is_silent: &|executor| self.liveness.silence(executor) >= silent_after,
            random: &Digest::random,
            delays_starts: self.throttle.holds_starts(self.state.counts().unrecorded_bytes, Instant::now()),
        };
        let journal = &mut |event: &JournalEvent, state: &State| {
            self.pending_commit.push(event);
            METRICS.count(event, state);
            changes.extend(Change::of(event, state, reported));
        };
        let result = work(&mut Decider { state: &mut self.state, context, journal });
        // Each change is handled against the current state, so one change for each run is enough.
        changes.dedup_by(Change::merge_into);
        for change in changes.drain(..) {
            self.follow_up(change);
        }
        self.changes = changes;
        result
    }

    fn follow_up(&mut self, change: Change) {
        let state = &self.state;
        let Outbox { ready, notifications, .. } = &mut self.outbox;
        match change {
            Change::Organization(organization) => {
                for run in
                    state.active_runs().filter(|run| run.organization == organization && state.wants_executor(run))
                {
                    self.dispatcher.withdraw(run.id);
                    ready.push(Ready::of(run));
                }
            }
            Change::Secret(organization) => {
                self.maskers.forget(&organization);
                self.watchers.secrets_changed(self.shard, self.next, notifications);
            }
            Change::Task { organization, queue } => self.watchers.has_tasks((organization, queue), notifications),
            Change::UnreadSignals(organization) => self.watchers.has_unread_signals(organization, notifications),
            Change::Run { id, readied, ended, holder_to_notify } => {
                let Some(run) = state.run(id) else { return };
                let wants_executor = state.wants_executor(run);
                if readied || !wants_executor {
                    self.dispatcher.withdraw(id);
                }
                if readied && wants_executor {
                    ready.push(Ready::of(run));
                }
                if let Some(executor) = holder_to_notify
                    && !matches!(run.phase, Phase::Ready | Phase::Queued(_) | Phase::Waiting(_))
                {
                    self.watchers.notify_holder(executor, id, notifications);
                }
                self.watchers.changed(run, state, notifications);
                if ended {
                    notifications.announce(run, self.maskers.of(&run.organization, state, &self.vault));
                    if let Some(at) = run.ended_at()
                        && !run.is_test()
                    {
                        self.activities.ended(&run.organization, run.status(), at);
                    }
                }
            }
        }
    }

    async fn housekeeping(&mut self) -> anyhow::Result<()> {
        if self.bus.is_connected() {
            self.bus
                .nats
                .publish(subjects::commands(self.shard, Service::Scheduler.name()).into(), Bytes::new())
                .await?;
            self.watchers.remind(&self.state, &mut self.outbox.notifications);
        }
        while self.liveness.any_given_up() && self.has_room() {
            if !self.tick(Due::SilentHolders, liveness::GIVEN_UP_AFTER) {
                self.liveness.forget_given_up();
            }
        }
        if let Some(since) = self.liveness.workers_reachable_since()
            && self.has_room()
        {
            self.decide(liveness::SILENT_AFTER, None, |decider| decider.lose_silent_workers(since));
        }
        if self.has_room() {
            self.decide(liveness::SILENT_AFTER, None, |decider| decider.retire_versions());
        }
        // The store expires data by the time of the last commit, and a sole leader makes no commits to renew its lease.
        if self.pending_commit.bytes() == 0 && self.lease.age() >= self.limits.retention.grace() / 4 {
            self.add_to_pending_commit(JournalEvent::Lease(Some(self.bus.node)));
        }
        self.stamps.forget_old();
        self.dispatcher.find_lost(&self.state);
        self.activities.saw_queued(self.state.queued(), Timestamp::now());
        let Self { state, dispatcher, liveness, throttle, .. } = self;
        METRICS.observe(self.shard, &Observation { state, dispatcher, liveness, throttle });
        Ok(())
    }
}
