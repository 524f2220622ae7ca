//! Describes a load on the engine, and the measurements that result from it.

use std::time::Duration;

use anyhow::ensure;
use stepwell_testbed::{Api, until};

pub const HEADER: &str = "workload  over  callers      runs    runs/s    p50 ms    p99 ms  recorder lag ms";

/// The distance between the inputs of two runs, so that a miscounted result cannot pass as another run's result.
pub const SPACING: u64 = 1000;

#[derive(Clone)]
pub struct Load {
    pub workflow: String,
    /// The number that a run adds to its input.
    pub adds: u64,
    /// The URL that the steps post to, and the delay of its responses in milliseconds.
    pub sink: Option<(String, u64)>,
    pub pad: String,
    pub callers: usize,
    pub duration: Duration,
    /// The number of runs to start each second, or `None` for as many as the engine accepts.
    pub rate: Option<f64>,
    /// The number of the first run.
    pub first: u64,
}

impl Load {
    /// Returns the load of `steps3` that is used for comparisons with other engines.
    pub fn standard(duration: Duration) -> Self {
        Self {
            workflow: "steps3".into(),
            adds: 3,
            sink: None,
            pad: "x".repeat(180),
            callers: 512,
            duration,
            rate: None,
            first: 0,
        }
    }

    pub fn input(&self, number: u64) -> String {
        let sink = self.sink.as_ref().map(|(url, delay)| format!(r#","sink":"{url}/{}?delay={delay}""#, number % 64));
        let sink = sink.unwrap_or_default();
        format!(r#"{{"n":{},"pad":"{}"{sink}}}"#, number * SPACING, self.pad)
    }
}

/// The timings of runs whose results were all correct.
pub struct Timings {
    pub latencies: Vec<Duration>,
    /// The time from the first start to the last result.
    pub elapsed: Duration,
}

impl Timings {
    /// Returns the number of runs per second.
    pub fn rate(&self) -> f64 {
        self.latencies.len() as f64 / self.elapsed.as_secs_f64()
    }
}

pub struct Sample {
    pub timings: Timings,
    /// The largest recorder lag that was observed.
    pub recorder_lag: Duration,
}

/// Works like [`watch`], and checks afterwards that the recorder has stored every run.
pub async fn measure(
    api: &Api,
    scheduler: &Api,
    drive: impl Future<Output = anyhow::Result<Timings>>,
) -> anyhow::Result<Sample> {
    let started_at = stepwell_model::Timestamp::now();
    let sample = watch(scheduler, drive).await?;
    let stored = api.mapped_runs(&format!("status=completed&since={started_at}"), drop).await.len();
    let completed = sample.timings.latencies.len();
    ensure!(stored == completed, "{completed} runs completed and {stored} are stored");
    Ok(sample)
}

/// Awaits `drive`, and samples the recorder's lag meanwhile.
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

/// Returns a percentile of `sorted`, in milliseconds.
pub fn millis_at(sorted: &[Duration], percent: usize) -> f64 {
    sorted[(sorted.len() * percent).div_ceil(100) - 1].as_secs_f64() * 1000.0
}

/// Makes `count` calls, one at a time, and returns their median duration in milliseconds.
pub async fn median(count: usize, call: impl AsyncFnMut(usize) -> anyhow::Result<()>) -> anyhow::Result<f64> {
    Ok(millis_at(&times(count, call).await?, 50))
}

/// Makes `count` calls, one at a time, and returns their durations, sorted.
pub async fn times(
    count: usize,
    mut call: impl AsyncFnMut(usize) -> anyhow::Result<()>,
) -> anyhow::Result<Vec<Duration>> {
    let mut times = Vec::new();
    for number in 0..count {
        let started_at = std::time::Instant::now();
        call(number).await?;
        times.push(started_at.elapsed());
    }
    times.sort_unstable();
    Ok(times)
}

pub fn mebibytes(bytes: u64) -> u64 {
    bytes >> 20
}

/// Waits until `count` runs have completed. It times out only if runs stop completing.
pub async fn completed(scheduler: &Api, count: usize) {
    let series = "stepwell_runs_finished_total{status=\"completed\"}";
    let mut done = 0.0;
    while done < count as f64 {
        done = until("more runs complete", async || scheduler.metric(series).await.filter(|now| *now > done)).await;
    }
}
