//! What operators do about runs that have gone wrong: resets, re-runs, batches and releases.

use std::time::Duration;

use serde_json::{Value, json};
use stepwell_model::{Origin, RunId, Status};
use tokio::task::JoinSet;

use crate::books::{Book, Promise};
use crate::client::{get, id_of, post};
use crate::dice;
use crate::world::world;

const ACTIONS: [&str; 9] = ["reset", "reset", "reset", "resend", "from a step", "output", "rerun", "batch", "release"];

/// Two of them may act on one run at the same moment.
pub fn begin(callers: &mut JoinSet<()>, within_millis: u64) {
    let actions = Vec::from_iter(ACTIONS.into_iter().filter(|_| dice::one_in(2)).chain(["reset"]));
    for _ in 0..dice::pick(&[0, 1, 2, 4]) {
        let actions = actions.clone();
        callers.spawn(async move {
            tokio::time::sleep(Duration::from_millis(dice::below(2 * within_millis))).await;
            for _ in 0..=dice::below(4) {
                act(dice::pick(&actions)).await;
                dice::pause(4000).await;
            }
        });
    }
}

/// Mostly one that has not worked, and any kind of run: a child, an earlier attempt, or a reset.
fn choose_run(is_wanted: impl Fn(&Book) -> bool) -> Option<(RunId, String)> {
    world(|world| {
        let mut books = Vec::from_iter(world.books.runs.values().filter(|book| book.is_planned() && is_wanted(book)));
        if !dice::one_in(4) && books.iter().any(|book| book.run.error().is_some()) {
            books.retain(|book| book.run.error().is_some());
        }
        (!books.is_empty()).then(|| dice::pick(&books)).map(|book| (book.run.id, book.job()))
    })
}

async fn act(action: &str) {
    // A re-run of any other run would begin a part of a job again, and the ledger could not tell that from a repeat.
    let can_be_rerun = |book: &Book| book.run.terms().parent.is_none() && book.input["emitted"].is_null();
    let Some((run, job)) = choose_run(|book| action != "rerun" || can_be_rerun(book)) else { return };
    let mut body = json!({ "version": dice::pick(&["same", "published"]) });
    match action {
        "batch" => return start_batch().await,
        "release" => return release_all().await,
        "resend" => body["resend"] = true.into(),
        "from a step" | "output" => {
            let steps = get(&format!("/v1/runs/{run}/steps?outputs=false")).await.1["steps"].take();
            let mut steps: Vec<Value> = serde_json::from_value(steps).unwrap_or_default();
            let was_booked = |step: &Value| step["effect"] == "unknown" && step["kind"] == "run";
            steps.retain(|step| step["kind"] != "undo" && (action != "output" || was_booked(step)));
            let Some(step) = (!steps.is_empty()).then(|| dice::pick(&steps)) else { return };
            (body["step"], body["occurrence"]) = (step["name"].clone(), step["occurrence"].clone());
            match action {
                "output" => body["output"] = dice::below(1_000_000_000).into(),
                _ => body["resend"] = dice::one_in(3).into(),
            }
        }
        _ => {}
    }
    if body["resend"] == true {
        world(|world| world.ledger.permit_repeat(&job));
    }
    let route = if action == "rerun" { "rerun" } else { "reset" };
    let (_, answer) = post(&format!("/v1/runs/{run}/{route}"), body).await;
    world(|world| match id_of(&answer) {
        Some(id) => {
            world.count(format!("operator: {action}"));
            world.books.promise(Promise::Run(id));
        }
        None => world.count(format!("operator refused: {}", answer["error"]["code"].as_str().unwrap_or_default())),
    });
}

async fn start_batch() {
    let (action, filter) = dice::pick(&[
        ("reset", json!({ "state": "failed" })),
        ("reset", json!({ "unknownEffects": true })),
        ("reset", json!({ "workflow": "free" })),
        ("rerun", json!({ "state": "failed", "origin": Origin::Api })),
    ]);
    post("/v1/batches", json!({ "action": action, "filter": filter })).await;
    world(|world| world.count(format!("operator: batch {action}")));
}

async fn release_all() {
    post("/v1/batches", json!({ "action": "release", "filter": { "needsRelease": true } })).await;
}

/// Once the faults are over: deals with one run that only a person can move, if there is one.
pub async fn attend() {
    let waiting = world(|world| {
        let held = world.books.open().find(|book| book.run.status() == Status::Held && book.run.waits_for_release());
        held.map(|book| book.run.id)
    });
    if let Some(run) = waiting {
        post(&format!("/v1/runs/{run}/{}", dice::pick(&["release", "release", "terminate"])), json!({})).await;
    }
}
