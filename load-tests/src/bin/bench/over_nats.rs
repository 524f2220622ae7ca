//! Generates load over NATS. Each publisher publishes a trigger, waits for NATS to acknowledge it, and publishes the
//! next trigger.
//!
//! The publishers do not wait for results, so the results are read afterwards.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use anyhow::{Context as _, ensure};
use async_nats::jetstream;
use futures_util::stream::{self, FuturesUnordered};
use futures_util::{StreamExt, TryStreamExt};
use stepwell_load_tests::sample::{self, Load, SPACING, Timings};
use stepwell_model::Timestamp;
use stepwell_testbed::{Api, Dev, Signal};

/// Publishes triggers and returns the timings. A run's latency is the time from publishing its trigger to its end.
pub async fn drive(api: &Api, scheduler: &Api, nats: &jetstream::Context, load: &Load) -> anyhow::Result<Timings> {
    results(api, scheduler, load, publish(nats, load).await?).await
}

/// Publishes the triggers while the engine is frozen. Their latencies count from the moment when the engine continues.
pub async fn drive_backlog(dev: &Dev, load: &Load) -> anyhow::Result<Timings> {
    let nats = dev.publisher().await;
    dev.process.signal(Signal::STOP);
    // Waits until the engine's last pull request has expired.
    tokio::time::sleep(Duration::from_millis(1500)).await;
    let published = publish(&nats, load).await;
    dev.process.signal(Signal::CONT);
    let count = published?.len();
    let resumed = Timestamp::now();
    println!("NATS alone accepts {:.0} triggers a second", count as f64 / load.duration.as_secs_f64());
    results(&dev.api, &dev.api, load, vec![Some(resumed); count]).await
}

async fn publish(nats: &jetstream::Context, load: &Load) -> anyhow::Result<Vec<Option<Timestamp>>> {
    let started_at = Instant::now();
    let published = RefCell::new(Vec::new());
    let publish = async || {
        while started_at.elapsed() < load.duration {
            let number = published.borrow().len() as u64;
            published.borrow_mut().push(Some(Timestamp::now()));
            nats.publish(format!("stepwell.trigger.default.{}", load.workflow), load.input(number).into())
                .await?
                .await?;
        }
        anyhow::Ok(())
    };
    (0..load.callers).map(|_| publish()).collect::<FuturesUnordered<_>>().try_collect::<()>().await?;
    Ok(published.into_inner())
}

async fn results(
    api: &Api,
    scheduler: &Api,
    load: &Load,
    mut published: Vec<Option<Timestamp>>,
) -> anyhow::Result<Timings> {
    let first = published[0].unwrap_or_default();
    let count = published.len();
    sample::completed(scheduler, count).await;
    let paths = api.mapped_runs("", |run| format!("/v1/runs/{}", run["id"].as_str().unwrap_or_default())).await;
    ensure!(paths.len() == count, "{count} triggers started {} runs", paths.len());
    let mut runs = stream::iter(paths).map(async |path| api.get(&path).await).buffer_unordered(64);
    let mut latencies = Vec::new();
    let mut last = first;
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
