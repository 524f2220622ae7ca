//! The whole state of one simulation. It is thread-local, so that any part of the simulator can reach it.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::Duration;

use stepwell_model::Timestamp;
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::audit::Audit;
use crate::broker::Broker;
use crate::ledger::Ledger;
use crate::network::Network;
use crate::processes::Process;

/// How often each kind of thing has happened.
pub type Tally = BTreeMap<Cow<'static, str>, u64>;

/// The start of 2030.
const EPOCH: Timestamp = Timestamp(1_893_456_000_000_000);

#[derive(Default)]
pub struct World {
    pub network: Network,
    pub broker: Broker,
    /// Every process that was ever started. Dead processes stay in the list, so that an index is never reused.
    pub processes: Vec<Process>,
    pub audit: Audit,
    pub ledger: Ledger,
    /// One in this many requests to the outside world goes wrong.
    pub outside_fails_one_in: u64,
    /// Calls to the store wait until then.
    pub store_down_until: Duration,
    /// The executor whose request has just reached the outside world.
    pub sender: watch::Sender<usize>,
    pub tally: Tally,
    /// The first invariant that was violated.
    pub failure: Option<String>,
    pub failed: CancellationToken,
}

thread_local! {
    static WORLD: RefCell<World> = RefCell::default();
    static STARTED_AT: Cell<Option<Instant>> = const { Cell::new(None) };
}

pub fn world<T>(access: impl FnOnce(&mut World) -> T) -> T {
    WORLD.with_borrow_mut(access)
}

pub fn start() {
    STARTED_AT.set(Some(Instant::now()));
}

pub fn end() -> World {
    STARTED_AT.take();
    WORLD.take()
}

pub fn elapsed() -> Duration {
    STARTED_AT.get().map_or(Duration::ZERO, |started_at| started_at.elapsed())
}

/// Returns the true time. A process's own clock may be skewed.
pub fn now() -> Timestamp {
    EPOCH + elapsed()
}

impl World {
    pub fn count(&mut self, what: impl Into<Cow<'static, str>>) {
        *self.tally.entry(what.into()).or_default() += 1;
    }

    /// Fails the simulation if `result` is an error.
    pub fn check(&mut self, result: anyhow::Result<()>) {
        if let Err(failure) = result {
            tracing::error!("{failure:#}");
            self.failure.get_or_insert_with(|| format!("at {:.3?}, {failure:#}", elapsed()));
            self.failed.cancel();
        }
    }
}

/// Prefixes each line of the trace with the simulated time and the process that logged it.
pub struct Clock;

impl tracing_subscriber::fmt::time::FormatTime for Clock {
    fn format_time(&self, writer: &mut tracing_subscriber::fmt::format::Writer) -> std::fmt::Result {
        let process = crate::processes::current().map(|process| format!("#{process}")).unwrap_or_default();
        write!(writer, "{:>8.3} {process:>3}", elapsed().as_secs_f64())
    }
}
