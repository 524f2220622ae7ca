//! All that one simulation knows. It lives in its thread, so any part can reach it.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::Duration;

use stepwell_model::Timestamp;
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::books::Books;
use crate::broker::Broker;
use crate::ledger::Ledger;
use crate::network::Network;
use crate::parties::Party;

/// How often each kind of thing has happened.
pub type Tally = BTreeMap<Cow<'static, str>, u64>;

/// The start of 2030.
const EPOCH: Timestamp = Timestamp(1_893_456_000_000_000);

#[derive(Default)]
pub struct World {
    pub network: Network,
    pub broker: Broker,
    /// The dead stay, so that a place here names one life of one process.
    pub parties: Vec<Party>,
    pub books: Books,
    pub ledger: Ledger,
    /// How rarely a request does not simply work.
    pub outside_fails_one_in: u64,
    /// Calls to the store wait until then.
    pub store_down_until: Duration,
    /// The executor whose request has just arrived outside.
    pub sender: watch::Sender<usize>,
    pub tally: Tally,
    /// The first promise that was broken.
    pub fault: Option<String>,
    pub failed: CancellationToken,
}

thread_local! {
    static WORLD: RefCell<World> = RefCell::default();
    static BEGAN: Cell<Option<Instant>> = const { Cell::new(None) };
}

pub fn world<T>(change: impl FnOnce(&mut World) -> T) -> T {
    WORLD.with_borrow_mut(change)
}

pub fn begin() {
    BEGAN.set(Some(Instant::now()));
}

pub fn end() -> World {
    BEGAN.take();
    WORLD.take()
}

pub fn elapsed() -> Duration {
    BEGAN.get().map_or(Duration::ZERO, |began| began.elapsed())
}

/// The true time. A party's clock may be off.
pub fn now() -> Timestamp {
    EPOCH + elapsed()
}

impl World {
    pub fn count(&mut self, what: impl Into<Cow<'static, str>>) {
        *self.tally.entry(what.into()).or_default() += 1;
    }

    pub fn judge(&mut self, verdict: anyhow::Result<()>) {
        if let Err(fault) = verdict {
            tracing::error!("{fault:#}");
            self.fault.get_or_insert_with(|| format!("at {:.3?}, {fault:#}", elapsed()));
            self.failed.cancel();
        }
    }
}

/// For the trace: the time, and whose line it is.
pub struct Clock;

impl tracing_subscriber::fmt::time::FormatTime for Clock {
    fn format_time(&self, line: &mut tracing_subscriber::fmt::format::Writer) -> std::fmt::Result {
        let party = crate::parties::current().map(|party| format!("#{party}")).unwrap_or_default();
        write!(line, "{:>8.3} {party:>3}", elapsed().as_secs_f64())
    }
}
