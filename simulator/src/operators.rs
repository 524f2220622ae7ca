//! Simulates what operators do about runs that have gone wrong: resets, reruns, batches and releases.

use std::time::Duration;

use serde_json::{Value, json};
use stepwell_model::{Origin, RunId, Status};
use tokio::task::JoinSet;

use crate::audit::{AuditedRun, Guarantee};
use crate::client::{get, id_of, post};
use crate::random;
use crate::world::world;

const ACTIONS: [&str; 9] = ["reset", "reset", "reset", "resend", "from a step", "output", "rerun", "batch", "release"];

/// Spawns the operators. Two operators may act on the same run at the same moment.
pub fn spawn(callers: &mut JoinSet<()>, within_millis: u64) {
    let actions = Vec::from_iter(ACTIONS.into_iter().filter(|_| random::one_in(2)).chain(["reset"]));
    for _ in 0..random::pick(&[0, 1, 2, 4]) {
        let actions = actions.clone();
        callers.spawn(async move {
            tokio::time::sleep(Duration::from_millis(random::below(2 * within_millis))).await;
            for _ in 0..=random::below(4) {
                perform(random::pick(&actions)).await;
                random::sleep(4000).await;
            }
        });
    }
}

/// Chooses a run, usually a run that has failed, and returns its id and job. It can be any kind of run, including a
/// child, an earlier attempt or a reset.
fn choose_run(is_eligible: impl Fn(&AuditedRun) -> bool) -> Option<(RunId, String)> {
    world(|world| {
        let mut candidates =
            Vec::from_iter(world.audit.runs.values().filter(|audited| audited.is_planned() && is_eligible(audited)));
        if !random::one_in(4) && candidates.iter().any(|audited| audited.run.error().is_some()) {
            candidates.retain(|audited| audited.run.error().is_some());
        }
        if candidates.is_empty() {
            return None;
        }
        let audited = random::pick(&candidates);
        Some((audited.run.id, audited.job()))
    })
}

async fn perform(action: &str) {
    // A rerun of any other run would start part of a job again, which the ledger could not tell from a duplicate.
    let can_be_rerun =
        |audited: &AuditedRun| audited.run.parameters().parent.is_none() && audited.input["emitted"].is_null();
    let Some((run, job)) = choose_run(|audited| action != "rerun" || can_be_rerun(audited)) else { return };
    let mut body = json!({ "version": random::pick(&["same", "published"]) });
    match action {
        "batch" => return start_batch().await,
        "release" => return release_all().await,
        "resend" => body["resend"] = true.into(),
        "from a step" | "output" => {
            let steps = get(&format!("/v1/runs/{run}/steps?outputs=false")).await.1["steps"].take();
            let mut steps: Vec<Value> = serde_json::from_value(steps).unwrap_or_default();
            let was_booked = |step: &Value| step["effect"] == "unknown" && step["kind"] == "run";
            steps.retain(|step| step["kind"] != "undo" && (action != "output" || was_booked(step)));
            if steps.is_empty() {
                return;
            }
            let step = random::pick(&steps);
            body["step"] = step["name"].clone();
            body["occurrence"] = step["occurrence"].clone();
            match action {
                "output" => body["output"] = random::below(1_000_000_000).into(),
                _ => body["resend"] = random::one_in(3).into(),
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
            world.audit.add_guarantee(Guarantee::Run(id));
        }
        None => world.count(format!("operator refused: {}", answer["error"]["code"].as_str().unwrap_or_default())),
    });
}

async fn start_batch() {
    let (action, filter) = random::pick(&[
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

/// Releases or terminates one run that needs an operator, if there is such a run. It is called after the faults end.
pub async fn resolve_held_run() {
    let waiting = world(|world| {
        let held =
            world.audit.open().find(|audited| audited.run.status() == Status::Held && audited.run.waits_for_release());
        held.map(|audited| audited.run.id)
    });
    if let Some(run) = waiting {
        post(&format!("/v1/runs/{run}/{}", random::pick(&["release", "release", "terminate"])), json!({})).await;
    }
}
