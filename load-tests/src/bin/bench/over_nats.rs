//! Publishers who each publish a trigger, wait for NATS to acknowledge it, and publish the next.
//!
//! They do not wait for results, so the results are read afterwards. A run's latency is from its publish to its end.

use std::cell::RefCell;
use std::time::Instant;

use anyhow::{Context as _, ensure};
use async_nats::jetstream;
use futures_util::stream::{self, FuturesUnordered};
use futures_util::{StreamExt, TryStreamExt};
use stepwell_model::Timestamp;
use stepwell_testbed::{Api, until};

use stepwell_load_tests::sample::{Load, SPACING, Timings};

pub async fn drive(api: &Api, scheduler: &Api, nats: &jetstream::Context, load: &Load) -> anyhow::Result<Timings> {
    let (began, published) = (Instant::now(), RefCell::new(Vec::new()));
    let publish = async || {
        while began.elapsed() < load.duration {
            let number = published.borrow().len() as u64;
            published.borrow_mut().push(Some(Timestamp::now()));
            nats.publish(format!("stepwell.trigger.default.{}", load.workflow), load.input(number).into())
                .await?
                .await?;
        }
        anyhow::Ok(())
    };
    (0..load.callers).map(|_| publish()).collect::<FuturesUnordered<_>>().try_collect::<()>().await?;

    let mut published = published.into_inner();
    let (first, count) = (published[0].unwrap_or_default(), published.len());
    let completed =
        async || scheduler.metric("stepwell_runs_finished_total{status=\"completed\"}").await.unwrap_or_default();
    let mut done = 0.0;
    while done < count as f64 {
        done = until("more runs complete", async || Some(completed().await).filter(|now| *now > done)).await;
    }

    let listed = api.runs("").await;
    ensure!(listed.len() == count, "{count} triggers started {} runs", listed.len());
    let paths = listed.iter().map(|run| format!("/v1/runs/{}", run["id"].as_str().unwrap_or_default()));
    let mut runs = stream::iter(paths).map(async |path| api.get(&path).await).buffer_unordered(64);
    let (mut latencies, mut last) = (Vec::new(), first);
    while let Some(run) = runs.next().await {
        let number =
            run["output"].as_u64().filter(|output| output % SPACING == load.adds).map(|output| output / SPACING);
        let sent = number.and_then(|number| published.get_mut(number as usize)?.take());
        let sent = sent.with_context(|| format!("this result is wrong, or came twice: {run}"))?;
        let finished: Timestamp = serde_json::from_value(run["finishedAt"].clone())?;
        latencies.push(finished.since(sent));
        last = last.max(finished);
    }
    Ok(Timings { latencies, elapsed: last.since(first) })
}
