//! The executor's Prometheus metrics.

use std::sync::LazyLock;

use prometheus::Gauge;
use stepwell_telemetry::gauge;

pub static SLOTS: LazyLock<Gauge> = LazyLock::new(|| gauge("executor_slots", "Runs that this executor can hold"));
pub static BUSY_SLOTS: LazyLock<Gauge> = LazyLock::new(|| gauge("executor_slots_busy", "Runs that it holds"));
