//! How long each executor has been silent, counting only time in which it could have been heard, and what room it
//! has.
//!
//! The scheduler sends ticks to itself by the same way that commands take. Silence grows only as those arrive, so an
//! outage of NATS, a backlog or a frozen scheduler makes no executor look dead.

use std::time::Duration;

use stepwell_ambient::HashMap;
use stepwell_bus::link::HEARTBEAT;
use stepwell_engine::State;
use stepwell_model::command::Offer;
use stepwell_model::overview::Executor;
use stepwell_model::{NodeId, Timestamp};
use tokio::time::Instant;

pub const TICK: Duration = Duration::from_millis(250);
/// From then on, a redelivered dispatch moves a run to another executor.
pub const SILENT_AFTER: Duration = Duration::from_secs(5);
/// From then on, the scheduler dispatches the runs again itself: the dispatch may have been lost too.
pub const GIVEN_UP_AFTER: Duration = Duration::from_millis(6500);
/// After a gap like this in the ticks, executors get time to reconnect.
const OUTAGE: Duration = Duration::from_secs(2);

/// An ingress asks something of each shard every second.
const INGRESS_OUTAGE: Duration = Duration::from_secs(2);

pub struct Liveness {
    silences: HashMap<NodeId, Duration>,
    offers: HashMap<NodeId, Offer>,
    last_tick: Instant,
    /// Since when some ingress has been heard with no long break, and when last.
    ingresses: Option<(Timestamp, Instant)>,
}

impl Liveness {
    pub fn expecting(state: &State) -> Self {
        let holders =
            state.active_runs().filter_map(crate::watchers::holder).map(|executor| (executor, Duration::ZERO));
        Self { silences: holders.collect(), offers: HashMap::default(), last_tick: Instant::now(), ingresses: None }
    }

    pub fn heard(&mut self, executor: NodeId) {
        self.silences.insert(executor, Duration::ZERO);
    }

    pub fn heard_ingress(&mut self) {
        let unbroken = self.ingresses.filter(|(_, last)| last.elapsed() < INGRESS_OUTAGE);
        self.ingresses = Some((unbroken.map_or_else(Timestamp::now, |(since, _)| since), Instant::now()));
    }

    /// Workers are heard through an ingress. Nothing unless one has been heard just now.
    pub fn hearing_workers_since(&self) -> Option<Timestamp> {
        self.ingresses.filter(|(_, last)| last.elapsed() < TICK * 2).map(|(since, _)| since)
    }

    pub fn offered(&mut self, executor: NodeId, offer: Offer) {
        self.offers.insert(executor, offer);
    }

    /// It will have a slot more in a moment, and would say so only with its next batch.
    pub fn released(&mut self, executor: NodeId) {
        self.offers.entry(executor).and_modify(|offer| offer.free += 1);
    }

    fn offer(&self, executor: NodeId, pool: &str) -> Option<&Offer> {
        self.offers.get(&executor).filter(|offer| offer.pool == pool && self.silence(executor) < 2 * HEARTBEAT)
    }

    /// Counts one of its slots as taken, if it has one free.
    pub fn take_room(&mut self, executor: NodeId, pool: &str) -> bool {
        let has_room = self.offer(executor, pool).is_some_and(|offer| offer.free > 0);
        self.offers.entry(executor).and_modify(|offer| offer.free -= usize::from(has_room));
        has_room
    }

    /// How many dispatches the pool should have before it. The extra ones keep it busy until it is next heard.
    pub fn room(&self, pool: &str) -> usize {
        let offers = self.offers.keys().filter_map(|executor| self.offer(*executor, pool));
        offers.map(|offer| offer.free + offer.slots.div_ceil(8)).sum::<usize>().max(1)
    }

    pub fn of_pool(&self, pool: &str) -> Vec<Executor> {
        let described = |id: &NodeId| {
            self.offer(*id, pool).map(|it| Executor {
                id: id.to_string(),
                slots: it.slots,
                free: it.free.min(it.slots),
            })
        };
        let mut executors = Vec::from_iter(self.offers.keys().filter_map(described));
        executors.sort_by(|one, other| one.id.cmp(&other.id));
        executors
    }

    pub fn heard_self(&mut self) {
        self.listened(self.last_tick.elapsed());
        self.last_tick = Instant::now();
    }

    fn listened(&mut self, gap: Duration) {
        for silence in self.silences.values_mut() {
            *silence = if gap >= OUTAGE { Duration::ZERO } else { *silence + gap.min(TICK * 2) };
        }
    }

    pub fn silence(&self, executor: NodeId) -> Duration {
        self.silences.get(&executor).copied().unwrap_or(Duration::MAX)
    }

    pub fn any_given_up(&self) -> bool {
        self.silences.values().any(|silence| *silence >= GIVEN_UP_AFTER)
    }

    pub fn forget_given_up(&mut self) {
        self.silences.retain(|_, silence| *silence < GIVEN_UP_AFTER);
        self.offers.retain(|executor, _| self.silences.contains_key(executor));
    }

    pub fn executors(&self) -> usize {
        self.silences.values().filter(|silence| **silence < SILENT_AFTER).count()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_time_spent_listening_counts() {
        let mut liveness = Liveness::expecting(&State::default());
        liveness.heard(NodeId(1));
        (0..19).for_each(|_| liveness.listened(TICK));
        assert!(liveness.silence(NodeId(1)) < SILENT_AFTER);

        liveness.listened(Duration::from_secs(120));
        // The ticks that were sent during the outage arrive at once.
        (0..480).for_each(|_| liveness.listened(Duration::from_micros(5)));
        assert!(liveness.silence(NodeId(1)) < TICK);

        (0..20).for_each(|_| liveness.listened(TICK));
        assert!(liveness.silence(NodeId(1)) >= SILENT_AFTER);
    }
}
