//! Publishes the runs that need an executor to the WORK stream.
//!
//! The stream receives only as many dispatches as the executors have capacity for, plus a few. The other runs wait
//! here, where one workflow's backlog does not block other workflows. Nothing here is journaled, because it can all be
//! derived from the state.

use std::time::Duration;

use stepwell_ambient::HashMap;
use stepwell_bus::{Bus, retry_forever, subjects, work};
use stepwell_engine::State;
use stepwell_model::messages::{Dispatch, ExecutorNotification};
use stepwell_model::{DEFAULT_POOL, Name, Run, RunId, Shard, Timestamp, codec};
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use crate::backlog::{Backlog, Ready};
use crate::liveness::Liveness;
use crate::notifications::Notifications;

const LOST_AFTER: Duration = Duration::from_secs(5);
/// How long an executor that has a run in its cache gets to claim the run. After that, any executor may get it.
const IGNORED_AFTER: Duration = Duration::from_millis(200);
const CHECK_EVERY: Duration = Duration::from_millis(500);

pub struct Dispatcher {
    bus: Bus,
    shard: Shard,
    pools: HashMap<Name, Pool>,
    /// The dispatches that are in the stream, or with an executor that has not claimed the run yet.
    published: HashMap<RunId, Published>,
}

struct Pool {
    subject: async_nats::Subject,
    backlog: Backlog,
    in_stream: usize,
    /// When the newest dispatch that has been claimed was published.
    claimed_up_to: Option<Instant>,
    status: watch::Receiver<StreamStatus>,
    created: Timestamp,
    _inspector: AbortOnDropHandle<()>,
}

struct Published {
    ready: Ready,
    at: Instant,
    /// The pool, or `None` if the dispatch went directly to one executor and not into the stream.
    pool: Option<Name>,
}

/// What NATS last reported about a pool's part of the stream.
#[derive(Clone, Copy, Default, PartialEq)]
struct StreamStatus {
    /// When the consumer was created. This changes when NATS has lost the stream and it was created again.
    created: Timestamp,
    /// The time of the inspection, if no dispatch was waiting then.
    empty_at: Option<Instant>,
}

impl Dispatcher {
    pub fn start(bus: &Bus, shard: Shard) -> Self {
        let mut dispatcher = Self { bus: bus.clone(), shard, pools: HashMap::default(), published: HashMap::default() };
        dispatcher.pool(DEFAULT_POOL);
        dispatcher
    }

    fn pool(&mut self, name: Name) -> &mut Pool {
        self.pools.entry(name).or_insert_with_key(|name| {
            let (sender, status) = watch::channel(StreamStatus::default());
            let bus = self.bus.clone();
            let pool = name.clone();
            let inspector = tokio::spawn(async move {
                loop {
                    sender.send_replace(inspect(&bus, &pool).await);
                    tokio::time::sleep(CHECK_EVERY).await;
                }
            });
            Pool {
                subject: subjects::work(name).into(),
                backlog: Backlog::default(),
                in_stream: 0,
                claimed_up_to: None,
                status,
                created: Timestamp::default(),
                _inspector: AbortOnDropHandle::new(inspector),
            }
        })
    }

    /// Sends each run to the executor that has it cached, or else adds it to its pool's backlog. The commit that made
    /// the runs ready must already be synced to the journal.
    pub fn offer(
        &mut self,
        runs: Vec<Ready>,
        state: &State,
        liveness: &mut Liveness,
        notifications: &mut Notifications,
    ) {
        for ready in runs {
            let pool = state.pool_of(&ready.organization);
            let Some(run) = run_if_still_ready(&ready, state) else { continue };
            match run.cached_by.filter(|executor| liveness.reserve_slot(*executor, &pool)) {
                Some(_) if self.published.contains_key(&ready.run) => {}
                Some(executor) => {
                    notifications.notify_executor(executor, ExecutorNotification::Resume(dispatch(self.shard, &ready)));
                    self.published.insert(ready.run, Published { ready, at: Instant::now(), pool: None });
                }
                None => self.pool(pool).backlog.push(ready),
            }
        }
    }

    /// Forgets the dispatch of a run that no longer needs it, which frees capacity for another dispatch.
    pub fn withdraw(&mut self, run: RunId) {
        if let Some(Published { at, pool: Some(pool), .. }) = self.published.remove(&run) {
            let pool = self.pool(pool);
            pool.in_stream -= 1;
            pool.claimed_up_to = pool.claimed_up_to.max(Some(at));
        }
    }

    pub async fn publish(&mut self, state: &State, liveness: &Liveness) -> anyhow::Result<()> {
        let at = Instant::now();
        for (name, pool) in self.pools.iter_mut().filter(|(_, pool)| pool.backlog.length > 0) {
            let capacity = liveness.capacity(name);
            while pool.in_stream < capacity
                && let Some(ready) = pool.backlog.pop()
            {
                let is_due = run_if_still_ready(&ready, state).is_some() && state.pool_of(&ready.organization) == *name;
                if is_due && !self.published.contains_key(&ready.run) {
                    pool.in_stream += 1;
                    let message = codec::encode(&dispatch(self.shard, &ready));
                    self.published.insert(ready.run, Published { ready, at, pool: Some(name.clone()) });
                    // Not waiting for an acknowledgement halves the number of messages. `find_lost` recovers a lost
                    // dispatch.
                    self.bus.nats.publish(pool.subject.clone(), message).await?;
                }
            }
        }
        Ok(())
    }

    /// Returns dispatches to the backlog if they would have been claimed by now, had they arrived.
    pub fn find_lost(&mut self, state: &State) {
        let mut progress_by_pool = HashMap::default();
        for (name, pool) in &mut self.pools {
            let status = *pool.status.borrow();
            let wiped = pool.created != status.created;
            pool.created = status.created;
            progress_by_pool.insert(name.clone(), (wiped, pool.claimed_up_to.max(status.empty_at)));
        }
        let is_lost = |Published { at, pool, .. }: &Published| match pool.as_ref().map(|pool| progress_by_pool[pool]) {
            Some((wiped, delivered_up_to)) => wiped || (Some(*at) < delivered_up_to && at.elapsed() > LOST_AFTER),
            None => at.elapsed() > IGNORED_AFTER,
        };
        let lost = Vec::from_iter(self.published.extract_if(|_, published| is_lost(published)));
        for (_, Published { ready, pool, .. }) in lost {
            if let Some(pool) = pool {
                self.pool(pool).in_stream -= 1;
            }
            self.pool(state.pool_of(&ready.organization)).backlog.push(ready);
        }
    }

    /// Returns how many runs wait for an executor, and how long the oldest has waited.
    pub fn backlog(&self) -> (usize, Duration) {
        let waiting: usize = self.pools.values().map(|pool| pool.backlog.length).sum();
        let oldest = self.published.values().map(|published| published.ready.since);
        let oldest = oldest.chain(self.pools.values().filter_map(|pool| pool.backlog.oldest())).min();
        (waiting + self.published.len(), oldest.map_or(Duration::ZERO, |since| since.elapsed()))
    }
}

/// Returns the run if it still needs the claim that `ready` was made for.
fn run_if_still_ready<'a>(ready: &Ready, state: &'a State) -> Option<&'a Run> {
    state.run(ready.run).filter(|run| state.wants_executor(run) && run.claims + 1 == ready.claim)
}

fn dispatch(shard: Shard, ready: &Ready) -> Dispatch {
    Dispatch { shard, run: ready.run, claim: ready.claim }
}

async fn inspect(bus: &Bus, pool: &str) -> StreamStatus {
    let inspected_at = Instant::now();
    let consumer = retry_forever("set up the work queue", || work::create(bus, pool)).await.state();
    StreamStatus { created: consumer.created, empty_at: (consumer.undelivered == 0).then_some(inspected_at) }
}
