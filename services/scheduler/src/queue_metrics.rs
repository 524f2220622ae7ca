//! The backlog of each task queue, for Prometheus.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{LazyLock, Mutex};

use prometheus::GaugeVec;
use stepwell_model::messages::QueueStats;
use stepwell_model::{Name, Shard, TaskEnvironment, Timestamp};
use stepwell_telemetry::gauge_by;

/// The most queues that one shard reports. There is a limit because workflows choose the names of queues. The queues
/// with the most waiting tasks are reported.
const QUEUES_MAX: usize = 200;

type Reading = fn(&QueueStats) -> f64;

const READINGS: [(&str, &str, Reading); 4] = [
    ("tasks_waiting", "Tasks that wait for a worker", |queue| queue.waiting as f64),
    ("tasks_oldest_seconds", "How long the oldest of those has waited", |queue| {
        queue.oldest_waiting_since.map_or(0.0, |since| Timestamp::now().since(since).as_secs_f64())
    }),
    ("tasks_running", "Tasks that workers hold", |queue| queue.running as f64),
    ("task_queue_has_worker", "Whether a worker serves the queue", |queue| u8::from(queue.has_worker).into()),
];

static GAUGES: LazyLock<[GaugeVec; 4]> =
    LazyLock::new(|| READINGS.map(|(name, help, _)| gauge_by(name, &["organization", "queue"], help)));
static SHOWN: Mutex<BTreeMap<Shard, BTreeSet<[Name; 2]>>> = Mutex::new(BTreeMap::new());

/// Sets the gauges of `queues`, and removes the gauges of any other queue that the shard reported before.
pub fn show<'a>(shard: Shard, queues: impl Iterator<Item = (&'a Name, QueueStats)>) {
    // A test run that waits for a worker must not raise an alert or add production workers.
    let queues = queues.filter(|(_, queue)| queue.environment == TaskEnvironment::Production);
    let mut queues = Vec::from_iter(queues);
    let mut labels = BTreeSet::new();
    queues.sort_by_key(|(_, queue)| std::cmp::Reverse(queue.waiting));
    for (organization, queue) in queues.iter().take(QUEUES_MAX) {
        for (gauge, (.., reading)) in GAUGES.iter().zip(READINGS) {
            gauge.with_label_values(&[*organization, &queue.name]).set(reading(queue));
        }
        labels.insert([(*organization).clone(), queue.name.clone()]);
    }
    let before = SHOWN.lock().expect("nothing panics with it").insert(shard, labels.clone()).unwrap_or_default();
    for gone in before.difference(&labels) {
        for gauge in GAUGES.iter() {
            gauge.remove_label_values(gone).ok();
        }
    }
}
