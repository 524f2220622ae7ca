//! What is asked of the engine, and what came of it.

use std::time::Duration;

use anyhow::ensure;
use stepwell_testbed::Api;

pub const HEADER: &str = "workload  over  callers      runs    runs/s    p50 ms    p99 ms  recorder lag ms";

/// Between the inputs of two runs, so that a miscounted result cannot pass as another run's.
pub const SPACING: u64 = 1000;

pub struct Load {
    pub workflow: String,
    /// What a run adds to its input.
    pub adds: u64,
    /// Where its steps post, and how many milliseconds the answers take.
    pub sink: Option<(String, u64)>,
    pub pad: String,
    pub callers: usize,
    pub duration: Duration,
}

impl Load {
    pub fn input(&self, number: u64) -> String {
        let sink = self.sink.as_ref().map(|(url, delay)| format!(r#","sink":"{url}/{}?delay={delay}""#, number % 64));
        let sink = sink.unwrap_or_default();
        format!(r#"{{"n":{},"pad":"{}"{sink}}}"#, number * SPACING, self.pad)
    }
}

/// Of runs whose results were all correct.
pub struct Timings {
    pub latencies: Vec<Duration>,
    /// From the first start to the last result.
    pub elapsed: Duration,
}

pub struct Sample {
    timings: Timings,
    /// The worst that was seen.
    recorder_lag: Duration,
}

/// Watches the recorder meanwhile, and checks afterwards that it has stored every run.
pub async fn measure(
    api: &Api,
    scheduler: &Api,
    drive: impl Future<Output = anyhow::Result<Timings>>,
) -> anyhow::Result<Sample> {
    let (mut lag, began) = (0.0_f64, stepwell_model::Timestamp::now());
    let watch = async {
        loop {
            tokio::time::sleep(Duration::from_millis(250)).await;
            lag = lag.max(scheduler.metric("stepwell_recorder_lag_seconds{shard=\"0\"}").await.unwrap_or_default());
        }
    };
    let mut timings = tokio::select! {
        timings = drive => timings?,
        never = watch => never,
    };
    let stored = api.runs(&format!("status=completed&since={began}")).await.len();
    ensure!(stored == timings.latencies.len(), "{} runs completed and {stored} are stored", timings.latencies.len());
    timings.latencies.sort_unstable();
    Ok(Sample { timings, recorder_lag: Duration::from_secs_f64(lag) })
}

impl Sample {
    /// Runs a second.
    pub fn rate(&self) -> f64 {
        self.timings.latencies.len() as f64 / self.timings.elapsed.as_secs_f64()
    }

    pub fn row(&self, load: &Load, transport: &str) -> String {
        let latencies = &self.timings.latencies;
        let millis = |percent| millis_at(latencies, percent);
        format!(
            "{:<9} {transport:<5} {:>7} {:>9} {:>9.0} {:>9.1} {:>9.1} {:>16}",
            load.workflow,
            load.callers,
            latencies.len(),
            self.rate(),
            millis(50),
            millis(99),
            self.recorder_lag.as_millis(),
        )
    }
}

/// A percentile.
pub fn millis_at(sorted: &[Duration], percent: usize) -> f64 {
    sorted[(sorted.len() * percent).div_ceil(100) - 1].as_secs_f64() * 1000.0
}
