//! Logs, metrics and the endpoints that every service has.

use std::io::IsTerminal;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::Router;
use axum::http::{StatusCode, header};
use axum::routing::get;
use parking_lot::Mutex;
use prometheus::core::Collector;
use prometheus::{Gauge, GaugeVec, Histogram, HistogramOpts, IntCounter, IntCounterVec, Opts, TextEncoder};
use tracing_subscriber::EnvFilter;

/// Sends logs to standard error. `filter` is a level, or directives such as `info,stepwell_executor=debug`.
pub fn init_logs(filter: &str, json: bool) -> Result<(), tracing_subscriber::filter::ParseError> {
    // The NATS and database clients log each attempt to reconnect. They are silenced because the services log what an
    // outage means for them.
    let filter = EnvFilter::try_new(format!("async_nats=off,scylla=off,{filter}"))?;
    let colour = std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr);
    if json {
        logs.json().flatten_event(true).init();
    } else {
        logs.with_ansi(colour).with_target(false).init();
    }
    Ok(())
}

/// Tracks whether a process is ready for work. Each part of the process holds a flag, and all flags must be set.
#[derive(Clone, Default)]
pub struct Readiness(Arc<Mutex<Vec<Flag>>>);

#[derive(Clone, Default)]
pub struct Flag(Arc<AtomicBool>);

impl Readiness {
    /// Adds a flag, which is unset at first.
    pub fn flag(&self) -> Flag {
        self.0.lock().push_mut(Flag::default()).clone()
    }

    pub fn is_ready(&self) -> bool {
        self.0.lock().iter().all(|flag| flag.0.load(Ordering::Relaxed))
    }

    pub async fn wait(&self) {
        while !self.is_ready() {
            tokio::time::sleep(std::time::Duration::from_millis(2)).await;
        }
    }
}

impl Flag {
    pub fn set(&self, ready: bool) {
        self.0.store(ready, Ordering::Relaxed);
    }
}

/// Returns a router that serves `/metrics`.
pub fn metrics() -> Router {
    let metrics = async || match TextEncoder::new().encode_to_string(&prometheus::gather()) {
        Ok(text) => Ok(([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text)),
        Err(error) => Err((StatusCode::INTERNAL_SERVER_ERROR, error.to_string())),
    };
    Router::new().route("/metrics", get(metrics))
}

/// Returns a router that serves `/healthz` and `/readyz`.
pub fn health(readiness: Readiness) -> Router {
    let ready = async move || {
        if readiness.is_ready() {
            (StatusCode::OK, "ready\n")
        } else {
            (StatusCode::SERVICE_UNAVAILABLE, "not ready\n")
        }
    };
    Router::new().route("/healthz", get(async || "alive\n")).route("/readyz", get(ready))
}

fn options(name: &str, help: &str) -> Opts {
    Opts::new(name, help).namespace("stepwell")
}

fn register<M: Collector + Clone + 'static>(metric: prometheus::Result<M>) -> M {
    let metric = metric.expect("a metric's name is valid");
    prometheus::register(Box::new(metric.clone())).expect("a metric is made once");
    metric
}

pub fn counter(name: &str, help: &str) -> IntCounter {
    register(IntCounter::with_opts(options(name, help)))
}

/// Registers a counter with one label, which must have few values. The series for `values` start at 0, because `rate`
/// misses the first event of a series that only appears with that event.
pub fn counter_by(name: &str, label: &str, values: &[&str], help: &str) -> IntCounterVec {
    let counter = register(IntCounterVec::new(options(name, help), &[label]));
    for value in values {
        counter.with_label_values(&[value]);
    }
    counter
}

pub fn gauge(name: &str, help: &str) -> Gauge {
    register(Gauge::with_opts(options(name, help)))
}

pub fn gauge_by(name: &str, labels: &[&str], help: &str) -> GaugeVec {
    register(GaugeVec::new(options(name, help), labels))
}

/// Registers a histogram with buckets from 100 µs to about half a minute.
pub fn seconds_histogram(name: &str, help: &str) -> Histogram {
    let buckets = prometheus::exponential_buckets(0.0001, 2.0, 19).expect("the buckets are valid");
    register(Histogram::with_opts(HistogramOpts::from(options(name, help)).buckets(buckets)))
}
