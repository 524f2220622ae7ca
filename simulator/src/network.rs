//! Simulates the network between each process and NATS, which loses, duplicates, delays and reorders messages.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;

use crate::random;
use crate::world::{World, elapsed, world};

/// More scheduled callbacks than this in one simulation mean that something is in an endless loop.
const CALLBACKS_MAX: u64 = 2_000_000;

type Callback = Box<dyn FnOnce(&mut World)>;

#[derive(Default)]
pub struct Network {
    pub fault_rates: FaultRates,
    pub latency: Duration,
    /// When the last delayed message will have arrived.
    pub quiet_from: Duration,
    /// A hash of the time, process and direction of every message, for checking that a seed repeats exactly.
    pub fingerprint: DefaultHasher,
    scheduled: BTreeMap<(Duration, u64), Callback>,
    scheduled_count: u64,
    changed: Arc<Notify>,
}

/// How often each network fault happens: to one in this many messages, or never for 0.
#[derive(Clone, Copy, Debug, Default)]
pub struct FaultRates {
    pub lost: u64,
    pub repeated: u64,
    pub late: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum Direction {
    ToNats,
    FromNats,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum LinkState {
    #[default]
    Up,
    /// Nothing gets through, and neither end knows.
    Cut,
    /// The client knows that it is disconnected, and buffers outgoing messages.
    Disconnected,
    /// The process receives and sends nothing until it resumes.
    Frozen,
    Dead,
}

/// A process's end of the network.
#[derive(Default)]
pub struct Socket {
    pub link_state: LinkState,
    held: Vec<(Direction, Callback)>,
}

impl World {
    pub fn after(&mut self, delay: Duration, callback: impl FnOnce(&mut World) + 'static) {
        let network = &mut self.network;
        network.scheduled_count += 1;
        let when = (elapsed() + delay, network.scheduled_count);
        if network.scheduled.first_key_value().is_none_or(|(first, _)| when < *first) {
            network.changed.notify_one();
        }
        network.scheduled.insert(when, Box::new(callback));
    }

    /// Sends a message. `arrive` is called at the other end once, twice or never.
    pub fn transmit(
        &mut self,
        process: usize,
        direction: Direction,
        arrive: impl FnOnce(&mut World) + Clone + 'static,
    ) {
        (elapsed(), process, direction).hash(&mut self.network.fingerprint);
        let FaultRates { lost, repeated, late } = self.network.fault_rates;
        if random::rarely(lost) {
            return self.count("message lost");
        }
        if random::rarely(repeated) {
            self.count("message repeated");
            let again = arrive.clone();
            self.after_long_delay(move |world| world.try_deliver(process, direction, Box::new(again)));
        }
        let try_deliver = move |world: &mut World| world.try_deliver(process, direction, Box::new(arrive));
        if random::rarely(late) {
            self.after_long_delay(try_deliver)
        } else {
            self.after(self.network.latency, try_deliver)
        }
    }

    fn after_long_delay(&mut self, callback: impl FnOnce(&mut World) + 'static) {
        let delay = random::duration(8000);
        self.network.quiet_from = self.network.quiet_from.max(elapsed() + delay);
        self.after(delay, callback);
    }

    fn try_deliver(&mut self, process: usize, direction: Direction, arrive: Callback) {
        let link_state = self.link_state(process);
        match (link_state, direction) {
            (LinkState::Up, _) => arrive(self),
            // A message that was sent before the process died still arrives.
            (LinkState::Dead, Direction::ToNats) if !self.broker.is_down => arrive(self),
            (LinkState::Frozen, _) | (LinkState::Disconnected, Direction::ToNats) => {
                self.processes[process].socket.held.push((direction, arrive))
            }
            _ => {}
        }
    }

    pub fn link_state(&self, process: usize) -> LinkState {
        match self.processes[process].socket.link_state {
            LinkState::Up | LinkState::Cut if self.broker.is_down => LinkState::Disconnected,
            link_state => link_state,
        }
    }

    pub fn set_link_state(&mut self, process: usize, link_state: LinkState) {
        let socket = &mut self.processes[process].socket;
        if socket.link_state == LinkState::Dead {
            return;
        }
        socket.link_state = link_state;
        if link_state == LinkState::Dead {
            socket.held.clear();
        }
        self.release(process);
    }

    /// Tries again to deliver the messages that were held back.
    pub fn release(&mut self, process: usize) {
        for (direction, arrive) in std::mem::take(&mut self.processes[process].socket.held) {
            self.try_deliver(process, direction, arrive);
        }
    }
}

/// Runs each scheduled callback at its time.
pub async fn run() {
    let changed = world(|world| world.network.changed.clone());
    loop {
        let next = world(|world| {
            let now = elapsed();
            while let Some(due) = world.network.scheduled.first_entry().filter(|first| first.key().0 <= now) {
                due.remove()(world);
            }
            if world.network.scheduled_count > CALLBACKS_MAX {
                world.check(Err(anyhow::anyhow!("the services send messages without end")));
            }
            world.network.scheduled.first_key_value().map_or(Duration::from_secs(3600), |((at, _), _)| *at - now)
        });
        tokio::time::timeout(next, changed.notified()).await.ok();
    }
}
