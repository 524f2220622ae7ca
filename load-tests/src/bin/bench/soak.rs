//! Runs the engine for a long time at four fifths of its peak rate, and then measures lists over all of those runs.

use std::time::Duration;

use anyhow::ensure;
use stepwell_load_tests::over_http;
use stepwell_load_tests::sample::{self, Load, mebibytes, median, millis_at};
use stepwell_testbed::{Api, Dev};

const INTERVALS: u32 = 10;
const PEAK_TIME: Duration = Duration::from_secs(10);

pub async fn run(dev: &Dev, load: Load) -> anyhow::Result<()> {
    let peak = over_http::drive(&dev.api, &Load { duration: PEAK_TIME, ..load.clone() }).await?;
    let rate = Some(peak.rate() * 0.8);
    let first = peak.latencies.len() as u64;
    println!("the peak is {:.0} runs a second", peak.rate());
    println!("seconds   runs/s   p50 ms   p99 ms   recorder lag ms   MiB");
    let mut load = Load { rate, first, duration: load.duration / INTERVALS, ..load };
    for interval in 1..=INTERVALS {
        let sample = sample::watch(&dev.api, over_http::drive(&dev.api, &load)).await?;
        let [p50, p99] = [50, 99].map(|percent| millis_at(&sample.timings.latencies, percent));
        println!(
            "{:>7} {:>8.0} {p50:>8.1} {p99:>8.1} {:>17} {:>5}",
            (load.duration * interval).as_secs(),
            sample.timings.rate(),
            sample.recorder_lag.as_millis(),
            mebibytes(dev.resident_bytes())
        );
        load.first += sample.timings.latencies.len() as u64;
    }
    println!("lists of {} runs:", load.first);
    lists(&dev.api, &format!("run-{}-0", load.pad.len())).await
}

async fn lists(api: &Api, oldest: &str) -> anyhow::Result<()> {
    let run = api.get(&format!("/v1/workflow-ids/{oldest}")).await;
    let [id, version, started_at, ended] =
        ["id", "version", "startedAt", "finishedAt"].map(|field| run[field].as_str().unwrap_or_default());
    let found = format!(
        "limit=50 status=completed state=worked workflow=steps3 origin=api version={version} workflowId={oldest} \
         since={started_at} until={ended}"
    );
    let missing = format!(
        "status=failed status=sleeping state=held workflow=fanout origin=schedule errorCode=STEP_FAILED \
         parentRunId={id} version=0000000000000000 workflow=steps3&origin=schedule"
    );
    for (queries, expects_runs) in [(found, true), (missing, false)] {
        for query in queries.split(' ') {
            let list = async |_| {
                let page = api.get(&format!("/v1/runs?{query}")).await;
                ensure!(page["runs"][0].is_object() == expects_runs, "{query} gave {page}");
                Ok(())
            };
            println!("{:>8.1} ms  {query}", median(5, list).await?);
        }
    }
    Ok(())
}
