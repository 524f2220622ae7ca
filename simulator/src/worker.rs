//! Simulates a task worker that sometimes fails, is slow or goes silent.

use serde_json::{Value, json};

use crate::client::post;
use crate::ledger::SideEffect;
use crate::random;
use crate::world::world;

pub async fn run() {
    loop {
        let (_, mut answer) = post("/v1/tasks/poll?wait=30s", json!({ "queue": "jobs", "max": 3 })).await;
        for task in answer["tasks"].as_array_mut().map(std::mem::take).unwrap_or_default() {
            tokio::spawn(carry_out(task));
        }
    }
}

async fn carry_out(task: Value) {
    let text = |field: &str| task[field].as_str().unwrap_or_default();
    let report = async |kind: &str, body| post(&format!("/v1/tasks/{}/{kind}", text("id")), body).await;
    match random::below(8) {
        0 => return drop(report("release", json!({})).await),
        1 => return drop(report("fail", json!({ "error": { "message": "not this time" } })).await),
        _ => {}
    }
    let input = &task["input"];
    if input["idempotent"] != true {
        let effect = SideEffect { job: input["job"].as_str().unwrap_or_default(), name: text("name"), key: None };
        world(|world| {
            let result = world.ledger.book(effect).map(drop);
            world.check(result);
        });
    }
    for beat in 0..random::below(3) {
        random::sleep(2500).await;
        report("heartbeat", json!({ "progress": beat })).await;
    }
    if !random::one_in(8) {
        report("complete", json!({ "output": random::below(1000) })).await;
    }
}
