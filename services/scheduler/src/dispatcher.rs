//! Filling the WORK stream with the runs that want an executor.
//!
//! The stream gets only what the executors have room for, and a little more. The rest waits here, where a backlog can be
//! passed by others. Nothing here is journaled: it all follows from the state.

use std::time::Duration;

use stepwell_ambient::HashMap;
use stepwell_bus::{Bus, persist, subjects, work};
use stepwell_engine::State;
use stepwell_model::command::{Dispatch, Notice};
use stepwell_model::{DEFAULT_POOL, Name, Run, RunId, Shard, Timestamp, codec};
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use crate::backlog::{Backlog, Ready};
use crate::liveness::Liveness;
use crate::notices::Notices;

const LOST_AFTER: Duration = Duration::from_secs(5);
/// Then a run goes to any executor, although one has it in its cache.
const IGNORED_AFTER: Duration = Duration::from_millis(200);
const CHECK_EVERY: Duration = Duration::from_millis(500);

pub struct Dispatcher {
    bus: Bus,
    shard: Shard,
    pools: HashMap<Name, Pool>,
    /// In the stream, or with an executor that has not claimed them yet.
    published: HashMap<RunId, Published>,
}

struct Pool {
    subject: async_nats::Subject,
    backlog: Backlog,
    in_stream: usize,
    /// When the newest dispatch that has been claimed was published.
    claimed_up_to: Option<Instant>,
    queue: watch::Receiver<Queue>,
    created: Timestamp,
    _inspector: AbortOnDropHandle<()>,
}

struct Published {
    ready: Ready,
    at: Instant,
    /// Nothing if it went to one executor, and not into the stream.
    pool: Option<Name>,
}

/// What NATS last said of a pool's part of the stream.
#[derive(Clone, Copy, Default, PartialEq)]
struct Queue {
    /// Changes when NATS has lost the stream and it was made again.
    created: Timestamp,
    /// When nothing was waiting in it, if that was so.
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
            let ((sender, queue), bus, pool) = (watch::channel(Queue::default()), self.bus.clone(), name.clone());
            let inspector = tokio::spawn(async move {
                loop {
                    sender.send_replace(inspect(&bus, &pool).await);
                    tokio::time::sleep(CHECK_EVERY).await;
                }
            });
            let (subject, _inspector) = (subjects::work(name).into(), AbortOnDropHandle::new(inspector));
            Pool {
                subject,
                backlog: Backlog::default(),
                in_stream: 0,
                claimed_up_to: None,
                queue,
                created: Timestamp::default(),
                _inspector,
            }
        })
    }

    /// The runs must be ready in the journal, not only in the state.
    pub fn offer(&mut self, runs: Vec<Ready>, state: &State, liveness: &mut Liveness, notices: &mut Notices) {
        for ready in runs {
            let (pool, Some(run)) = (state.pool_of(&ready.organization), current(&ready, state)) else { continue };
            match run.kept_by.filter(|executor| liveness.take_room(*executor, &pool)) {
                Some(_) if self.published.contains_key(&ready.run) => {}
                Some(executor) => {
                    notices.tell_executor(executor, Notice::Resume(dispatch(self.shard, &ready)));
                    self.published.insert(ready.run, Published { ready, at: Instant::now(), pool: None });
                }
                None => self.pool(pool).backlog.push(ready),
            }
        }
    }

    /// The run has moved on, so its dispatch makes room for another.
    pub fn withdraw(&mut self, run: RunId) {
        if let Some(Published { at, pool: Some(pool), .. }) = self.published.remove(&run) {
            let pool = self.pool(pool);
            (pool.in_stream, pool.claimed_up_to) = (pool.in_stream - 1, pool.claimed_up_to.max(Some(at)));
        }
    }

    pub async fn publish(&mut self, state: &State, liveness: &Liveness) -> anyhow::Result<()> {
        let at = Instant::now();
        for (name, pool) in self.pools.iter_mut().filter(|(_, pool)| pool.backlog.length > 0) {
            let room = liveness.room(name);
            while pool.in_stream < room
                && let Some(ready) = pool.backlog.pop()
            {
                let is_due = current(&ready, state).is_some() && state.pool_of(&ready.organization) == *name;
                if is_due && !self.published.contains_key(&ready.run) {
                    pool.in_stream += 1;
                    let message = codec::encode(&dispatch(self.shard, &ready));
                    self.published.insert(ready.run, Published { ready, at, pool: Some(name.clone()) });
                    // Not waiting for an acknowledgement halves the messages; `find_lost` makes up for it.
                    self.bus.nats.publish(pool.subject.clone(), message).await?;
                }
            }
        }
        Ok(())
    }

    /// Puts back the dispatches that would have been claimed by now, had they arrived.
    pub fn find_lost(&mut self, state: &State) {
        let mut passed = HashMap::default();
        for (name, pool) in &mut self.pools {
            let queue = *pool.queue.borrow();
            let wiped = std::mem::replace(&mut pool.created, queue.created) != queue.created;
            passed.insert(name.clone(), (wiped, pool.claimed_up_to.max(queue.empty_at)));
        }
        let is_lost = |Published { at, pool, .. }: &Published| match pool.as_ref().map(|pool| passed[pool]) {
            Some((wiped, passed)) => wiped || (Some(*at) < passed && at.elapsed() > LOST_AFTER),
            None => at.elapsed() > IGNORED_AFTER,
        };
        for (_, Published { ready, pool, .. }) in
            Vec::from_iter(self.published.extract_if(|_, published| is_lost(published)))
        {
            pool.into_iter().for_each(|pool| self.pool(pool).in_stream -= 1);
            self.pool(state.pool_of(&ready.organization)).backlog.push(ready);
        }
    }

    /// How many runs wait for an executor, and for how long the oldest has.
    pub fn backlog(&self) -> (usize, Duration) {
        let waiting: usize = self.pools.values().map(|pool| pool.backlog.length).sum();
        let oldest = self.published.values().map(|published| published.ready.since);
        let oldest = oldest.chain(self.pools.values().filter_map(|pool| pool.backlog.oldest())).min();
        (waiting + self.published.len(), oldest.map_or(Duration::ZERO, |since| since.elapsed()))
    }
}

/// The run, if it still wants that claim.
fn current<'a>(ready: &Ready, state: &'a State) -> Option<&'a Run> {
    state.run(ready.run).filter(|run| state.wants_executor(run) && run.claims + 1 == ready.claim)
}

fn dispatch(shard: Shard, ready: &Ready) -> Dispatch {
    Dispatch { shard, run: ready.run, claim: ready.claim }
}

async fn inspect(bus: &Bus, pool: &str) -> Queue {
    let asked_at = Instant::now();
    let consumer = persist("set up the work queue", || work::create(bus, pool)).await.state();
    Queue { created: consumer.created, empty_at: (consumer.undelivered == 0).then_some(asked_at) }
}
