//! The loop around the pure core: commands in, one append in flight, and effects out once it is synced.

use std::time::{Duration, Instant};

use async_nats::{Message, Subject};
use bytes::Bytes;
use futures_util::future::{BoxFuture, OptionFuture};
use futures_util::{FutureExt, StreamExt};
use stepwell_bus::journal::Journal;
use stepwell_bus::link::{Answers, BATCH_BYTES, Batch};
use stepwell_bus::{Bus, Service, subjects};
use stepwell_engine::{Context, Due, State};
use stepwell_model::command::Command;
use stepwell_model::{CommitBuffer, Event, Limits, NodeId, Phase, Position, Timestamp, codec};

use crate::dispatcher::{Dispatcher, Ready};
use crate::liveness::{self, Liveness};
use crate::metrics::METRICS;
use crate::watchers::{Endings, Watchers};

/// A commit ends with the command that takes it past this, and so stays within NATS's default message size.
const COMMIT_BYTES: usize = 512 * 1024;
/// Bounds the answers that wait for one commit.
const BATCHES_PER_COMMIT: usize = 1024;

struct Leader {
    bus: Bus,
    limits: Limits,
    /// Includes events that are not synced yet.
    state: State,
    committed: Position,
    /// The position that `gathering` will get.
    next: Position,
    gathering: CommitBuffer,
    held_back: Effects,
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

type Append = BoxFuture<'static, anyhow::Result<Effects>>;

pub(crate) async fn lead(
    bus: Bus,
    journal: Journal,
    state: State,
    end: Position,
    limits: Limits,
) -> anyhow::Result<()> {
    let mut commands = bus.client.subscribe(format!("{}.*", subjects::COMMANDS)).await?;
    let mut checkpoints = bus.client.subscribe(subjects::RECORDED).await?;
    let mut leader = Leader {
        dispatcher: Dispatcher::start(&bus).await,
        liveness: Liveness::expecting(&state),
        held_back: Effects { ready: Ready::all(&state), ..Effects::default() },
        watchers: Watchers::default(),
        gathering: CommitBuffer::default(),
        committed: end,
        next: end.next(),
        bus,
        limits,
        state,
    };
    leader.commit(vec![Event::EpochBegan(leader.bus.node)], Timestamp::now());

    let mut append: Option<Append> = None;
    let mut ticks = tokio::time::interval(liveness::TICK);
    ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    loop {
        if append.is_none() {
            append = leader.flush(&journal).await?;
        }
        let has_room = leader.has_room();
        let timer = leader.state.next_timer().filter(|_| has_room).map(|due| due.since(Timestamp::now()));
        tokio::select! {
            Some(synced) = OptionFuture::from(append.as_mut()) => {
                append = None;
                leader.committed = leader.committed.next();
                leader.release(synced?).await?;
            }
            Some(message) = commands.next(), if has_room => leader.receive(message),
            Some(()) = OptionFuture::from(timer.map(tokio::time::sleep)) => {
                leader.tick(Due::Timers, liveness::SILENT_AFTER);
            }
            Some(message) = checkpoints.next() => {
                if let Ok(recorded) = codec::decode(&message.payload) {
                    leader.state.forget(recorded, Timestamp::now());
                    METRICS.recorder_lag.set(leader.committed.sequence.saturating_sub(recorded.sequence) as i64);
                }
            }
            _ = ticks.tick() => leader.keep_house().await?,
        }
        while leader.has_room()
            && let Some(Some(message)) = commands.next().now_or_never()
        {
            leader.receive(message);
        }
    }
}

impl Leader {
    fn has_room(&self) -> bool {
        self.gathering.bytes() < COMMIT_BYTES && self.held_back.answers.len() < BATCHES_PER_COMMIT
    }

    /// Appends whatever has gathered. With nothing to append, all that the answers rest on is synced already.
    async fn flush(&mut self, journal: &Journal) -> anyhow::Result<Option<Append>> {
        let effects = std::mem::take(&mut self.held_back);
        let Some(commit) = std::mem::take(&mut self.gathering).finish() else {
            self.release(effects).await?;
            return Ok(None);
        };
        let (journal, position, began) = (journal.clone(), self.next, Instant::now());
        self.next = position.next();
        Ok(Some(Box::pin(async move {
            journal.append(position, commit).await?;
            METRICS.commit_seconds.observe(began.elapsed().as_secs_f64());
            Ok(effects)
        })))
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
        let context = Context { now, limits: &self.limits, is_silent: &is_silent };
        let (events, reply) = stepwell_engine::decide(&self.state, command, &context);
        self.commit(events, now);
        if let Some(run) = watched.filter(|run| self.state.run(*run).is_some_and(|run| run.is_open())) {
            self.watchers.add(run, sender);
        }
        codec::encode(&reply)
    }

    /// Gives whether there was anything to do.
    fn tick(&mut self, due: Due, silent_after: Duration) -> bool {
        let now = Timestamp::now();
        let is_silent = |executor| self.liveness.silence(executor) >= silent_after;
        let events =
            stepwell_engine::tick(&self.state, due, &Context { now, limits: &self.limits, is_silent: &is_silent });
        let any = !events.is_empty();
        self.commit(events, now);
        any
    }

    fn commit(&mut self, events: Vec<Event>, now: Timestamp) {
        for event in events {
            self.gathering.push(now, &event);
            METRICS.count(&event);
            let changed = if let Event::Run { id, .. } = event { Some(id) } else { None };
            self.state.apply(event, self.next);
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
        self.bus.client.publish(subjects::sent_by(subjects::COMMANDS, Service::Scheduler), Bytes::new()).await?;
        while self.liveness.any_given_up() && self.has_room() {
            if !self.tick(Due::SilentHolders, liveness::GIVEN_UP_AFTER) {
                self.liveness.forget_given_up();
            }
        }
        self.dispatcher.find_lost();
        METRICS.observe(self.state.counts(), &self.dispatcher, &self.liveness);
        Ok(())
    }
}
