//! Offers `stepwell dev` more work at once than it can do.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use stepwell_load_tests::sample::{Load, millis_at};
use stepwell_load_tests::{dev, over_http};
use stepwell_model::Timestamp;
use stepwell_testbed::{Api, Dev};
use tokio::time::sleep;

const OVERLOAD_FACTOR: f64 = 10.0;
/// This time is long enough to fill the engine's queue, and then to stay at that limit.
const OVERLOAD_FOR: Duration = Duration::from_secs(60);
const QUEUE_LIMIT: &str = "--max-queued-runs=25000";
const MEASURED_FOR: Duration = Duration::from_secs(20);
const TIMERS: u64 = 100_000;

async fn completed(api: &Api) -> f64 {
    api.metric("stepwell_runs_finished_total{status=\"completed\"}").await.unwrap_or_default()
}

pub async fn run(data: &Path) -> Result<()> {
    for over_nats in [false, true] {
        let dev = dev(data, None, &[QUEUE_LIMIT.to_owned()]).await?;
        let duration = Duration::from_secs(10);
        let load =
            Load { workflow: "heavy".into(), adds: 1, pad: String::new(), callers: 64, ..Load::standard(duration) };
        let timings = over_http::drive(&dev.api, &load).await?;
        let peak = timings.latencies.len() as f64 / timings.elapsed.as_secs_f64();

        let watch = async {
            sleep(OVERLOAD_FOR - MEASURED_FOR).await;
            let before = completed(&dev.api).await;
            let memory = dev.resident_bytes();
            sleep(MEASURED_FOR).await;
            ((completed(&dev.api).await - before) / MEASURED_FOR.as_secs_f64(), [memory, dev.resident_bytes()])
        };
        let ((offered, mut refusals), (served, memory)) =
            tokio::join!(offer(&dev, over_nats, peak * OVERLOAD_FACTOR), watch);
        refusals.sort_unstable();
        let [before, after] = memory.map(|bytes| bytes / 1_000_000);
        println!(
            "Through {}: {peak:.0} runs a second at peak, {offered:.0} offered, {served:.0} served ({:.0}%). Memory went from \
             {before} to {after} MB in the last {MEASURED_FOR:?}.",
            if over_nats { "NATS" } else { "HTTP" },
            served / peak * 100.0,
        );
        if !over_nats {
            ensure!(!refusals.is_empty(), "nothing was refused");
            let [p50, p99] = [50, 99].map(|percent| millis_at(&refusals, percent));
            println!("{} refusals took {p50:.1} ms (p50) and {p99:.1} ms (p99).", refusals.len());
        }
        ensure!(served >= 0.8 * peak, "that is under 80% of the peak");
        ensure!(after <= before + before / 5, "the memory does not level off");
    }
    Ok(())
}

/// Starts runs at a fixed rate, whatever the responses are. Returns the rate that was reached, and the latency of each
/// 429 response.
async fn offer(dev: &Dev, over_nats: bool, rate: f64) -> (f64, Vec<Duration>) {
    let nats = dev.publisher().await;
    let started_at = Instant::now();
    let start = async |number: u32| {
        tokio::time::sleep_until((started_at + Duration::from_secs(1).mul_f64(f64::from(number) / rate)).into()).await;
        let sent = Instant::now();
        if over_nats {
            let published = nats.publish("stepwell.trigger.default.heavy", r#"{"n":0}"#.into()).await;
            published.expect("NATS is up").await.expect("NATS has room");
            return None;
        }
        let (status, _) = dev.api.post_json("/v1/workflows/heavy/runs", json!({ "input": { "n": 0 } })).await;
        assert!(matches!(status, 202 | 429), "a start got {status}");
        (status == 429).then(|| sent.elapsed())
    };
    let numbers = (0..).take_while(|_| started_at.elapsed() < OVERLOAD_FOR);
    let answers: Vec<_> = stream::iter(numbers).map(start).buffer_unordered(512).collect().await;
    (answers.len() as f64 / started_at.elapsed().as_secs_f64(), answers.into_iter().flatten().collect())
}

pub async fn timers(data: &Path) -> Result<()> {
    let dev = dev(data, None, &[]).await?;
    let api = &dev.api;
    let due = Timestamp::now() + Duration::from_secs(45);
    stream::iter(0..TIMERS)
        .for_each_concurrent(256, async |_| drop(api.start("alarm", json!(due.millis())).await))
        .await;
    ensure!(Timestamp::now() < due, "they could not all be started in time");
    sleep(due.since(Timestamp::now())).await;
    let mut others = Vec::new();
    while completed(api).await < (TIMERS + others.len() as u64) as f64 {
        ensure!(Timestamp::now().since(due) < Duration::from_secs(300), "they do not all end");
        let sent = Instant::now();
        let (_, run) = api.post_json("/v1/workflows/steps3/runs?wait=30s", json!({ "input": { "n": 0 } })).await;
        ensure!(run["output"] == 3, "another run gave {run}");
        others.push(sent.elapsed());
        sleep(Duration::from_millis(50)).await;
    }
    let took = Timestamp::now().since(due);
    let ends =
        api.mapped_runs("workflow=alarm&status=completed", |run: Value| run["finishedAt"].as_str()?.parse().ok()).await;
    ensure!(
        ends.len() as u64 == TIMERS && ends.iter().all(|end| *end >= Some(Timestamp(due.millis() * 1000))),
        "some ended early, or not at all"
    );
    others.sort_unstable();
    let [p50, worst] = [50, 100].map(|percent| millis_at(&others, percent));
    println!(
        "{TIMERS} runs ended within {took:.1?}. Meanwhile another took {p50:.0} ms (p50), and {worst:.0} ms at worst."
    );
    Ok(())
}
