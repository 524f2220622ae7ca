//! What the scheduler tells Prometheus and the log.

use std::sync::LazyLock;

use prometheus::{Gauge, Histogram, IntCounter, IntCounterVec, IntGauge, IntGaugeVec};
use stepwell_engine::Counts;
use stepwell_model::{Code, Ending, Event, FactKind, RunId, StepFact};
use stepwell_telemetry::{counter, counter_by, gauge, gauge_by, seconds_gauge, seconds_histogram};

use crate::dispatcher::Dispatcher;
use crate::liveness::Liveness;

pub struct Metrics {
    pub commit_seconds: Histogram,
    pub recorder_lag: IntGauge,
    accepted: IntCounter,
    runs: IntCounterVec,
    steps: IntCounterVec,
    restarts: IntCounter,
    unknown_outcomes: IntCounter,
    open_runs: IntGaugeVec,
    ready_runs: IntGauge,
    ready_oldest: Gauge,
    unrecorded_bytes: IntGauge,
    executors: IntGauge,
}

pub static METRICS: LazyLock<Metrics> = LazyLock::new(|| {
    let metrics = Metrics {
        commit_seconds: seconds_histogram("commit_seconds", "Time to sync one commit to the journal"),
        recorder_lag: gauge("recorder_lag_commits", "Commits that are not in the store yet"),
        accepted: counter("runs_accepted_total", "Runs accepted"),
        runs: counter_by("runs_finished_total", "status", "Runs that have ended"),
        steps: counter_by("steps_total", "outcome", "Steps finished, and tries that will be retried"),
        restarts: counter("run_restarts_total", "Runs taken from an executor that went silent"),
        unknown_outcomes: counter("unknown_outcomes_total", "Steps that ended with OutcomeUnknown"),
        open_runs: gauge_by("runs_open", "status", "Open runs"),
        ready_runs: gauge("ready_runs", "Runs that wait for an executor"),
        ready_oldest: seconds_gauge("ready_oldest_seconds", "How long the oldest run has waited for an executor"),
        unrecorded_bytes: gauge("unrecorded_bytes", "History that is not in the store yet"),
        executors: gauge("executors", "Executors that the scheduler hears"),
    };
    // A series that appears only with its first event hides that event from `rate`.
    for status in ["completed", "failed", "terminated"] {
        metrics.runs.with_label_values(&[status]);
    }
    for outcome in ["completed", "failed", "retried"] {
        metrics.steps.with_label_values(&[outcome]);
    }
    metrics
});

impl Metrics {
    pub fn count(&self, event: &Event) {
        if let Event::Run { id, facts, .. } = event {
            facts.iter().for_each(|fact| self.count_fact(*id, &fact.kind));
        }
    }

    fn count_fact(&self, run_id: RunId, fact: &FactKind) {
        let step = |outcome| self.steps.with_label_values(&[outcome]).inc();
        let run = |status| {
            tracing::debug!(%run_id, status, "a run ended");
            self.runs.with_label_values(&[status]).inc();
        };
        match fact {
            FactKind::Accepted(_) => self.accepted.inc(),
            FactKind::HolderLost => {
                tracing::warn!(%run_id, "the executor of a run went silent");
                self.restarts.inc();
            }
            FactKind::Step(_, StepFact::TryFailed { .. }) => step("retried"),
            FactKind::Step(_, StepFact::Finished { outcome: Ok(_), .. }) => step("completed"),
            FactKind::Step(id, StepFact::Finished { outcome: Err(error), .. }) => {
                step("failed");
                if error.code == Code::OutcomeUnknown {
                    tracing::warn!(%run_id, step = ?id.name, "the outcome of a step is unknown");
                    self.unknown_outcomes.inc();
                }
            }
            FactKind::Ended(Ending::Completed(_)) => run("completed"),
            FactKind::Ended(Ending::Failed(_)) => run("failed"),
            FactKind::Ended(Ending::Terminated(_)) => run("terminated"),
            _ => {}
        }
    }

    pub fn observe(&self, counts: Counts, dispatcher: &Dispatcher, liveness: &Liveness) {
        for (status, count) in [("queued", counts.queued), ("running", counts.running), ("sleeping", counts.sleeping)] {
            self.open_runs.with_label_values(&[status]).set(count as i64);
        }
        let (ready, oldest) = dispatcher.backlog();
        self.ready_runs.set(ready as i64);
        self.ready_oldest.set(oldest.as_secs_f64());
        self.unrecorded_bytes.set(counts.unrecorded_bytes as i64);
        self.executors.set(liveness.executors() as i64);
    }
}
