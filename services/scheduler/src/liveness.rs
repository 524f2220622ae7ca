//! How long each executor has been silent, counting only time in which it could have been heard.
//!
//! The scheduler sends ticks to itself by the same way that commands take. Silence grows only as those arrive, so an
//! outage of NATS, a backlog or a frozen scheduler makes no executor look dead.

use std::time::{Duration, Instant};

use foldhash::HashMap;
use stepwell_engine::State;
use stepwell_model::NodeId;

pub const TICK: Duration = Duration::from_millis(250);
/// From then on, a redelivered dispatch moves a run to another executor.
pub const SILENT_AFTER: Duration = Duration::from_secs(5);
/// From then on, the scheduler dispatches the runs again itself: the dispatch may have been lost too.
pub const GIVEN_UP_AFTER: Duration = Duration::from_millis(6500);
/// After a gap like this in the ticks, executors get time to reconnect.
const OUTAGE: Duration = Duration::from_secs(2);

pub struct Liveness {
    silences: HashMap<NodeId, Duration>,
    last_tick: Instant,
}

impl Liveness {
    pub fn expecting(state: &State) -> Self {
        let holders = state.runs().filter_map(crate::watchers::holder).map(|executor| (executor, Duration::ZERO));
        Self { silences: holders.collect(), last_tick: Instant::now() }
    }

    pub fn heard(&mut self, executor: NodeId) {
        self.silences.insert(executor, Duration::ZERO);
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
