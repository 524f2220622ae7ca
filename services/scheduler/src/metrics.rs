//! The scheduler's Prometheus metrics, and the log lines that go with them.

use std::sync::LazyLock;

use prometheus::{GaugeVec, Histogram, IntCounter, IntCounterVec};
use stepwell_engine::State;
use stepwell_model::{Code, HistoryEvent, HistoryEventKind, JournalEvent, RunId, Shard, StepEvent, StepResult, label};
use stepwell_telemetry::{counter, counter_by, gauge_by, seconds_histogram};
use tokio::time::Instant;

use crate::dispatcher::Dispatcher;
use crate::liveness::Liveness;
use crate::throttle::StartThrottle;

pub struct Observation<'a> {
    pub state: &'a State,
    pub dispatcher: &'a Dispatcher,
    pub liveness: &'a Liveness,
    pub throttle: &'a StartThrottle,
}

type Reading = fn(&Observation) -> f64;

/// The name, help text and reading of each gauge that only a shard's leader can report.
const GAUGES: [(&str, &str, Reading); 9] = [
    ("line_runs", "Runs that a limit or a paused workflow holds back", |observed| {
        observed.state.counts().in_admission_queue as f64
    }),
    ("line_oldest_seconds", "The age of the oldest of those", |observed| {
        observed.state.oldest_queued().map_or(0.0, |since| stepwell_model::Timestamp::now().since(since).as_secs_f64())
    }),
    ("ready_runs", "Runs that wait for an executor", |observed| observed.dispatcher.backlog().0 as f64),
    ("ready_oldest_seconds", "How long the oldest of those has waited", |observed| {
        observed.dispatcher.backlog().1.as_secs_f64()
    }),
    ("unrecorded_bytes", "History that is not in the store yet", |observed| {
        observed.state.counts().unrecorded_bytes as f64
    }),
    ("recorder_lag_commits", "Commits that are not in the store yet", |observed| {
        observed.throttle.commits_behind() as f64
    }),
    ("recorder_lag_seconds", "The age of the oldest of those", |observed| {
        observed.throttle.lag(Instant::now()).as_secs_f64()
    }),
    ("executors", "Executors that the shard hears", |observed| observed.liveness.executors() as f64),
    ("data_loss_timestamp_seconds", "When the shard was last rebuilt after NATS lost its data", |observed| {
        observed
            .state
            .last_rebuild()
            .filter(|rebuild| !rebuild.restored)
            .map_or(0.0, |rebuild| rebuild.at.millis() as f64 / 1e3)
    }),
];
const OPEN_STATUSES: [&str; 4] = ["queued", "running", "sleeping", "held"];

pub struct Metrics {
    pub commit_seconds: Histogram,
    pub leader_changes: IntCounter,
    accepted: IntCounter,
    runs: IntCounterVec,
    steps: IntCounterVec,
    restarts: IntCounter,
    dead_letters: IntCounter,
    unknown_outcomes: IntCounter,
    unknown_effects: IntCounter,
    leader: GaugeVec,
    open_runs: GaugeVec,
    gauges: [(GaugeVec, Reading); 9],
}

pub static METRICS: LazyLock<Metrics> = LazyLock::new(|| Metrics {
    commit_seconds: seconds_histogram("commit_seconds", "Time to sync one commit to the journal"),
    leader_changes: counter("leader_changes_total", "Times that this scheduler has taken the lead of a shard"),
    accepted: counter("runs_accepted_total", "Runs accepted"),
    runs: counter_by(
        "runs_finished_total",
        "status",
        &["completed", "continued_as_new", "failed", "timed_out", "cancelled", "terminated"],
        "Runs that have ended",
    ),
    steps: counter_by(
        "steps_total",
        "outcome",
        &["completed", "failed", "retried"],
        "Steps finished, and tries that failed",
    ),
    restarts: counter("run_restarts_total", "Runs taken from an executor that went silent"),
    dead_letters: counter("dead_letters_total", "Events that were kept as dead letters"),
    unknown_outcomes: counter("unknown_outcomes_total", "Steps that ended with OutcomeUnknown"),
    unknown_effects: counter("unknown_effects_total", "Changes that may or may not have taken effect"),
    leader: gauge_by("shard_leader", &["shard"], "Whether this scheduler leads the shard"),
    open_runs: gauge_by("runs_open", &["shard", "status"], "Open runs"),
    gauges: GAUGES.map(|(name, help, reading)| (gauge_by(name, &["shard"], help), reading)),
});

impl Metrics {
    /// Counts a journal event. `state` is the state before the event.
    pub fn count(&self, event: &JournalEvent, state: &State) {
        match event {
            JournalEvent::Run { id, events, .. } => {
                for history_event in events {
                    self.count_event(*id, &history_event.kind);
                }
                self.count_unknown_effects(*id, events, state);
            }
            JournalEvent::DeadLetter(letter) => {
                tracing::warn!(event = ?letter.event, "an event could not be used; see `stepwell dead-letters`");
                self.dead_letters.inc();
            }
            _ => {}
        }
    }

    fn count_unknown_effects(&self, run_id: RunId, events: &[HistoryEvent], state: &State) {
        let Some(run) = state.run(run_id) else { return };
        let count = run.new_unknown_effects(events);
        if count > 0 {
            tracing::warn!(%run_id, count, "a change may or may not have taken effect; see the run's unknownEffects");
            self.unknown_effects.inc_by(count as u64);
        }
    }

    fn count_event(&self, run_id: RunId, event: &HistoryEventKind) {
        let step = |outcome| self.steps.with_label_values(&[outcome]).inc();
        match event {
            HistoryEventKind::Accepted(_) => self.accepted.inc(),
            HistoryEventKind::HolderLost => {
                tracing::warn!(%run_id, "the executor of a run went silent");
                self.restarts.inc();
            }
            HistoryEventKind::Step { event: StepEvent::AttemptFailed { .. }, .. } => step("retried"),
            HistoryEventKind::Step { event: StepEvent::Finished(StepResult { outcome: Ok(_), .. }), .. } => {
                step("completed")
            }
            HistoryEventKind::Step { event: StepEvent::Finished(StepResult { outcome: Err(error), .. }), .. } => {
                step("failed");
                if error.code == Code::OutcomeUnknown {
                    self.unknown_outcomes.inc();
                }
            }
            HistoryEventKind::Ended(ending) => {
                let status = label(ending.status());
                tracing::debug!(%run_id, status, "a run ended");
                self.runs.with_label_values(&[status]).inc();
            }
            _ => {}
        }
    }

    pub fn observe(&self, shard: Shard, observed: &Observation) {
        crate::queue_metrics::show(shard, observed.state.all_queues(stepwell_model::Timestamp::now()));
        let shard = shard.to_string();
        let counts = observed.state.counts();
        self.leader.with_label_values(&[&shard]).set(1.0);
        let open_counts = [counts.queued + counts.in_admission_queue, counts.running, counts.sleeping, counts.held];
        for (status, count) in OPEN_STATUSES.into_iter().zip(open_counts) {
            self.open_runs.with_label_values(&[&shard, status]).set(count as f64);
        }
        for (gauge, reading) in &self.gauges {
            gauge.with_label_values(&[&shard]).set(reading(observed));
        }
    }

    /// Removes the shard's gauges, which would otherwise be counted twice, for the new leader and for this standby.
    pub fn step_down(&self, shard: Shard) {
        crate::queue_metrics::show(shard, std::iter::empty());
        let shard = shard.to_string();
        self.leader.with_label_values(&[&shard]).set(0.0);
        for status in OPEN_STATUSES {
            self.open_runs.remove_label_values(&[&shard, status]).ok();
        }
        for (gauge, _) in &self.gauges {
            gauge.remove_label_values(&[&shard]).ok();
        }
    }
}
