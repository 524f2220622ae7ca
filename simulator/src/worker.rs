//! A worker for tasks, which now and then fails, dawdles or goes silent.

use serde_json::{Value, json};

use crate::client::post;
use crate::dice;
use crate::ledger::Change;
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
    match dice::below(8) {
        0 => return drop(report("release", json!({})).await),
        1 => return drop(report("fail", json!({ "error": { "message": "not this time" } })).await),
        _ => {}
    }
    let input = &task["input"];
    if input["idempotent"] != true {
        let change = Change { job: input["job"].as_str().unwrap_or_default(), name: text("name"), key: None };
        world(|world| {
            let verdict = world.ledger.book(change).map(drop);
            world.judge(verdict);
        });
    }
    for beat in 0..dice::below(3) {
        dice::pause(2500).await;
        report("heartbeat", json!({ "progress": beat })).await;
    }
    if !dice::one_in(8) {
        report("complete", json!({ "output": dice::below(1000) })).await;
    }
}
