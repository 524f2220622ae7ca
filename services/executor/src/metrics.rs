//! What the executor tells Prometheus.

use std::sync::LazyLock;

use prometheus::IntGauge;
use stepwell_telemetry::gauge;

pub static SLOTS: LazyLock<IntGauge> = LazyLock::new(|| gauge("executor_slots", "Runs that this executor can hold"));
pub static BUSY_SLOTS: LazyLock<IntGauge> = LazyLock::new(|| gauge("executor_slots_busy", "Runs that it holds"));
