//! The loop around the pure core: commands in, one append in flight, and effects out once it is synced.

use std::time::Duration;

use async_nats::{Message, Subject};
use bytes::Bytes;
use futures_util::future::{BoxFuture, OptionFuture};
use futures_util::{FutureExt, StreamExt};
use stepwell_bus::journal::{Journal, Lineage, records_of};
use stepwell_bus::link::{Answers, BATCH_BYTES, Batch};
use stepwell_bus::{Bus, Service, subjects};
use stepwell_engine::{Context, Decider, Due, State};
use stepwell_model::command::Command;
use stepwell_model::query::Progress;
use stepwell_model::{CommitBuffer, Digest, Event, Limits, NodeId, Phase, Position, RunId, Shard, Timestamp, codec};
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
use crate::notices::Notices;
use crate::pace::Pace;
use crate::stamps::Stamps;
use crate::standby::Lead;
use crate::watchers::Watchers;

/// A commit ends with the command that takes it past this, and so is nearly always one record.
const COMMIT_BYTES: usize = 512 * 1024;
/// Bounds the answers that wait for one commit.
const BATCHES_PER_COMMIT: usize = 1024;

struct Leader {
    bus: Bus,
    shard: Shard,
    journal: Journal,
    lineage: Lineage,
    lease: Lease,
    vault: stepwell_vault::Vault,
    masks: crate::secrets::Masks,
    limits: Limits,
    /// Includes events that are not synced yet.
    state: State,
    committed: Position,
    /// The position that `gathering` will get.
    next: Position,
    gathering: CommitBuffer,
    held_back: Effects,
    /// Empty between decisions, and kept for its memory.
    changes: Vec<Change>,
    pace: Pace,
    stamps: Stamps,
    dispatcher: Dispatcher,
    liveness: Liveness,
    activities: Activities,
    watchers: Watchers,
}

/// What may be said once a commit is synced.
#[derive(Default)]
struct Effects {
    answers: Vec<(Subject, Vec<Bytes>)>,
    ready: Vec<Ready>,
    notices: Notices,
}

/// Gives the effects that waited for it, when it began, and where it ends.
type Append = BoxFuture<'static, anyhow::Result<(Effects, Instant, Position)>>;

/// Returns at `stop`, and fails if the lead is lost.
pub(crate) async fn lead(bus: &Bus, lead: Lead, settings: &Settings, stop: &CancellationToken) -> anyhow::Result<()> {
    let Lead { shard, journal, lineage, state, position, won_at } = lead;
    let mut leader = Leader {
        bus: bus.clone(),
        shard,
        journal,
        lineage,
        lease: Lease::new(won_at, settings.sole),
        vault: settings.vault.clone(),
        masks: Default::default(),
        limits: settings.limits.clone(),
        dispatcher: Dispatcher::start(bus, shard),
        liveness: Liveness::expecting(&state),
        held_back: Effects {
            ready: state.active_runs().filter(|run| state.wants_executor(run)).map(Ready::of).collect(),
            ..Effects::default()
        },
        changes: Vec::new(),
        pace: Pace::default(),
        stamps: Stamps::new(position),
        watchers: Watchers::new(&state),
        gathering: CommitBuffer::default(),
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
    // Stopping at any moment would be safe. This only spares a standby its wait.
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
            // Here and not in the `select`, where a steady flow of commands would always come first.
            if self.has_room() && self.state.next_timer().is_some_and(|due| due <= Timestamp::now()) {
                self.tick(Due::Timers, liveness::SILENT_AFTER);
            }
            if append.is_none() {
                *append = self.flush().await?;
            }
            let has_room = self.has_room();
            let timer = self.state.next_timer().filter(|_| has_room).map(|due| due.since(Timestamp::now()));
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
                _ = ticks.tick() => self.keep_house().await?,
            }
        }
    }

    async fn resign(&mut self, mut append: Option<Append>) -> anyhow::Result<()> {
        self.commit(Event::Lease(None));
        while let Some(last) = if append.is_some() { append.take() } else { self.append() } {
            self.synced(last.await?).await?;
        }
        self.bus.nats.flush().await
    }

    fn recorded(&mut self, position: Position) {
        let before = self.state.counts().unrecorded_bytes;
        self.state.forget(position, Timestamp::now());
        self.pace.recorded(position, (before, self.state.counts().unrecorded_bytes), Instant::now());
    }

    fn has_room(&self) -> bool {
        self.gathering.bytes() < COMMIT_BYTES && self.held_back.answers.len() < BATCHES_PER_COMMIT
    }

    /// With nothing to append, all that the answers rest on is synced already, and the lease says that it is current.
    async fn flush(&mut self) -> anyhow::Result<Option<Append>> {
        if self.gathering.bytes() == 0 && self.lease.has_run_out() {
            self.commit(Event::Lease(Some(self.bus.node)));
        }
        let append = self.append();
        if append.is_none() {
            let effects = std::mem::take(&mut self.held_back);
            self.release(effects).await?;
        }
        Ok(append)
    }

    /// Of whatever has gathered.
    fn append(&mut self) -> Option<Append> {
        let commit = std::mem::take(&mut self.gathering).finish(Timestamp::now())?;
        let effects = std::mem::take(&mut self.held_back);
        let (journal, lineage, position, began) = (self.journal.clone(), self.lineage, self.next, Instant::now());
        let end = position.plus(records_of(&commit) - 1);
        self.next = end.next();
        Some(Box::pin(async move {
            journal.append(position.sequence, lineage, commit).await?;
            Ok((effects, began, end))
        }))
    }

    async fn synced(&mut self, (effects, began, end): (Effects, Instant, Position)) -> anyhow::Result<()> {
        METRICS.commit_seconds.observe(began.elapsed().as_secs_f64());
        self.committed = end;
        self.lease.renew(began);
        self.pace.committed(self.committed, Instant::now());
        self.release(effects).await
    }

    async fn release(&mut self, mut effects: Effects) -> anyhow::Result<()> {
        for (inbox, replies) in effects.answers {
            let secrets_changed_in = self.state.secrets_changed_in();
            let answers = Answers { committed: self.committed, term: self.stamps.term, replies, secrets_changed_in };
            self.bus.nats.publish(inbox, codec::encode(&answers)).await?;
        }
        self.dispatcher.offer(effects.ready, &self.state, &mut self.liveness, &mut effects.notices);
        self.dispatcher.publish(&self.state, &self.liveness).await?;
        effects.notices.send(&self.bus).await
    }

    fn receive(&mut self, message: Message) {
        let service = subjects::sender(&message.subject);
        if service == Some(Service::Scheduler) {
            return self.liveness.heard_self();
        }
        let (Some(inbox), Ok(batch)) = (message.reply, codec::decode::<Batch>(&message.payload)) else {
            return tracing::warn!(subject = %message.subject, "dropped a message that is not a batch of commands");
        };
        if service == Some(Service::Ingress) {
            self.liveness.heard_ingress();
        }
        let from_executor = service == Some(Service::Executor);
        if from_executor {
            self.liveness.heard(batch.sender);
            batch.offer.into_iter().for_each(|offer| self.liveness.offered(batch.sender, offer));
        }
        if !self.stamps.admit(batch.stamp) {
            return self.held_back.answers.push((inbox, Vec::new()));
        }
        let (mut replies, mut reply_bytes) = (Vec::with_capacity(batch.commands.len()), 0);
        for command in &batch.commands {
            if reply_bytes >= BATCH_BYTES || self.gathering.bytes() >= COMMIT_BYTES {
                break;
            }
            let command = codec::decode::<Command>(command).ok();
            let command = command.filter(|command| !from_executor || command.is_open_to_executors());
            let reply = command.map(|command| self.execute(command, batch.sender)).unwrap_or_default();
            reply_bytes += reply.len();
            replies.push(reply);
        }
        self.held_back.answers.push((inbox, replies));
    }

    fn execute(&mut self, command: Command, sender: NodeId) -> Bytes {
        let watched = self.watchers.before(&command, sender, &self.state);
        let report = if let Command::Report(report) = &command { Some(report) } else { None };
        if report.and_then(|report| report.facts.last()).is_some_and(|last| last.kind.releases()) {
            self.liveness.released(sender);
        }
        let own = report.map(|report| report.run);
        let mut reply = self.decide(liveness::SILENT_AFTER, own, |decider| decider.decide(command));
        if let stepwell_model::command::Reply::GetOverview(overview) = &mut reply {
            overview.activity = self.activities.of(&overview.organization, Timestamp::now());
            overview.executors = self.liveness.of_pool(&overview.pool);
        }
        if let Some((run, watch)) = watched.filter(|(run, _)| self.state.run(*run).is_some_and(|run| run.is_open())) {
            self.watchers.add(run, sender, watch);
        }
        codec::encode(&crate::secrets::open(&self.vault, reply))
    }

    /// Gives whether there was anything to do.
    fn tick(&mut self, due: Due, silent_after: Duration) -> bool {
        self.decide(silent_after, None, |decider| decider.tick(due))
    }

    fn commit(&mut self, event: Event) {
        self.decide(liveness::SILENT_AFTER, None, |decider| decider.emit(event));
    }

    /// The holder of `reported` needs no telling that it has ended.
    fn decide<T>(
        &mut self,
        silent_after: Duration,
        reported: Option<RunId>,
        work: impl FnOnce(&mut Decider) -> T,
    ) -> T {
        let mut changes = std::mem::take(&mut self.changes);
        let context = Context {
            now: Timestamp::now(),
            position: self.next,
            limits: &self.limits,
            is_silent: &|executor| self.liveness.silence(executor) >= silent_after,
            random: &Digest::random,
            holds_starts: self.pace.holds_starts(self.state.counts().unrecorded_bytes, Instant::now()),
        };
        let journal = &mut |event: &Event, state: &State| {
            self.gathering.push(event);
            METRICS.count(event, state);
            changes.extend(Change::of(event, state, reported));
        };
        let result = work(&mut Decider { state: &mut self.state, context, journal });
        // Each is judged by the state as it is now, so one for a run is enough.
        changes.dedup_by(Change::absorb);
        changes.drain(..).for_each(|change| self.follow_up(change));
        self.changes = changes;
        result
    }

    fn follow_up(&mut self, change: Change) {
        let (state, Effects { ready, notices, .. }) = (&self.state, &mut self.held_back);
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
                self.masks.forget(&organization);
                self.watchers.secrets_changed(self.shard, self.next, notices);
            }
            Change::Task(organization, queue) => self.watchers.has_tasks((organization, queue), notices),
            Change::Leftovers(organization) => self.watchers.has_leftovers(organization, notices),
            Change::Run { id, readied, ended, news_for } => {
                let Some(run) = state.run(id) else { return };
                let wants_executor = state.wants_executor(run);
                if readied || !wants_executor {
                    self.dispatcher.withdraw(id);
                }
                ready.extend((readied && wants_executor).then(|| Ready::of(run)));
                if let Some(executor) =
                    news_for.filter(|_| !matches!(run.phase, Phase::Ready | Phase::InLine(_) | Phase::Waiting(_)))
                {
                    self.watchers.tell_holder(executor, id, notices);
                }
                self.watchers.changed(run, state, notices);
                if ended {
                    notices.announce(run, self.masks.of(&run.organization, state, &self.vault));
                    if let Some(at) = run.ended_at().filter(|_| !run.is_test()) {
                        self.activities.ended(&run.organization, run.status(), at);
                    }
                }
            }
        }
    }

    async fn keep_house(&mut self) -> anyhow::Result<()> {
        if self.bus.is_connected() {
            self.bus
                .nats
                .publish(subjects::commands(self.shard, Service::Scheduler.name()).into(), Bytes::new())
                .await?;
            self.watchers.remind(&self.state, &mut self.held_back.notices);
        }
        while self.liveness.any_given_up() && self.has_room() {
            if !self.tick(Due::SilentHolders, liveness::GIVEN_UP_AFTER) {
                self.liveness.forget_given_up();
            }
        }
        if let Some(since) = self.liveness.hearing_workers_since().filter(|_| self.has_room()) {
            self.decide(liveness::SILENT_AFTER, None, |decider| decider.lose_silent_workers(since));
        }
        if self.has_room() {
            self.decide(liveness::SILENT_AFTER, None, |decider| decider.retire_versions());
        }
        // The store deletes by the time of the last commit, and a sole leader makes none for its lease.
        if self.gathering.bytes() == 0 && self.lease.age() >= self.limits.retention.grace() / 4 {
            self.commit(Event::Lease(Some(self.bus.node)));
        }
        self.stamps.forget_old();
        self.dispatcher.find_lost(&self.state);
        self.activities.saw_queued(self.state.queued(), Timestamp::now());
        let Self { state, dispatcher, liveness, pace, .. } = self;
        METRICS.observe(self.shard, &Observation { state, dispatcher, liveness, pace });
        Ok(())
    }
}
