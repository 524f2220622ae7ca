//! Measures whether a flow's `forEach` takes time in proportion to the number of its items.

use anyhow::ensure;
use serde_json::json;
use stepwell_testbed::Api;

const SAMPLES: usize = 5;

pub async fn run(api: &Api) -> anyhow::Result<()> {
    for size in [1000, 10_000] {
        let items: Vec<_> = (0..size).map(|n| json!({ "n": n, "name": format!("item number {n}") })).collect();
        let mut millis = Vec::new();
        for _ in 0..SAMPLES {
            let run = api.run("each", json!({ "factor": 2, "items": items })).await;
            ensure!(run["output"] == size * (size - 1), "{run}");
            if let Some(duration) = run["durationMs"].as_u64() {
                millis.push(duration);
            }
        }
        millis.sort_unstable();
        println!("forEach over {size} items: {} ms, the median of {SAMPLES}", millis[SAMPLES / 2]);
    }
    Ok(())
}
