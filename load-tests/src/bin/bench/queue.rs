//! Measures what a long admission queue costs the queued runs, the clients that read queue positions, and other
//! workflows.

use std::time::Instant;

use anyhow::ensure;
use async_nats::jetstream;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::json;
use stepwell_load_tests::sample::millis_at;
use stepwell_testbed::{Api, until};

use crate::waits::{WORKFLOWS, post, time};

const TRIGGERS: usize = 50_000;

pub async fn run(api: &Api, scheduler: &Api, nats: &jetstream::Context) -> anyhow::Result<()> {
    api.deploy(&[("waits.ts", WORKFLOWS)]).await;
    let publish = async |numbers: std::ops::Range<usize>| {
        let publish_one = async |number: usize| {
            nats.publish("stepwell.trigger.default.limited", number.to_string().into()).await?.await
        };
        stream::iter(numbers).map(publish_one).buffer_unordered(64).try_for_each(async |_| Ok(())).await
    };
    let queue_length = async || scheduler.metric("stepwell_line_runs{shard=\"0\"}").await.unwrap_or_default() as usize;

    post(api, "/v1/workflows/limited/pause", json!({})).await;
    for numbers in [0..10, 10..10_000] {
        let length = numbers.end;
        publish(numbers).await?;
        until("all are in line", async || (queue_length().await == length).then_some(())).await;
        let last =
            format!("/v1/runs/{}", api.get("/v1/runs?limit=1").await["runs"][0]["id"].as_str().unwrap_or_default());
        time(&format!("reading the last position in a line of {length}"), async |_| {
            api.get(&last).await["linePosition"] == length
        })
        .await?;
    }

    post(api, "/v1/workflows/limited/resume", json!({})).await;
    let started_at = Instant::now();
    let mut times = Vec::new();
    let drain_queue = async {
        publish(10_000..TRIGGERS).await?;
        while api.get("/v1/runs?workflow=limited&status=queued&limit=1").await["runs"] != json!([]) {
            tokio::time::sleep(std::time::Duration::from_millis(250)).await;
        }
        anyhow::Ok(())
    };
    let run_other_workflow = async {
        loop {
            let sent = Instant::now();
            ensure!(
                post(api, "/v1/workflows/leaf/runs?wait=30s", json!({ "input": 7 })).await["output"] == 7,
                "a result is wrong"
            );
            times.push(sent.elapsed());
        }
    };
    tokio::select! { done = drain_queue => done?, failed = run_other_workflow => return failed };
    let elapsed = started_at.elapsed();

    let all = async || Some(api.runs("workflow=limited&status=completed").await).filter(|runs| runs.len() >= TRIGGERS);
    let runs = until("all have ended", all).await;
    let paths = runs.iter().map(|run| format!("/v1/runs/{}", run["id"].as_str().unwrap_or_default()));
    let mut outputs: Vec<_> = stream::iter(paths)
        .map(async |path| api.get(&path).await["output"].as_u64())
        .buffer_unordered(64)
        .collect()
        .await;
    outputs.sort_unstable();
    ensure!(outputs.into_iter().eq((0..TRIGGERS as u64).map(Some)), "a trigger ran twice, or not at all");
    times.sort_unstable();
    println!("{TRIGGERS} triggers under a concurrency of 5: {:.1} s, each once", elapsed.as_secs_f64());
    println!("another workflow meanwhile: p50 {:.1} ms, p99 {:.1} ms", millis_at(&times, 50), millis_at(&times, 99));
    Ok(())
}
