//! The loop around the pure core: commands in, one append in flight, and effects out once it is synced.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use async_nats::{Message, Subject};
use bytes::Bytes;
use futures_util::future::{BoxFuture, OptionFuture};
use futures_util::{FutureExt, StreamExt};
use stepwell_bus::journal::{Journal, Lineage};
use stepwell_bus::link::{Answers, BATCH_BYTES, Batch};
use stepwell_bus::{Bus, Service, subjects};
use stepwell_engine::{Context, Due, State};
use stepwell_model::command::Command;
use stepwell_model::query::Progress;
use stepwell_model::{CommitBuffer, Event, Limits, NodeId, Phase, Position, Shard, Timestamp, codec};
use tokio_util::sync::CancellationToken;

use crate::Settings;
use crate::dispatcher::{Dispatcher, Ready};
use crate::lease::Lease;
use crate::liveness::{self, Liveness};
use crate::metrics::{METRICS, Observation};
use crate::pace::Pace;
use crate::standby::Lead;
use crate::watchers::{Endings, Watchers};

/// A commit ends with the command that takes it past this, and so stays within NATS's default message size.
const COMMIT_BYTES: usize = 512 * 1024;
/// Bounds the answers that wait for one commit.
const BATCHES_PER_COMMIT: usize = 1024;

struct Leader {
    bus: Bus,
    shard: Shard,
    journal: Journal,
    lineage: Lineage,
    lease: Lease,
    limits: Limits,
    /// Includes events that are not synced yet.
    state: State,
    committed: Position,
    /// The position that `gathering` will get.
    next: Position,
    gathering: CommitBuffer,
    held_back: Effects,
    /// Decided already, and to be committed before any command is looked at.
    overdue: VecDeque<Event>,
    pace: Pace,
    dispatcher: Dispatcher,
    liveness: Liveness,
    watchers: Watchers,
}

/// What may be said once a commit is synced.
#[derive(Default)]
struct Effects {
    answers: Vec<(Subject, Vec<Bytes>)>,
    ready: Vec<Ready>,
    endings: Endings,
}

/// Gives the effects that waited for it, and when it began.
type Append = BoxFuture<'static, anyhow::Result<(Effects, Instant)>>;

/// Returns at `stop`, and fails if the lead is lost.
pub(crate) async fn lead(bus: &Bus, lead: Lead, settings: &Settings, stop: &CancellationToken) -> anyhow::Result<()> {
    let Lead { shard, journal, lineage, state, position, won_at } = lead;
    let mut leader = Leader {
        bus: bus.clone(),
        shard,
        journal,
        lineage,
        lease: Lease::new(won_at, settings.sole),
        limits: settings.limits.clone(),
        dispatcher: Dispatcher::start(bus, shard),
        liveness: Liveness::expecting(&state),
        held_back: Effects { ready: Ready::all(&state), ..Effects::default() },
        overdue: stepwell_engine::settle(&state, Timestamp::now()).into(),
        pace: Pace::default(),
        watchers: Watchers::default(),
        gathering: CommitBuffer::default(),
        committed: position,
        next: position.next(),
        state,
    };
    METRICS.leader_changes.inc();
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
        let mut commands = self.bus.client.subscribe(subjects::commands(self.shard, "*")).await?;
        let mut progress = self.bus.client.subscribe(subjects::progress(self.shard)).await?;
        let mut ticks = tokio::time::interval(liveness::TICK);
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            while self.gathering.bytes() < COMMIT_BYTES
                && let Some(event) = self.overdue.pop_front()
            {
                self.commit(vec![event]);
            }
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
        self.commit(vec![Event::Lease(None)]);
        while let Some(last) = if append.is_some() { append.take() } else { self.append() } {
            self.synced(last.await?).await?;
        }
        Ok(self.bus.client.flush().await?)
    }

    fn recorded(&mut self, position: Position) {
        let before = self.state.counts().unrecorded_bytes;
        self.state.forget(position, Timestamp::now());
        self.pace.recorded(position, (before, self.state.counts().unrecorded_bytes), Instant::now());
    }

    fn has_room(&self) -> bool {
        self.gathering.bytes() < COMMIT_BYTES
            && self.held_back.answers.len() < BATCHES_PER_COMMIT
            && self.overdue.is_empty()
    }

    /// With nothing to append, all that the answers rest on is synced already, and the lease says that it is current.
    async fn flush(&mut self) -> anyhow::Result<Option<Append>> {
        if self.gathering.bytes() == 0 && self.lease.has_run_out() {
            self.commit(vec![Event::Lease(Some(self.bus.node))]);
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
        self.next = position.next();
        Some(Box::pin(async move {
            journal.append(position.sequence, lineage, commit).await?;
            Ok((effects, began))
        }))
    }

    async fn synced(&mut self, (effects, began): (Effects, Instant)) -> anyhow::Result<()> {
        METRICS.commit_seconds.observe(began.elapsed().as_secs_f64());
        self.committed = self.committed.next();
        self.lease.renew(began);
        self.pace.committed(self.committed, Instant::now());
        self.release(effects).await
    }

    async fn release(&mut self, effects: Effects) -> anyhow::Result<()> {
        for (inbox, replies) in effects.answers {
            self.bus.client.publish(inbox, codec::encode(&Answers { committed: self.committed, replies })).await?;
        }
        effects.endings.send(&self.bus).await?;
        self.dispatcher.offer(effects.ready);
        self.dispatcher.publish(&self.bus, &self.state).await
    }

    fn receive(&mut self, message: Message) {
        let service = subjects::sender(&message.subject);
        if service == Some(Service::Scheduler) {
            return self.liveness.heard_self();
        }
        let (Some(inbox), Ok(batch)) = (message.reply, codec::decode::<Batch>(&message.payload)) else {
            return tracing::warn!(subject = %message.subject, "dropped a message that is not a batch of commands");
        };
        let from_executor = service == Some(Service::Executor);
        if from_executor {
            self.liveness.heard(batch.sender);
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
        let (now, watched) = (Timestamp::now(), Watchers::asked_for(&command));
        let is_silent = |executor| self.liveness.silence(executor) >= liveness::SILENT_AFTER;
        let holds_starts = self.pace.holds_starts(self.state.counts().unrecorded_bytes, Instant::now());
        let context = Context { now, limits: &self.limits, is_silent: &is_silent, holds_starts };
        let (events, reply) = stepwell_engine::decide(&self.state, command, &context);
        self.commit(events);
        if let Some(run) = watched.filter(|run| self.state.run(*run).is_some_and(|run| run.is_open())) {
            self.watchers.add(run, sender);
        }
        codec::encode(&reply)
    }

    /// Gives whether there was anything to do.
    fn tick(&mut self, due: Due, silent_after: Duration) -> bool {
        let now = Timestamp::now();
        let is_silent = |executor| self.liveness.silence(executor) >= silent_after;
        let events = stepwell_engine::tick(
            &self.state,
            due,
            &Context { now, limits: &self.limits, is_silent: &is_silent, holds_starts: false },
        );
        let any = !events.is_empty();
        self.commit(events);
        any
    }

    fn commit(&mut self, events: Vec<Event>) {
        for event in events {
            self.gathering.push(&event);
            METRICS.count(&event);
            let changed = if let Event::Run { id, .. } = event { Some(id) } else { None };
            let resumed = match &event {
                Event::WorkflowPaused { organization, workflow, paused } => {
                    self.dispatcher.close_lane(organization, workflow);
                    (!paused).then(|| (organization.clone(), workflow.clone()))
                }
                _ => None,
            };
            self.state.apply(event, self.next);
            if let Some(lane) = resumed {
                self.held_back.ready.extend(Ready::in_lane(&self.state, &lane));
            }
            let Some(run) = changed.and_then(|id| self.state.run(id)) else { continue };
            self.dispatcher.withdraw(run.id);
            match run.phase {
                Phase::Ready => self.held_back.ready.push(Ready::of(run)),
                Phase::Ended { .. } => self.watchers.tell(run, &mut self.held_back.endings),
                Phase::Claimed { .. } | Phase::Waiting(_) => {}
            }
        }
    }

    async fn keep_house(&mut self) -> anyhow::Result<()> {
        if self.bus.is_connected() {
            self.bus.client.publish(subjects::commands(self.shard, Service::Scheduler.name()), Bytes::new()).await?;
        }
        while self.liveness.any_given_up() && self.has_room() {
            if !self.tick(Due::SilentHolders, liveness::GIVEN_UP_AFTER) {
                self.liveness.forget_given_up();
            }
        }
        self.dispatcher.find_lost();
        let Self { state, dispatcher, liveness, pace, .. } = self;
        METRICS.observe(self.shard, &Observation { state, dispatcher, liveness, pace });
        Ok(())
    }
}
