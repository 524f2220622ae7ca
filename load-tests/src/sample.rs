//! What is asked of the engine, and what came of it.

use std::time::Duration;

use anyhow::ensure;
use stepwell_testbed::{Api, until};

pub const HEADER: &str = "workload  over  callers      runs    runs/s    p50 ms    p99 ms  recorder lag ms";

/// Between the inputs of two runs, so that a miscounted result cannot pass as another run's.
pub const SPACING: u64 = 1000;

#[derive(Clone)]
pub struct Load {
    pub workflow: String,
    /// What a run adds to its input.
    pub adds: u64,
    /// Where its steps post, and how many milliseconds the answers take.
    pub sink: Option<(String, u64)>,
    pub pad: String,
    pub callers: usize,
    pub duration: Duration,
    /// Runs a second, if not as many as the engine takes.
    pub rate: Option<f64>,
    /// The number of its first run.
    pub first: u64,
}

impl Load {
    /// Of `steps3`, as it is compared with other engines.
    pub fn usual(duration: Duration) -> Self {
        let (workflow, pad) = ("steps3".into(), "x".repeat(180));
        Self { workflow, adds: 3, sink: None, pad, callers: 512, duration, rate: None, first: 0 }
    }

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

impl Timings {
    /// Runs a second.
    pub fn rate(&self) -> f64 {
        self.latencies.len() as f64 / self.elapsed.as_secs_f64()
    }
}

pub struct Sample {
    pub timings: Timings,
    /// The worst that was seen.
    pub recorder_lag: Duration,
}

/// Checks afterwards that the recorder has stored every run.
pub async fn measure(
    api: &Api,
    scheduler: &Api,
    drive: impl Future<Output = anyhow::Result<Timings>>,
) -> anyhow::Result<Sample> {
    let began = stepwell_model::Timestamp::now();
    let sample = watch(scheduler, drive).await?;
    let (stored, completed) =
        (api.mapped_runs(&format!("status=completed&since={began}"), drop).await.len(), sample.timings.latencies.len());
    ensure!(stored == completed, "{completed} runs completed and {stored} are stored");
    Ok(sample)
}

/// Watches the recorder meanwhile.
pub async fn watch(scheduler: &Api, drive: impl Future<Output = anyhow::Result<Timings>>) -> anyhow::Result<Sample> {
    let mut lag = 0.0_f64;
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
    timings.latencies.sort_unstable();
    Ok(Sample { timings, recorder_lag: Duration::from_secs_f64(lag) })
}

impl Sample {
    pub fn row(&self, load: &Load, transport: &str) -> String {
        let latencies = &self.timings.latencies;
        let millis = |percent| millis_at(latencies, percent);
        format!(
            "{:<9} {transport:<5} {:>7} {:>9} {:>9.0} {:>9.1} {:>9.1} {:>16}",
            load.workflow,
            load.callers,
            latencies.len(),
            self.timings.rate(),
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

/// Of a few calls, one at a time, in milliseconds.
pub async fn median(count: usize, call: impl AsyncFnMut(usize) -> anyhow::Result<()>) -> anyhow::Result<f64> {
    Ok(millis_at(&times(count, call).await?, 50))
}

/// Of calls one at a time, sorted.
pub async fn times(
    count: usize,
    mut call: impl AsyncFnMut(usize) -> anyhow::Result<()>,
) -> anyhow::Result<Vec<Duration>> {
    let mut times = Vec::new();
    for number in 0..count {
        let began = std::time::Instant::now();
        call(number).await?;
        times.push(began.elapsed());
    }
    times.sort_unstable();
    Ok(times)
}

pub fn mebibytes(bytes: u64) -> u64 {
    bytes >> 20
}

/// Waits for as long as more runs complete.
pub async fn completed(scheduler: &Api, count: usize) {
    let (series, mut done) = ("stepwell_runs_finished_total{status=\"completed\"}", 0.0);
    while done < count as f64 {
        done = until("more runs complete", async || scheduler.metric(series).await.filter(|now| *now > done)).await;
    }
}
