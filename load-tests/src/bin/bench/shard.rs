//! What each service costs, and what one shard can take.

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
use stepwell_model::action::{Act, Action, Evidence, NotDone};
use stepwell_model::command::{Claim, Claimed, Dispatch, Offer, Report, Reported};
use stepwell_model::*;
use tokio::sync::Semaphore;

const SLOTS: usize = 4096;

pub async fn costs(data: &Path, load: &Load) -> anyhow::Result<()> {
    let cluster = topology(data, 1, None, &["recorder", "scheduler", "executor", "ingress"]).await?;
    let cpu = || Vec::from_iter(cluster.members.iter().map(|member| member.process.cpu()));
    let (before, timings) = (cpu(), over_http::drive(&cluster.api(), load).await?);
    // A list waits for the recorder.
    cluster.api().get("/v1/runs?limit=1").await;
    println!("{:.0} runs a second through separate processes; CPU time for each run:", timings.rate());
    for ((member, before), after) in cluster.members.iter().zip(before).zip(cpu()) {
        let micros = (after - before).as_micros() as f64 / timings.latencies.len() as f64;
        println!("{micros:>7.1} µs  {}", member.kind);
    }
    Ok(())
}

/// This program stands in for the ingress and the executor, and sends what they would for `steps3`. So the cores are left
/// to the shard: its scheduler, NATS and its recorder.
pub async fn ceiling(data: &Path, load: &Load) -> anyhow::Result<()> {
    let dev = dev(data, None, &["--no-executor".to_owned()]).await?;
    let connect = async |service: Service| Bus::connect(dev.nats_url(service.name()).as_str(), service).await;
    let (ingress, executor) = (connect(Service::Ingress).await?, connect(Service::Executor).await?);
    let (link, room) = (Links::new(&ingress).to(0), Arc::new(Semaphore::new(SLOTS)));
    let (began, count) = (Instant::now(), Cell::new(0));
    let caller = async |_| {
        while began.elapsed() < load.duration {
            room.acquire().await?.forget();
            start(&link, load, count.replace(count.get() + 1)).await?;
        }
        anyhow::Ok(())
    };
    let drive = async {
        try_join_all((0..SLOTS / 4).map(caller)).await?;
        sample::completed(&dev.api, count.get() as usize).await;
        dev.api.get("/v1/runs?limit=1").await;
        anyhow::Ok(began.elapsed())
    };
    let elapsed = tokio::select! { elapsed = drive => elapsed?, failed = execute(&executor, &room) => return failed };
    let stored = dev.api.mapped_runs("status=completed", drop).await.len();
    ensure!(stored as u64 == count.get(), "{} runs completed and {stored} are stored", count.get());
    println!("one shard commits and records {:.0} runs a second", stored as f64 / elapsed.as_secs_f64());
    Ok(())
}

async fn start(link: &Link, load: &Load, number: u64) -> anyhow::Result<()> {
    let (id, mut launch) = (RunId::generate(), Launch::new("steps3".into(), Document::new(load.input(number).into())));
    launch.workflow_id = Some(format!("run-{number}"));
    let act = Act {
        organization: DEFAULT_ORGANIZATION,
        id,
        key: id.into(),
        evidence: Evidence::of_new(id.into(), link.seen()),
        origin: Origin::Api,
        by: Name::default(),
        trace: None,
        batch: None,
        watch: false,
        action: Action::Start(Box::new(launch)),
        idempotency: Default::default(),
    };
    loop {
        match link.send(act.clone()).await? {
            Ok(_) => return Ok(()),
            Err(NotDone::Later) => tokio::time::sleep(Duration::from_millis(100)).await,
            Err(refused) => bail!("a start was not done: {refused:?}"),
        }
    }
}

async fn execute(bus: &Bus, room: &Semaphore) -> anyhow::Result<()> {
    let offer = || Offer { pool: DEFAULT_POOL, slots: SLOTS, free: SLOTS };
    let (link, consumer) = (Links::offering(bus, Arc::new(offer)).to(0), work::open(bus, &DEFAULT_POOL).await?);
    let one = async |Delivery { message, reply, .. }| {
        let dispatch: Dispatch = codec::decode(&message.payload)?;
        let holder = Holder { executor: bus.node, ticket: message.sequence, edition: Holder::EDITION };
        let claim = Claim { pool: DEFAULT_POOL, dispatch, holder, alone: false, from: 0 };
        if let Claimed::Granted(_) = link.send(claim).await? {
            let reported = link.send(Report { run: dispatch.run, holder, offset: 0, facts: three_steps() }).await?;
            ensure!(reported == Reported::Committed, "a report was refused");
            room.add_permits(1);
        }
        bus.nats.acknowledge(reply, AckKind::Ack).await
    };
    let pulls = stream::try_unfold((), |()| async { consumer.pull(1024).await.map(|pull| Some((pull, ()))) });
    pulls.try_flatten().try_for_each_concurrent(None, one).await.context("cannot take work")
}

fn three_steps() -> Vec<Fact> {
    let (at, value) = (Timestamp::now(), || Some(Value::Inline("1000003".into())));
    let step = |occurrence| {
        let (kind, outcome) = (StepKind::Run, Ok(value()));
        let finish = Finish { kind, attempt: 1, started_at: at, outcome, busy_micros: 2, writes: Vec::new() };
        FactKind::Step(StepId { name: "add".into(), occurrence, undo: false }, StepFact::Finished(finish))
    };
    (1..=3).map(step).chain([FactKind::Ended(Ending::Completed(value()))]).map(|kind| Fact { at, kind }).collect()
}
