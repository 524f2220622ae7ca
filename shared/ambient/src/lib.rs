//! The sources of nondeterminism other than clocks: random numbers, the iteration order of hash tables, and the timing
//! of other threads. The services get these from this crate, so that the simulator can derive them from a seed.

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

/// Makes this crate deterministic on the current thread, based on `seed`. `delay` returns how long each [`blocking`]
/// job takes.
pub fn simulate(seed: u64, delay: impl Fn() -> Duration + 'static) {
    let random = Xoshiro256PlusPlus::seed_from_u64(seed);
    let delay = std::rc::Rc::new(delay);
    SIMULATION.set(Some(Simulation { random, cpu: Duration::ZERO, delay }));
}

fn simulated<T>(read: impl FnOnce(&mut Simulation) -> T) -> Option<T> {
    SIMULATION.with_borrow_mut(|simulation| simulation.as_mut().map(read))
}

/// Fills `bytes` with random data. Outside a simulation, the data is cryptographically secure.
pub fn fill_random(bytes: &mut [u8]) {
    simulated(|simulation| simulation.random.fill_bytes(bytes)).unwrap_or_else(|| rand::fill(bytes));
}

pub fn random<const BYTES: usize>() -> [u8; BYTES] {
    let mut bytes = [0; BYTES];
    fill_random(&mut bytes);
    bytes
}

/// Returns the simulated CPU time, or `None` outside a simulation. Each call advances the time a little, and a few
/// calls advance it a lot.
pub fn simulated_cpu() -> Option<Duration> {
    simulated(|simulation| {
        simulation.cpu += Duration::from_micros(if simulation.random.next_u32() % 64 == 0 { 6000 } else { 20 });
        simulation.cpu
    })
}

/// Runs `job` on a thread where it may block. The job continues even if the handle is dropped.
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

/// Builds hashers with a random seed, or with a fixed seed in a simulation.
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
