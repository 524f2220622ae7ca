//! Simulates one seed: sets up the engine, injects faults while it works, and checks the results.

use std::hash::Hasher;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, ensure};
use serde_json::json;
use stepwell_bus::Service;
use stepwell_model::{Limits, Origin, Phase};
use tokio::runtime::{Builder, RngSeed, UnhandledPanic};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::audit::AuditedRun;
use crate::callers::Scenario;
use crate::client::{self, ORGANIZATION, get, post};
use crate::connection::Connection;
use crate::plans::{self, Planner};
use crate::processes::{self, Cluster};
use crate::world::{self, Tally, elapsed, world};
use crate::{deliveries, faults, final_checks, network, operators, project, random, restore, worker};

/// How long runs have to end after the last fault. The longest plans, run one at a time, take a fraction of this.
const TIME_TO_END: Duration = Duration::from_secs(900);

#[derive(PartialEq)]
pub struct Outcome {
    pub failure: Option<String>,
    pub tally: Tally,
    fingerprint: u64,
}

pub fn run(seed: u64) -> Outcome {
    stepwell_ambient::simulate(seed, || {
        let down_for = world(|world| world.store_down_until).saturating_sub(elapsed());
        down_for + if down_for.is_zero() && !random::one_in(4) { Duration::ZERO } else { random::duration(20) }
    });
    let mut builder = Builder::new_current_thread();
    builder.enable_time().start_paused(true).rng_seed(RngSeed::from_bytes(&seed.to_le_bytes()));
    processes::follow_tasks(builder.unhandled_panic(UnhandledPanic::ShutdownRuntime));
    let runtime = builder.build().expect("a runtime can be made");
    let ended = catch_unwind(AssertUnwindSafe(|| {
        runtime.block_on(async {
            world::start();
            tokio::spawn(network::run());
            let failed = world(|world| world.failed.clone());
            failed.run_until_cancelled(tokio::spawn(simulate())).await.unwrap_or(Ok(Ok(())))?
        })
    }));
    let entered = runtime.enter();
    let (failure, mut tally, fingerprint) = world(|world| {
        world.check(ended.unwrap_or_else(|_| Err(anyhow!("a task panicked"))));
        (world.failure.take(), std::mem::take(&mut world.tally), world.network.fingerprint.finish())
    });
    tally.extend([("seed".into(), 1), ("simulated second".into(), elapsed().as_secs())]);
    drop(world::end());
    drop(entered);
    drop(runtime);
    drop(world::end());
    Outcome { failure, tally, fingerprint }
}

async fn simulate() -> Result<()> {
    let mut cluster = deploy().await?;
    let length = 1000 + random::below(12_000);
    let mut planner = Planner::new();
    let nats = Connection(world(|world| world.add_process(Service::Admin)));
    let mut callers = JoinSet::new();
    for _ in 0..=random::below(10) {
        let scenario = Scenario::new(&mut planner);
        let delay = Duration::from_millis(random::below(length));
        callers.spawn(async move {
            sleep(delay).await;
            scenario.run(nats).await;
        });
    }
    deliveries::send_items(&mut callers, nats, length);
    tokio::spawn(worker::run());
    operators::spawn(&mut callers, length);
    let injection = faults::inject_for(&cluster, Duration::from_millis(length));
    if random::one_in(6) {
        let back_up = async {
            sleep(Duration::from_millis(random::below(length))).await;
            restore::back_up()
        };
        let (backup, ()) = tokio::join!(back_up, injection);
        // After NATS has lost its data, the journal would not show which of its commits a backup contains.
        if !world(|world| world.audit.has_lost_data) {
            cluster = restore::restore(&cluster, backup?).await?;
            faults::inject_for(&cluster, random::duration(6000)).await;
        }
    } else {
        injection.await;
    }
    tracing::info!("the storm is over");
    let Ok(ended) = timeout(TIME_TO_END, drain(callers)).await else {
        let open = world(|world| {
            Vec::from_iter(world.audit.open().map(|audited| (audited.run.id, audited.run.phase.clone())))
        });
        return Err(anyhow!("the engine has not come to rest; open are {open:?}"));
    };
    ended?;
    world(|world| {
        let audit = &world.audit;
        final_checks::check_guarantees(audit)?;
        final_checks::check_unknown_effects(audit, &world.ledger)?;
        audit.runs.iter().try_for_each(|(id, audited)| {
            final_checks::check_ending(audit, audited).with_context(|| format!("run {id}"))
        })
    })?;
    deliveries::check_signals().await?;
    final_checks::check_store(&*cluster.store).await
}

/// Starts the cluster and deploys the workflows, before any fault is injected.
async fn deploy() -> Result<Cluster> {
    let store = stepwell_store::open(&format!("sqlite://{}", restore::database("original"))).await?;
    let limits = Limits { queued_runs: random::pick(&[3, 1000, 1000]), ..Limits::default() };
    let cluster = Cluster { store, limits, sole: random::one_in(5) };
    world(|world| world.network.latency = Duration::from_millis(random::pick(&[0, 0, 1, 3])));
    world(|world| world.outside_fails_one_in = random::pick(&[2, 4, 8, 24]));
    cluster.start_all();
    let limit = random::pick(&[None, None, Some(1), Some(3)]);
    world(|world| world.audit.organization_limit = limit);
    for (method, path, body) in [
        ("PATCH", format!("/v1/orgs/{ORGANIZATION}"), json!({ "concurrency": limit })),
        ("PUT", "/v1/secrets/TOKEN".to_owned(), json!({ "value": "a secret" })),
        ("POST", "/v1/deployments".to_owned(), project::edition(0)),
    ] {
        let (status, answer) = client::call(method, &path, body).await;
        ensure!(status == 200, "{path} gave {answer}");
    }
    if !random::one_in(4) {
        stop_ticking().await;
    }
    // Listing runs waits for the recorder, so that not even a wipe loses the setup.
    get("/v1/runs").await;
    sleep(Duration::from_millis(100)).await;
    Ok(cluster)
}

async fn stop_ticking() {
    post("/v1/schedules/ticking/tick/pause", json!({})).await;
}

async fn drain(callers: JoinSet<()>) -> Result<()> {
    stop_ticking().await;
    callers.join_all().await;
    sleep(world(|world| world.network.quiet_from.saturating_sub(elapsed()))).await;
    if world(|world| world.audit.has_lost_data) {
        // The callers' last requests may have been lost, as the engine has reported.
        restore::resume_workflows().await;
        stop_ticking().await;
    }
    // An ingress can still hold a trigger from a stream that was wiped, and start its run at any time.
    while !wait_until_idle().await? {}
    Ok(())
}

/// Sends the `close` signal to runs that would otherwise wait forever, because their signal was lost or because they
/// were created by a reset.
async fn close_orphans() {
    let orphans = world(|world| {
        let audit = &mut world.audit;
        let is_orphan = |audited: &&AuditedRun| {
            matches!(&audited.run.phase, Phase::Waiting(wait) if wait.step == "close")
                && (audit.has_lost_data || audited.run.origin == Origin::Rerun)
        };
        let orphans = Vec::from_iter(audit.open().filter(is_orphan).map(|audited| audited.run.id));
        Vec::from_iter(orphans.into_iter().filter(|run| audit.closed_at_end.insert(*run)))
    });
    for run in orphans {
        post(&format!("/v1/runs/{run}/signals/close"), json!(format!("for {run}"))).await;
    }
}

/// Waits until the engine is idle, and checks the counter in `state`. Returns false if another run started meanwhile.
async fn wait_until_idle() -> Result<bool> {
    let is_idle = || world(|world| world.audit.open().next().is_none() && !world.broker.has_backlog());
    while !is_idle() {
        // A pause carries over to the next run of a chain, which the caller does not know about.
        if let Some(run) =
            world(|world| world.audit.open().find(|audited| audited.run.state().paused).map(|audited| audited.run.id))
        {
            post(&format!("/v1/runs/{run}/resume"), json!({})).await;
        }
        operators::resolve_held_run().await;
        close_orphans().await;
        sleep(Duration::from_millis(250)).await;
    }
    let runs = world(|world| world.audit.runs.len());
    // Signals that the last run left unread may still start another run.
    sleep(Duration::from_secs(8)).await;
    let input = json!({ "deeds": [plans::operation("total", "total", Vec::new())] });
    let (_, mut run) = post("/v1/workflows/free/runs", json!({ "input": input })).await;
    while run["finishedAt"].is_null() {
        run = get(&format!("/v1/runs/{}?wait=30s", client::id_of(&run).context("the last run is lost")?)).await.1;
    }
    // Listing runs waits for the recorder to catch up.
    get("/v1/runs?limit=1").await;
    if world(|world| world.audit.runs.len()) > runs + 1 {
        return Ok(false);
    }
    let total = &run["output"]["total"];
    let added = world(|world| final_checks::increments(&world.audit, "free"));
    ensure!(total.as_u64().unwrap_or(0) == added, "the state counts {total} of {added} increments");
    Ok(true)
}
