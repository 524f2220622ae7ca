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
    pub sink: Option<String>,
    pub pad: String,
    pub callers: usize,
    pub duration: Duration,
}

impl Load {
    pub fn input(&self, number: u64) -> String {
        let sink = self.sink.as_ref().map(|url| format!(r#","sink":"{url}/{}""#, number % 64)).unwrap_or_default();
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
pub async fn measure(api: &Api, drive: impl Future<Output = anyhow::Result<Timings>>) -> anyhow::Result<Sample> {
    let mut lag = 0.0_f64;
    let watch = async {
        loop {
            tokio::time::sleep(Duration::from_millis(250)).await;
            lag = lag.max(api.metric("stepwell_recorder_lag_seconds").await.unwrap_or_default());
        }
    };
    let mut timings = tokio::select! {
        timings = drive => timings?,
        never = watch => never,
    };
    let stored = api.runs("status=completed").await.len();
    ensure!(stored == timings.latencies.len(), "{} runs completed and {stored} are stored", timings.latencies.len());
    timings.latencies.sort_unstable();
    Ok(Sample { timings, recorder_lag: Duration::from_secs_f64(lag) })
}

impl Sample {
    pub fn row(&self, load: &Load, transport: &str) -> String {
        let Timings { latencies, elapsed } = &self.timings;
        let millis = |percent: usize| latencies[(latencies.len() * percent).div_ceil(100) - 1].as_secs_f64() * 1000.0;
        format!(
            "{:<9} {transport:<5} {:>7} {:>9} {:>9.0} {:>9.1} {:>9.1} {:>16}",
            load.workflow,
            load.callers,
            latencies.len(),
            latencies.len() as f64 / elapsed.as_secs_f64(),
            millis(50),
            millis(99),
            self.recorder_lag.as_millis(),
        )
    }
}
