//! What differs from one execution to the next, besides the clocks: random numbers, the order of hash tables, and when
//! other threads finish. The services take these from here, so that the simulator can make them follow from a seed.

use std::cell::RefCell;
use std::hash::BuildHasher;
use std::time::Duration;

use foldhash::fast::{FoldHasher, SeedableRandomState};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{Rng, SeedableRng};
use tokio::task::JoinHandle;

pub type HashMap<K, V> = std::collections::HashMap<K, V, Hashing>;
pub type HashSet<T> = std::collections::HashSet<T, Hashing>;

struct Simulation {
    random: Xoshiro256PlusPlus,
    cpu: Duration,
    delay: std::rc::Rc<dyn Fn() -> Duration>,
}

thread_local! {
    static SIMULATION: RefCell<Option<Simulation>> = const { RefCell::new(None) };
}

/// From now on, all of it follows from `seed` on this thread. `delay` says how long each [`blocking`] job takes.
pub fn simulate(seed: u64, delay: impl Fn() -> Duration + 'static) {
    let (random, delay) = (Xoshiro256PlusPlus::seed_from_u64(seed), std::rc::Rc::new(delay));
    SIMULATION.set(Some(Simulation { random, cpu: Duration::ZERO, delay }));
}

fn simulated<T>(read: impl FnOnce(&mut Simulation) -> T) -> Option<T> {
    SIMULATION.with_borrow_mut(|simulation| simulation.as_mut().map(read))
}

/// Fit for secrets, outside a simulation.
pub fn fill_random(bytes: &mut [u8]) {
    simulated(|simulation| simulation.random.fill_bytes(bytes)).unwrap_or_else(|| rand::fill(bytes));
}

pub fn random<const BYTES: usize>() -> [u8; BYTES] {
    let mut bytes = [0; BYTES];
    fill_random(&mut bytes);
    bytes
}

/// In a simulation, a stand-in for clocks that measure computing. Each look takes a little time, and a few take long.
pub fn simulated_cpu() -> Option<Duration> {
    simulated(|simulation| {
        simulation.cpu += Duration::from_micros(if simulation.random.next_u32() % 64 == 0 { 6000 } else { 20 });
        simulation.cpu
    })
}

/// Runs `job` where it may block. It goes on even if the handle is dropped.
pub fn blocking<T: Send + 'static>(job: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    let Some(delay) = simulated(|simulation| simulation.delay.clone()).map(|delay| delay()) else {
        return tokio::task::spawn_blocking(job);
    };
    tokio::spawn(async move {
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
        job()
    })
}

#[derive(Clone, Debug)]
pub struct Hashing(SeedableRandomState);

impl Default for Hashing {
    fn default() -> Self {
        Self(simulated(|_| SeedableRandomState::fixed()).unwrap_or_else(SeedableRandomState::random))
    }
}

impl BuildHasher for Hashing {
    type Hasher = FoldHasher<'static>;

    #[inline]
    fn build_hasher(&self) -> Self::Hasher {
        self.0.build_hasher()
    }
}
