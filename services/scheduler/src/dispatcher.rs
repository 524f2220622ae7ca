//! Filling the WORK stream with the runs that want an executor.
//!
//! Each workflow has a lane with a bounded number of dispatches in the stream, so one workflow's backlog waits here
//! and not in front of everyone else. Nothing here is journaled: it all follows from the state.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use stepwell_bus::{Bus, persist, subjects, work};
use stepwell_engine::State;
use stepwell_model::command::Dispatch;
use stepwell_model::{Name, Phase, Run, RunId, codec};
use tokio::sync::watch;

/// Enough to keep executors busy while claims wait for a commit.
const LANE_WINDOW: usize = 512;
const LOST_AFTER: Duration = Duration::from_secs(5);
const CHECK_EVERY: Duration = Duration::from_millis(500);

type LaneId = (Name, Name);

pub struct Ready {
    lane: LaneId,
    dispatch: Dispatch,
}

impl Ready {
    pub fn of(run: &Run) -> Self {
        let dispatch = Dispatch { run: run.id, claim: run.claims + 1 };
        Self { lane: (run.organization.clone(), run.workflow.clone()), dispatch }
    }

    /// Oldest first.
    pub fn all(state: &State) -> Vec<Self> {
        let mut runs: Vec<&Run> = state.runs().filter(|run| run.phase == Phase::Ready).collect();
        runs.sort_by_key(|run| run.started_at);
        runs.into_iter().map(Self::of).collect()
    }
}

#[derive(Default)]
struct Lane {
    waiting: VecDeque<(Dispatch, Instant)>,
    published: usize,
}

struct Published {
    ready: Ready,
    ready_since: Instant,
    at: Instant,
}

/// What NATS last said of the stream.
#[derive(Clone, Copy, PartialEq)]
struct Queue {
    /// Changes when NATS has lost the stream and it was made again.
    created: i128,
    /// When nothing was waiting in it, if that was so.
    empty_at: Option<Instant>,
}

pub struct Dispatcher {
    lanes: HashMap<LaneId, Lane>,
    /// In the stream, or with an executor that has not claimed them yet.
    published: HashMap<RunId, Published>,
    /// When the newest dispatch that has been claimed was published.
    claimed_up_to: Option<Instant>,
    queue: watch::Receiver<Queue>,
    created: i128,
}

impl Dispatcher {
    pub async fn start(bus: &Bus) -> Self {
        let first = inspect(bus).await;
        let (sender, queue) = watch::channel(first);
        let bus = bus.clone();
        tokio::spawn(async move {
            while !sender.is_closed() {
                tokio::time::sleep(CHECK_EVERY).await;
                sender.send_replace(inspect(&bus).await);
            }
        });
        Self {
            lanes: HashMap::default(),
            published: HashMap::default(),
            claimed_up_to: None,
            queue,
            created: first.created,
        }
    }

    /// The runs must be ready in the journal, not only in the state.
    pub fn offer(&mut self, runs: Vec<Ready>) {
        let now = Instant::now();
        for Ready { lane, dispatch } in runs {
            self.lanes.entry(lane).or_default().waiting.push_back((dispatch, now));
        }
    }

    /// The run has moved on, so its dispatch makes room for another.
    pub fn withdraw(&mut self, run: RunId) {
        if let Some(Published { ready, at, .. }) = self.published.remove(&run) {
            self.claimed_up_to = self.claimed_up_to.max(Some(at));
            self.lanes.get_mut(&ready.lane).expect("a lane stays while it has dispatches out").published -= 1;
        }
    }

    pub async fn publish(&mut self, bus: &Bus, state: &State) -> anyhow::Result<()> {
        let at = Instant::now();
        for (id, lane) in &mut self.lanes {
            while lane.published < LANE_WINDOW
                && let Some((dispatch, ready_since)) = lane.waiting.pop_front()
            {
                if state
                    .run(dispatch.run)
                    .is_some_and(|run| run.phase == Phase::Ready && run.claims + 1 == dispatch.claim)
                {
                    lane.published += 1;
                    let ready = Ready { lane: id.clone(), dispatch };
                    self.published.insert(dispatch.run, Published { ready, ready_since, at });
                    // Not waiting for an acknowledgement halves the messages; `find_lost` makes up for it.
                    bus.client.publish(subjects::WORK, codec::encode(&dispatch)).await?;
                }
            }
        }
        self.lanes.retain(|_, lane| lane.published > 0);
        Ok(())
    }

    /// Puts back the dispatches that would have been claimed by now, had they reached the stream.
    pub fn find_lost(&mut self) {
        let queue = *self.queue.borrow();
        let wiped = std::mem::replace(&mut self.created, queue.created) != queue.created;
        let passed = self.claimed_up_to.max(queue.empty_at);
        let is_lost =
            |published: &Published| wiped || (Some(published.at) < passed && published.at.elapsed() > LOST_AFTER);
        let mut lost: Vec<_> = self.published.extract_if(|_, published| is_lost(published)).collect();
        lost.sort_by_key(|(_, published)| std::cmp::Reverse(published.ready_since));
        for (_, Published { ready, ready_since, .. }) in lost {
            let lane = self.lanes.entry(ready.lane).or_default();
            lane.published -= 1;
            lane.waiting.push_front((ready.dispatch, ready_since));
        }
    }

    /// How many runs wait for an executor, and for how long the oldest has.
    pub fn backlog(&self) -> (usize, Duration) {
        let waiting: usize = self.lanes.values().map(|lane| lane.waiting.len()).sum();
        let oldest = self.published.values().map(|published| published.ready_since).min();
        (waiting + self.published.len(), oldest.map_or(Duration::ZERO, |since| since.elapsed()))
    }
}

async fn inspect(bus: &Bus) -> Queue {
    let asked_at = Instant::now();
    let consumer = persist("set up the work queue", || work::create(bus)).await;
    let info = consumer.cached_info();
    Queue { created: info.created.unix_timestamp_nanos(), empty_at: (info.num_pending == 0).then_some(asked_at) }
}
