//! Tracks each executor's free capacity and how long it has been silent. Silence counts only time during which the
//! scheduler could have received the executor's messages.
//!
//! The scheduler sends ticks to itself over the same path that commands take. Silence grows only as these ticks arrive,
//! so a NATS outage, a backlog or a frozen scheduler does not make an executor look dead.

use std::time::Duration;

use stepwell_ambient::HashMap;
use stepwell_bus::link::HEARTBEAT;
use stepwell_engine::State;
use stepwell_model::messages::{Executor, Offer};
use stepwell_model::{NodeId, Timestamp};
use tokio::time::Instant;

pub const TICK: Duration = Duration::from_millis(250);
/// After this much silence, a redelivered dispatch moves a run to another executor.
pub const SILENT_AFTER: Duration = Duration::from_secs(5);
/// After this much silence, the scheduler itself dispatches the executor's runs again, because the original dispatch
/// may have been lost too.
pub const GIVEN_UP_AFTER: Duration = Duration::from_millis(6500);
/// A gap this long between ticks resets every silence, so that executors get time to reconnect.
const OUTAGE: Duration = Duration::from_secs(2);

/// A gap this long counts as an outage of all ingresses, because each ingress sends every shard a command each second.
const INGRESS_OUTAGE: Duration = Duration::from_secs(2);

pub struct Liveness {
    silences: HashMap<NodeId, Duration>,
    offers: HashMap<NodeId, Offer>,
    last_tick: Instant,
    /// Since when messages from ingresses have arrived without an outage, and when the last message arrived.
    ingresses: Option<(Timestamp, Instant)>,
}

impl Liveness {
    /// Starts to track every executor that holds a run in `state`.
    pub fn expecting(state: &State) -> Self {
        let holders =
            state.active_runs().filter_map(crate::watchers::holder).map(|executor| (executor, Duration::ZERO));
        Self { silences: holders.collect(), offers: HashMap::default(), last_tick: Instant::now(), ingresses: None }
    }

    pub fn saw_executor(&mut self, executor: NodeId) {
        self.silences.insert(executor, Duration::ZERO);
    }

    pub fn saw_ingress(&mut self) {
        let unbroken = self.ingresses.filter(|(_, last)| last.elapsed() < INGRESS_OUTAGE);
        self.ingresses = Some((unbroken.map_or_else(Timestamp::now, |(since, _)| since), Instant::now()));
    }

    /// Returns since when workers have been able to reach the scheduler. Workers connect through an ingress, so this is
    /// `None` unless an ingress has just sent a message.
    pub fn workers_reachable_since(&self) -> Option<Timestamp> {
        self.ingresses.filter(|(_, last)| last.elapsed() < TICK * 2).map(|(since, _)| since)
    }

    pub fn offered(&mut self, executor: NodeId, offer: Offer) {
        self.offers.insert(executor, offer);
    }

    /// Counts a slot as free because the executor has released a run. The executor itself would report the slot only
    /// with its next batch.
    pub fn released(&mut self, executor: NodeId) {
        self.offers.entry(executor).and_modify(|offer| offer.free += 1);
    }

    fn offer(&self, executor: NodeId, pool: &str) -> Option<&Offer> {
        self.offers.get(&executor).filter(|offer| offer.pool == pool && self.silence(executor) < 2 * HEARTBEAT)
    }

    /// Reserves one of the executor's slots, and returns whether a slot was free.
    pub fn reserve_slot(&mut self, executor: NodeId, pool: &str) -> bool {
        let has_room = self.offer(executor, pool).is_some_and(|offer| offer.free > 0);
        if has_room {
            self.offers.entry(executor).and_modify(|offer| offer.free -= 1);
        }
        has_room
    }

    /// Returns how many dispatches the stream should hold for the pool. This is a few more than the free slots, to keep
    /// the executors busy until they next report their capacity.
    pub fn capacity(&self, pool: &str) -> usize {
        let offers = self.offers.keys().filter_map(|executor| self.offer(*executor, pool));
        offers.map(|offer| offer.free + offer.slots.div_ceil(8)).sum::<usize>().max(1)
    }

    pub fn of_pool(&self, pool: &str) -> Vec<Executor> {
        let described = |id: &NodeId| {
            self.offer(*id, pool).map(|offer| Executor {
                id: id.to_string(),
                slots: offer.slots,
                free: offer.free.min(offer.slots),
            })
        };
        let mut executors = Vec::from_iter(self.offers.keys().filter_map(described));
        executors.sort_by(|left, right| left.id.cmp(&right.id));
        executors
    }

    pub fn saw_own_tick(&mut self) {
        self.add_silence(self.last_tick.elapsed());
        self.last_tick = Instant::now();
    }

    fn add_silence(&mut self, gap: Duration) {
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
        liveness.saw_executor(NodeId(1));
        for _ in 0..19 {
            liveness.add_silence(TICK);
        }
        assert!(liveness.silence(NodeId(1)) < SILENT_AFTER);

        liveness.add_silence(Duration::from_secs(120));
        // The ticks that were sent during the outage arrive at once.
        for _ in 0..480 {
            liveness.add_silence(Duration::from_micros(5));
        }
        assert!(liveness.silence(NodeId(1)) < TICK);

        for _ in 0..20 {
            liveness.add_silence(TICK);
        }
        assert!(liveness.silence(NodeId(1)) >= SILENT_AFTER);
    }
}
