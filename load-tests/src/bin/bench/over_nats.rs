//! Publishers who each publish a trigger, wait for NATS to acknowledge it, and publish the next.
//!
//! They do not wait for results, so the results are read afterwards.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use anyhow::{Context as _, ensure};
use async_nats::jetstream;
use futures_util::stream::{self, FuturesUnordered};
use futures_util::{StreamExt, TryStreamExt};
use stepwell_load_tests::sample::{self, Load, SPACING, Timings};
use stepwell_model::Timestamp;
use stepwell_testbed::{Api, Dev, Signal};

/// A run's latency is from its publish to its end.
pub async fn drive(api: &Api, scheduler: &Api, nats: &jetstream::Context, load: &Load) -> anyhow::Result<Timings> {
    results(api, scheduler, load, publish(nats, load).await?).await
}

/// The triggers are published while the engine is frozen, and count from when it goes on.
pub async fn drive_backlog(dev: &Dev, load: &Load) -> anyhow::Result<Timings> {
    let nats = dev.publisher().await;
    dev.process.signal(Signal::STOP);
    // Until its last pull has run out.
    tokio::time::sleep(Duration::from_millis(1500)).await;
    let published = publish(&nats, load).await;
    dev.process.signal(Signal::CONT);
    let (count, resumed) = (published?.len(), Timestamp::now());
    println!("NATS alone accepts {:.0} triggers a second", count as f64 / load.duration.as_secs_f64());
    results(&dev.api, &dev.api, load, vec![Some(resumed); count]).await
}

async fn publish(nats: &jetstream::Context, load: &Load) -> anyhow::Result<Vec<Option<Timestamp>>> {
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
    Ok(published.into_inner())
}

async fn results(
    api: &Api,
    scheduler: &Api,
    load: &Load,
    mut published: Vec<Option<Timestamp>>,
) -> anyhow::Result<Timings> {
    let (first, count) = (published[0].unwrap_or_default(), published.len());
    sample::completed(scheduler, count).await;
    let paths = api.mapped_runs("", |run| format!("/v1/runs/{}", run["id"].as_str().unwrap_or_default())).await;
    ensure!(paths.len() == count, "{count} triggers started {} runs", paths.len());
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
