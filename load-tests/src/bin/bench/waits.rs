//! Measures what waits, child workflows and batches cost, each at a small size and at a large size.

use std::time::Instant;

use anyhow::ensure;
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use stepwell_testbed::{Api, until};

pub const WORKFLOWS: &str = include_str!("../../../workflows/waits.ts");
const SAMPLES: usize = 500;
const OTHERS: usize = 100_000;
const FAILURES: usize = 5000;

pub async fn run(api: &Api) -> anyhow::Result<()> {
    api.deploy(&[("waits.ts", WORKFLOWS)]).await;
    for (workflow, what, sizes) in [
        ("long", "steps, with a 1 ms sleep after each", [1000, 10_000]),
        ("parent", "children at once", [1000, 10_000]),
    ] {
        for size in sizes {
            let run = api.run(workflow, json!(size)).await;
            ensure!(run["output"] == size, "{run}");
            let millis = run["durationMs"].as_f64().unwrap_or_default();
            println!("{size} {what}: {millis} ms, {:.2} ms each", millis / f64::from(size));
        }
    }

    let ids = waiting(api, "signalled", 0..SAMPLES).await;
    time("a signal, until the end of its run is answered", async |number| {
        post(api, &format!("/v1/runs/{}/signals/go", ids[number]), json!(number)).await;
        api.ended(&ids[number]).await["output"] == number
    })
    .await?;
    let entity = format!("/v1/runs/{}", waiting(api, "entity", 0..1).await[0]);
    time("an update with one step", async |number| {
        post(api, &format!("{entity}/updates/add"), json!(1)).await == number + 1
    })
    .await?;
    time("a query after those", async |_| api.get(&format!("{entity}/queries/total")).await == SAMPLES).await?;
    time("a run that increments state", async |number| {
        post(api, "/v1/workflows/counter/runs?wait=30s", json!({})).await["output"] == number + 1
    })
    .await?;
    recover(api).await?;

    for (round, others) in [0, OTHERS].into_iter().enumerate() {
        waiting(api, "listening", OTHERS..OTHERS + others).await;
        let ids = waiting(api, "listening", round * SAMPLES..(round + 1) * SAMPLES).await;
        time(
            &format!("an event, until the end of its run is answered, with {others} others waiting"),
            async |number| {
                let body = json!({ "id": round * SAMPLES + number });
                post(api, "/v1/events/paid", body.clone()).await["woken"] == 1
                    && api.ended(&ids[number]).await["output"] == body
            },
        )
        .await?;
    }
    Ok(())
}

pub async fn post(api: &Api, path: &str, body: Value) -> Value {
    Api::send(api.post(path).json(&body)).await.1
}

async fn start_all(api: &Api, workflow: &str, inputs: std::ops::Range<usize>) -> Vec<String> {
    let ids = stream::iter(inputs).map(|input| api.start(workflow, json!(input))).buffered(128).collect().await;
    for status in ["queued", "running"] {
        let none =
            async || (api.get(&format!("/v1/runs?status={status}&limit=1")).await["runs"] == json!([])).then_some(());
        until(&format!("no run is {status}"), none).await;
    }
    ids
}

/// Starts one run for each input, and returns their ids once all of the runs are waiting. Their histories are in the
/// store by then, as after any real wait.
pub async fn waiting(api: &Api, workflow: &str, inputs: std::ops::Range<usize>) -> Vec<String> {
    let ids = start_all(api, workflow, inputs).await;
    api.get("/v1/runs?limit=1").await;
    ids
}

/// Times `call`, one call at a time, and prints the percentiles. `call` returns whether its response was correct.
pub async fn time(what: &str, mut call: impl AsyncFnMut(usize) -> bool) -> anyhow::Result<()> {
    let checked = async |number| {
        ensure!(call(number).await, "{what}: answer {number} is wrong");
        Ok(())
    };
    let times = stepwell_load_tests::sample::times(SAMPLES, checked).await?;
    let [p50, p99] = [50, 99].map(|percent| stepwell_load_tests::sample::millis_at(&times, percent));
    println!("{what}: p50 {p50:.1} ms, p99 {p99:.1} ms");
    Ok(())
}

async fn recover(api: &Api) -> anyhow::Result<()> {
    api.deploy(&[("waits.ts", &WORKFLOWS.replace("FAULTY = false", "FAULTY = true"))]).await;
    start_all(api, "fragile", 0..FAILURES).await;
    api.deploy(&[("waits.ts", WORKFLOWS)]).await;
    let started_at = Instant::now();
    let filter = json!({ "workflow": "fragile", "status": "failed" });
    let request = json!({ "action": "reset", "filter": filter, "version": "published", "rate": 1_000_000 });
    let batch = format!("/v1/batches/{}", post(api, "/v1/batches", request).await["id"].as_str().unwrap_or_default());
    until("the batch is done", async || (api.get(&batch).await["status"] == "completed").then_some(())).await;
    start_all(api, "fragile", 0..0).await;
    let elapsed = started_at.elapsed();
    ensure!(api.runs("workflow=fragile&status=completed").await.len() == FAILURES, "not all runs were recovered");
    println!("a batch that resets {FAILURES} failed runs, with no limit on its rate: {} ms", elapsed.as_millis());
    Ok(())
}
