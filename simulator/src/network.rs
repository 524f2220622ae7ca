//! The way between each party and NATS, on which messages are lost, repeated, delayed and reordered.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;

use crate::dice;
use crate::world::{World, elapsed, world};

/// More than this in one simulation means that something spins.
const HOPS_MAX: u64 = 2_000_000;

type Deed = Box<dyn FnOnce(&mut World)>;

#[derive(Default)]
pub struct Network {
    pub weather: Weather,
    pub latency: Duration,
    /// When the last message that is late will have arrived.
    pub quiet_from: Duration,
    /// Of all that was sent, and when.
    pub fingerprint: DefaultHasher,
    agenda: BTreeMap<(Duration, u64), Deed>,
    planned: u64,
    changed: Arc<Notify>,
}

/// Each is one in so many messages, or none for 0.
#[derive(Clone, Copy, Debug, Default)]
pub struct Weather {
    pub lost: u64,
    pub repeated: u64,
    pub late: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum Way {
    ToNats,
    FromNats,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Line {
    #[default]
    Up,
    /// Nothing gets through, and neither end knows.
    Cut,
    /// The client knows, and keeps what it is given for later.
    Disconnected,
    /// The party takes and sends nothing until it thaws.
    Frozen,
    Dead,
}

/// A party's end of the network.
#[derive(Default)]
pub struct Socket {
    pub line: Line,
    held: Vec<(Way, Deed)>,
}

impl World {
    pub fn after(&mut self, delay: Duration, deed: impl FnOnce(&mut World) + 'static) {
        let network = &mut self.network;
        network.planned += 1;
        let when = (elapsed() + delay, network.planned);
        if network.agenda.first_key_value().is_none_or(|(first, _)| when < *first) {
            network.changed.notify_one();
        }
        network.agenda.insert(when, Box::new(deed));
    }

    /// `arrive` happens at the other end: once, twice or never.
    pub fn carry(&mut self, party: usize, way: Way, arrive: impl FnOnce(&mut World) + Clone + 'static) {
        (elapsed(), party, way).hash(&mut self.network.fingerprint);
        let Weather { lost, repeated, late } = self.network.weather;
        if dice::rarely(lost) {
            return self.count("message lost");
        }
        if dice::rarely(repeated) {
            self.count("message repeated");
            let again = arrive.clone();
            self.after_long(move |world| world.pass(party, way, Box::new(again)));
        }
        let pass = move |world: &mut World| world.pass(party, way, Box::new(arrive));
        if dice::rarely(late) { self.after_long(pass) } else { self.after(self.network.latency, pass) }
    }

    fn after_long(&mut self, deed: impl FnOnce(&mut World) + 'static) {
        let delay = dice::time(8000);
        self.network.quiet_from = self.network.quiet_from.max(elapsed() + delay);
        self.after(delay, deed);
    }

    fn pass(&mut self, party: usize, way: Way, arrive: Deed) {
        let line = self.line(party);
        match (line, way) {
            (Line::Up, _) => arrive(self),
            // What had left before the end.
            (Line::Dead, Way::ToNats) if !self.broker.is_down => arrive(self),
            (Line::Frozen, _) | (Line::Disconnected, Way::ToNats) => {
                self.parties[party].socket.held.push((way, arrive))
            }
            _ => {}
        }
    }

    pub fn line(&self, party: usize) -> Line {
        match self.parties[party].socket.line {
            Line::Up | Line::Cut if self.broker.is_down => Line::Disconnected,
            line => line,
        }
    }

    pub fn set_line(&mut self, party: usize, line: Line) {
        let socket = &mut self.parties[party].socket;
        if socket.line == Line::Dead {
            return;
        }
        socket.line = line;
        if line == Line::Dead {
            socket.held.clear();
        }
        self.release(party);
    }

    /// Gives what was held another try.
    pub fn release(&mut self, party: usize) {
        for (way, arrive) in std::mem::take(&mut self.parties[party].socket.held) {
            self.pass(party, way, arrive);
        }
    }
}

/// Does what is on the agenda, each at its time.
pub async fn run() {
    let changed = world(|world| world.network.changed.clone());
    loop {
        let next = world(|world| {
            let now = elapsed();
            while let Some(due) = world.network.agenda.first_entry().filter(|first| first.key().0 <= now) {
                due.remove()(world);
            }
            if world.network.planned > HOPS_MAX {
                world.judge(Err(anyhow::anyhow!("the services send messages without end")));
            }
            world.network.agenda.first_key_value().map_or(Duration::from_secs(3600), |((at, _), _)| *at - now)
        });
        tokio::time::timeout(next, changed.notified()).await.ok();
    }
}
