//! One seed: set the engine up, let a storm pass while it works, and judge it.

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

use crate::books::Book;
use crate::callers::Errand;
use crate::client::{self, ORGANIZATION, get, post};
use crate::connection::Connection;
use crate::parties::{self, Deployment};
use crate::plans::{self, Planner};
use crate::world::{self, Tally, elapsed, world};
use crate::{deliveries, dice, faults, network, operators, project, restore, verdict, worker};

/// After the last fault. The longest plans, one at a time, take a fraction of it.
const TIME_TO_END: Duration = Duration::from_secs(900);

#[derive(PartialEq)]
pub struct Outcome {
    pub fault: Option<String>,
    pub tally: Tally,
    fingerprint: u64,
}

pub fn run(seed: u64) -> Outcome {
    stepwell_ambient::simulate(seed, || {
        let down_for = world(|world| world.store_down_until).saturating_sub(elapsed());
        down_for + if down_for.is_zero() && !dice::one_in(4) { Duration::ZERO } else { dice::time(20) }
    });
    let mut builder = Builder::new_current_thread();
    builder.enable_time().start_paused(true).rng_seed(RngSeed::from_bytes(&seed.to_le_bytes()));
    parties::follow_tasks(builder.unhandled_panic(UnhandledPanic::ShutdownRuntime));
    let runtime = builder.build().expect("a runtime can be made");
    let ended = catch_unwind(AssertUnwindSafe(|| {
        runtime.block_on(async {
            world::begin();
            tokio::spawn(network::run());
            let failed = world(|world| world.failed.clone());
            failed.run_until_cancelled(tokio::spawn(simulate())).await.unwrap_or(Ok(Ok(())))?
        })
    }));
    let entered = runtime.enter();
    let (fault, mut tally, fingerprint) = world(|world| {
        world.judge(ended.unwrap_or_else(|_| Err(anyhow!("a task panicked"))));
        (world.fault.take(), std::mem::take(&mut world.tally), world.network.fingerprint.finish())
    });
    tally.extend([("seed".into(), 1), ("simulated second".into(), elapsed().as_secs())]);
    drop(world::end());
    drop(entered);
    drop(runtime);
    drop(world::end());
    Outcome { fault, tally, fingerprint }
}

async fn simulate() -> Result<()> {
    let mut deployment = deploy().await?;
    let (length, mut planner) = (1000 + dice::below(12_000), Planner::new());
    let nats = Connection(world(|world| world.add_party(Service::Admin)));
    let mut callers = JoinSet::new();
    for _ in 0..=dice::below(10) {
        let (errand, delay) = (Errand::new(&mut planner), Duration::from_millis(dice::below(length)));
        callers.spawn(async move {
            sleep(delay).await;
            errand.run(nats).await;
        });
    }
    deliveries::send_items(&mut callers, nats, length);
    tokio::spawn(worker::run());
    operators::begin(&mut callers, length);
    let storm = faults::storm(&deployment, Duration::from_millis(length));
    if dice::one_in(6) {
        let back_up = async {
            sleep(Duration::from_millis(dice::below(length))).await;
            restore::back_up()
        };
        let (backup, ()) = tokio::join!(back_up, storm);
        // After a loss of NATS's data the journal would not say which of its commits a backup has.
        if !world(|world| world.books.has_lost_data) {
            deployment = restore::restore(&deployment, backup?).await?;
            faults::storm(&deployment, dice::time(6000)).await;
        }
    } else {
        storm.await;
    }
    tracing::info!("the storm is over");
    let Ok(ended) = timeout(TIME_TO_END, wind_up(callers)).await else {
        let open = world(|world| Vec::from_iter(world.books.open().map(|book| (book.run.id, book.run.phase.clone()))));
        return Err(anyhow!("the engine has not come to rest; open are {open:?}"));
    };
    ended?;
    world(|world| {
        let books = &world.books;
        verdict::promises(books)?;
        verdict::doubts_are_shown(books, &world.ledger)?;
        books.runs.iter().try_for_each(|(id, book)| verdict::ending(books, book).with_context(|| format!("run {id}")))
    })?;
    deliveries::judge().await?;
    verdict::records(&*deployment.store).await
}

/// Before any fault.
async fn deploy() -> Result<Deployment> {
    let store = stepwell_store::open(&format!("sqlite://{}", restore::database("original"))).await?;
    let limits = Limits { queued_runs: dice::pick(&[3, 1000, 1000]), ..Limits::default() };
    let deployment = Deployment { store, limits, sole: dice::one_in(5) };
    world(|world| world.network.latency = Duration::from_millis(dice::pick(&[0, 0, 1, 3])));
    world(|world| world.outside_fails_one_in = dice::pick(&[2, 4, 8, 24]));
    deployment.start_all();
    let limit = dice::pick(&[None, None, Some(1), Some(3)]);
    world(|world| world.books.organization_limit = limit);
    for (method, path, body) in [
        ("PATCH", format!("/v1/orgs/{ORGANIZATION}"), json!({ "concurrency": limit })),
        ("PUT", "/v1/secrets/TOKEN".to_owned(), json!({ "value": "a secret" })),
        ("POST", "/v1/deployments".to_owned(), project::edition(0)),
    ] {
        let (status, answer) = client::call(method, &path, body).await;
        ensure!(status == 200, "{path} gave {answer}");
    }
    if !dice::one_in(4) {
        stop_ticking().await;
    }
    // So that not even a wipe loses this.
    get("/v1/runs").await;
    sleep(Duration::from_millis(100)).await;
    Ok(deployment)
}

async fn stop_ticking() {
    post("/v1/schedules/ticking/tick/pause", json!({})).await;
}

async fn wind_up(callers: JoinSet<()>) -> Result<()> {
    stop_ticking().await;
    callers.join_all().await;
    sleep(world(|world| world.network.quiet_from.saturating_sub(elapsed()))).await;
    if world(|world| world.books.has_lost_data) {
        // Whatever callers did last may be lost, as they have been told.
        restore::resume_workflows().await;
        stop_ticking().await;
    }
    // An ingress can still have a trigger of a stream that was wiped, and start its run at any time.
    while !come_to_rest().await? {}
    Ok(())
}

/// A run that waits to be closed by hand has nobody left to do so if its signal was lost, or if it is a reset.
async fn close_orphans() {
    let orphans = world(|world| {
        let books = &mut world.books;
        let is_orphan = |book: &&Book| {
            matches!(&book.run.phase, Phase::Waiting(wait) if wait.step == "close")
                && (books.has_lost_data || book.run.origin == Origin::Rerun)
        };
        let orphans = Vec::from_iter(books.open().filter(is_orphan).map(|book| book.run.id));
        Vec::from_iter(orphans.into_iter().filter(|run| books.closed_at_last.insert(*run)))
    });
    for run in orphans {
        post(&format!("/v1/runs/{run}/signals/close"), json!(format!("for {run}"))).await;
    }
}

/// Gives whether the engine is still at rest after a last look at its `state` and its records.
async fn come_to_rest() -> Result<bool> {
    let is_at_rest = || world(|world| world.books.open().next().is_none() && !world.broker.has_backlog());
    while !is_at_rest() {
        // A pause goes on to a chain's next run, which its caller does not know of.
        if let Some(run) = world(|world| world.books.open().find(|book| book.run.ties().paused).map(|book| book.run.id))
        {
            post(&format!("/v1/runs/{run}/resume"), json!({})).await;
        }
        operators::attend().await;
        close_orphans().await;
        sleep(Duration::from_millis(250)).await;
    }
    let runs = world(|world| world.books.runs.len());
    // Signals that the last run left unread may yet begin another.
    sleep(Duration::from_secs(8)).await;
    let input = json!({ "deeds": [plans::deed("total", "total", Vec::new())] });
    let (_, mut run) = post("/v1/workflows/free/runs", json!({ "input": input })).await;
    while run["finishedAt"].is_null() {
        run = get(&format!("/v1/runs/{}?wait=30s", client::id_of(&run).context("the last run is lost")?)).await.1;
    }
    // A list waits for the recorder.
    get("/v1/runs?limit=1").await;
    if world(|world| world.books.runs.len()) > runs + 1 {
        return Ok(false);
    }
    let (total, added) = (&run["output"]["total"], world(|world| verdict::increments(&world.books, "free")));
    ensure!(total.as_u64().unwrap_or(0) == added, "the state counts {total} of {added} increments");
    Ok(true)
}
