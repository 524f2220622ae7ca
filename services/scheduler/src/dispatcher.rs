//! Filling the WORK stream with the runs that want an executor.
//!
//! Each workflow has a lane with a bounded number of dispatches in the stream, so one workflow's backlog waits here
//! and not in front of everyone else. Nothing here is journaled: it all follows from the state.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use stepwell_bus::{Bus, persist, subjects, work};
use stepwell_engine::State;
use stepwell_model::command::{Dispatch, Notice};
use stepwell_model::{Name, NodeId, Run, RunId, Shard, codec};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::liveness::Liveness;
use crate::notices::Notices;

/// Enough to keep executors busy while claims wait for a commit.
const LANE_WINDOW: usize = 512;
const LOST_AFTER: Duration = Duration::from_secs(5);
/// Then a run goes to any executor, although one has it in its cache.
const IGNORED_AFTER: Duration = Duration::from_millis(200);
const CHECK_EVERY: Duration = Duration::from_millis(500);

pub type LaneId = (Name, Name);

pub struct Ready {
    lane: LaneId,
    run: RunId,
    claim: u32,
    kept_by: Option<NodeId>,
}

impl Ready {
    pub fn of(run: &Run) -> Self {
        Self {
            lane: (run.organization.clone(), run.workflow.clone()),
            run: run.id,
            claim: run.claims + 1,
            kept_by: run.kept_by,
        }
    }

    pub fn all(state: &State) -> Vec<Self> {
        Self::oldest_first(state.runs().filter(|run| state.wants_executor(run)))
    }

    pub fn in_lane(state: &State, (organization, workflow): &LaneId) -> Vec<Self> {
        let runs = state.runs().filter(|run| run.workflow == *workflow && run.organization == *organization);
        Self::oldest_first(runs.filter(|run| state.wants_executor(run)))
    }

    fn oldest_first<'a>(runs: impl Iterator<Item = &'a Run>) -> Vec<Self> {
        let mut runs: Vec<&Run> = runs.collect();
        runs.sort_by_key(|run| run.started_at);
        runs.into_iter().map(Self::of).collect()
    }
}

#[derive(Default)]
struct Lane {
    /// Each with the executor that is asked first, if one is.
    waiting: VecDeque<(Dispatch, Instant, Option<NodeId>)>,
    published: usize,
}

struct Published {
    lane: LaneId,
    dispatch: Dispatch,
    ready_since: Instant,
    at: Instant,
    /// It went to one executor, and not into the stream.
    direct: bool,
}

/// What NATS last said of the stream.
#[derive(Clone, Copy, Default, PartialEq)]
struct Queue {
    /// Changes when NATS has lost the stream and it was made again.
    created: i128,
    /// When nothing was waiting in it, if that was so.
    empty_at: Option<Instant>,
}

pub struct Dispatcher {
    shard: Shard,
    lanes: HashMap<LaneId, Lane>,
    /// In the stream, or with an executor that has not claimed them yet.
    published: HashMap<RunId, Published>,
    /// When the newest dispatch that has been claimed was published.
    claimed_up_to: Option<Instant>,
    queue: watch::Receiver<Queue>,
    created: i128,
    _inspector: AbortOnDropHandle<()>,
}

impl Dispatcher {
    pub fn start(bus: &Bus, shard: Shard) -> Self {
        let ((sender, queue), bus) = (watch::channel(Queue::default()), bus.clone());
        let inspector = tokio::spawn(async move {
            loop {
                sender.send_replace(inspect(&bus).await);
                tokio::time::sleep(CHECK_EVERY).await;
            }
        });
        let (lanes, published) = Default::default();
        Self {
            shard,
            lanes,
            published,
            claimed_up_to: None,
            queue,
            created: 0,
            _inspector: AbortOnDropHandle::new(inspector),
        }
    }

    /// Forgets a workflow's dispatches. Those in the stream are refused when they are claimed, or do no harm.
    pub fn close_lane(&mut self, lane: &LaneId) {
        self.published.retain(|_, published| published.lane != *lane);
        self.lanes.remove(lane);
    }

    /// The runs must be ready in the journal, not only in the state.
    pub fn offer(&mut self, runs: Vec<Ready>, liveness: &Liveness) {
        let now = Instant::now();
        for Ready { lane, run, claim, kept_by } in runs {
            let dispatch = Dispatch { shard: self.shard, run, claim };
            let first = kept_by.filter(|executor| liveness.silence(*executor) < 2 * stepwell_bus::link::HEARTBEAT);
            self.lanes.entry(lane).or_default().waiting.push_back((dispatch, now, first));
        }
    }

    /// The run has moved on, so its dispatch makes room for another.
    pub fn withdraw(&mut self, run: RunId) {
        if let Some(Published { lane, at, direct, .. }) = self.published.remove(&run) {
            self.claimed_up_to = self.claimed_up_to.max((!direct).then_some(at));
            self.lanes.get_mut(&lane).expect("a lane stays while it has dispatches out").published -= 1;
        }
    }

    pub async fn publish(&mut self, bus: &Bus, state: &State, notices: &mut Notices) -> anyhow::Result<()> {
        let at = Instant::now();
        for (id, lane) in &mut self.lanes {
            while lane.published < LANE_WINDOW
                && let Some((dispatch, ready_since, first)) = lane.waiting.pop_front()
            {
                let current = |run: &Run| state.wants_executor(run) && run.claims + 1 == dispatch.claim;
                if state.run(dispatch.run).is_some_and(current) && !self.published.contains_key(&dispatch.run) {
                    lane.published += 1;
                    let direct = first.is_some();
                    self.published
                        .insert(dispatch.run, Published { lane: id.clone(), dispatch, ready_since, at, direct });
                    match first {
                        Some(executor) => notices.tell_executor(executor, Notice::Resume(dispatch)),
                        // Not waiting for an acknowledgement halves the messages; `find_lost` makes up for it.
                        None => bus.client.publish(subjects::WORK, codec::encode(&dispatch)).await?,
                    }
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
        let is_lost = |&Published { at, direct, .. }: &Published| match direct {
            true => at.elapsed() > IGNORED_AFTER,
            false => wiped || (Some(at) < passed && at.elapsed() > LOST_AFTER),
        };
        let mut lost: Vec<_> = self.published.extract_if(|_, published| is_lost(published)).collect();
        lost.sort_by_key(|(_, published)| std::cmp::Reverse(published.ready_since));
        for (_, Published { lane, dispatch, ready_since, .. }) in lost {
            let lane = self.lanes.entry(lane).or_default();
            lane.published -= 1;
            lane.waiting.push_front((dispatch, ready_since, None));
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
