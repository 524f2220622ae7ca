//! Measures the CPU time of each service, and the highest rate that one shard can sustain.

use std::cell::Cell;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, bail, ensure};
use async_nats::jetstream::AckKind;
use futures_util::future::try_join_all;
use futures_util::{TryStreamExt, stream};
use stepwell_bus::link::{Link, Links};
use stepwell_bus::nats::Delivery;
use stepwell_bus::{Bus, Service, work};
use stepwell_load_tests::sample::{self, Load};
use stepwell_load_tests::{dev, over_http, topology};
use stepwell_model::messages::{Action, ActionRequest, Claim, Claimed, Dispatch, Offer, Report, Reported};
use stepwell_model::*;
use stepwell_model::{LookupResult, Rejection};
use tokio::sync::Semaphore;

const SLOTS: usize = 4096;

pub async fn costs(data: &Path, load: &Load) -> anyhow::Result<()> {
    let cluster = topology(data, 1, None, &["recorder", "scheduler", "executor", "ingress"]).await?;
    let cpu = || Vec::from_iter(cluster.members.iter().map(|member| member.process.cpu()));
    let before = cpu();
    let timings = over_http::drive(&cluster.api(), load).await?;
    // A list request waits until the recorder has caught up.
    cluster.api().get("/v1/runs?limit=1").await;
    println!("{:.0} runs a second through separate processes; CPU time for each run:", timings.rate());
    for ((member, before), after) in cluster.members.iter().zip(before).zip(cpu()) {
        let micros = (after - before).as_micros() as f64 / timings.latencies.len() as f64;
        println!("{micros:>7.1} µs  {}", member.kind);
    }
    Ok(())
}

/// Measures the highest rate of one shard. This program replaces the ingress and the executor, and sends what they
/// would send for `steps3`. That leaves the cores to the shard's scheduler, NATS and the recorder.
pub async fn ceiling(data: &Path, load: &Load) -> anyhow::Result<()> {
    let dev = dev(data, None, &["--no-executor".to_owned()]).await?;
    let connect = async |service: Service| Bus::connect(dev.nats_url(service.name()).as_str(), service).await;
    let ingress = connect(Service::Ingress).await?;
    let executor = connect(Service::Executor).await?;
    let link = Links::new(&ingress).to(0);
    let free_slots = Arc::new(Semaphore::new(SLOTS));
    let started_at = Instant::now();
    let count = Cell::new(0);
    let caller = async |_| {
        while started_at.elapsed() < load.duration {
            free_slots.acquire().await?.forget();
            start(&link, load, count.replace(count.get() + 1)).await?;
        }
        anyhow::Ok(())
    };
    let drive = async {
        try_join_all((0..SLOTS / 4).map(caller)).await?;
        sample::completed(&dev.api, count.get() as usize).await;
        dev.api.get("/v1/runs?limit=1").await;
        anyhow::Ok(started_at.elapsed())
    };
    let elapsed =
        tokio::select! { elapsed = drive => elapsed?, failed = execute(&executor, &free_slots) => return failed };
    let stored = dev.api.mapped_runs("status=completed", drop).await.len();
    ensure!(stored as u64 == count.get(), "{} runs completed and {stored} are stored", count.get());
    println!("one shard commits and records {:.0} runs a second", stored as f64 / elapsed.as_secs_f64());
    Ok(())
}

async fn start(link: &Link, load: &Load, number: u64) -> anyhow::Result<()> {
    let id = RunId::generate();
    let mut spec = StartSpec::new("steps3".into(), Document::new(load.input(number).into()));
    spec.workflow_id = Some(format!("run-{number}"));
    let request = ActionRequest {
        organization: DEFAULT_ORGANIZATION,
        id,
        key: id.into(),
        lookup_result: LookupResult::of_new(id.into(), link.seen()),
        origin: Origin::Api,
        by: Name::default(),
        trace: None,
        batch: None,
        watch: false,
        action: Action::Start(Box::new(spec)),
        idempotency: Default::default(),
    };
    loop {
        match link.send(request.clone()).await? {
            Ok(_) => return Ok(()),
            Err(Rejection::Later) => tokio::time::sleep(Duration::from_millis(100)).await,
            Err(rejection) => bail!("a start was not done: {rejection:?}"),
        }
    }
}

async fn execute(bus: &Bus, free_slots: &Semaphore) -> anyhow::Result<()> {
    let offer = || Offer { pool: DEFAULT_POOL, slots: SLOTS, free: SLOTS };
    let link = Links::offering(bus, Arc::new(offer)).to(0);
    let consumer = work::open(bus, &DEFAULT_POOL).await?;
    let handle_dispatch = async |Delivery { message, reply, .. }| {
        let dispatch: Dispatch = codec::decode(&message.payload)?;
        let holder = Holder { executor: bus.node, ticket: message.sequence, edition: Holder::EDITION };
        let claim = Claim { pool: DEFAULT_POOL, dispatch, holder, exclusive: false, from: 0 };
        if let Claimed::Granted(_) = link.send(claim).await? {
            let reported = link.send(Report { run: dispatch.run, holder, offset: 0, events: three_steps() }).await?;
            ensure!(reported == Reported::Committed, "a report was refused");
            free_slots.add_permits(1);
        }
        bus.nats.acknowledge(reply, AckKind::Ack).await
    };
    let pulls = stream::try_unfold((), |()| async { consumer.pull(1024).await.map(|pull| Some((pull, ()))) });
    pulls.try_flatten().try_for_each_concurrent(None, handle_dispatch).await.context("cannot take work")
}

fn three_steps() -> Vec<HistoryEvent> {
    let at = Timestamp::now();
    let value = || Some(Value::Inline("1000003".into()));
    let step = |occurrence| {
        let kind = StepKind::Run;
        let outcome = Ok(value());
        let result = StepResult { kind, attempt: 1, started_at: at, outcome, busy_micros: 2, writes: Vec::new() };
        HistoryEventKind::Step {
            step: StepId { name: "add".into(), occurrence, undo: false },
            event: StepEvent::Finished(result),
        }
    };
    (1..=3)
        .map(step)
        .chain([HistoryEventKind::Ended(Ending::Completed(value()))])
        .map(|kind| HistoryEvent { at, kind })
        .collect()
}
