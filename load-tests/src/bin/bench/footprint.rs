//! Measures the startup time, and the memory when idle and with many sleeping runs. The memory includes that of NATS.

use std::cell::Cell;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::ensure;
use futures_util::{StreamExt, stream};
use serde_json::json;
use stepwell_load_tests::sample::mebibytes;
use stepwell_testbed::{Api, Dev, until};

const STARTS: usize = 5;
const SETTLE: Duration = Duration::from_secs(5);

async fn one_run(api: &Api) -> anyhow::Result<()> {
    let (_, run) = api.post_json("/v1/workflows/steps3/runs?wait=30s", json!({ "input": { "n": 1 } })).await;
    ensure!(run["output"] == 4, "{run}");
    Ok(())
}

pub async fn startup(data: &Path) -> anyhow::Result<()> {
    let mut times = Vec::new();
    let mut sizes = Vec::new();
    for _ in 0..STARTS {
        let started_at = Instant::now();
        let dev = stepwell_load_tests::dev(data, None, &[]).await?;
        one_run(&dev.api).await?;
        times.push(started_at.elapsed().as_millis());
        tokio::time::sleep(SETTLE).await;
        sizes.push(mebibytes(dev.proportional_bytes()));
    }
    times.sort_unstable();
    sizes.sort_unstable();
    println!("from launch to the first result: {} ms; idle: {} MiB", times[STARTS / 2], sizes[STARTS / 2]);
    Ok(())
}

pub async fn sleepers(mut dev: Dev, count: usize) -> anyhow::Result<()> {
    let asleep = async |api: &Api| api.metric("stepwell_runs_open{shard=\"0\",status=\"sleeping\"}").await;
    let api = dev.api.clone();
    let started_at = Instant::now();
    let fill = async {
        let start = |number| api.start_with("sleeper", json!({ "workflowId": format!("sleeper-{number}") }));
        stream::iter(0..count).map(start).buffer_unordered(256).count().await;
        until("all are asleep", async || (asleep(&api).await == Some(count as f64)).then_some(())).await;
        started_at.elapsed()
    };
    let (elapsed, peak) = with_peak(&dev, fill).await;
    let ((), later_peak) = with_peak(&dev, tokio::time::sleep(2 * SETTLE)).await;
    let rate = count as f64 / elapsed.as_secs_f64();
    let peak = peak.max(later_peak);
    let size = dev.resident_bytes();
    println!(
        "{count} runs fell asleep at {rate:.0} a second: {} MiB, and {} at most",
        mebibytes(size),
        mebibytes(peak)
    );

    dev.process.kill();
    let started_at = Instant::now();
    dev.restart().await;
    one_run(&dev.api).await?;
    let elapsed = started_at.elapsed().as_secs_f64();
    let ((), peak) = with_peak(&dev, tokio::time::sleep(2 * SETTLE)).await;
    ensure!(asleep(&dev.api).await == Some(count as f64), "not all are asleep after the restart");
    for number in (0..count).step_by(count.div_ceil(1000)) {
        let run = dev.api.get(&format!("/v1/workflow-ids/sleeper-{number}")).await;
        ensure!(run["waitingOn"] == "timer", "{run}");
    }
    println!("from kill -9 to the next result: {elapsed:.1} s; then {} MiB at most", mebibytes(peak));
    Ok(())
}

/// Runs `work`, and returns its result and the peak resident memory during that time.
async fn with_peak<T>(dev: &Dev, work: impl Future<Output = T>) -> (T, u64) {
    let peak = Cell::new(0);
    let watch = async {
        loop {
            peak.update(|peak| peak.max(dev.resident_bytes()));
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    tokio::select! { done = work => (done, peak.get()), never = watch => never }
}
