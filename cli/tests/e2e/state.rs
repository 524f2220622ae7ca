//! The key-value state that the runs of a workflow share.

use futures_util::future::join_all;
use serde_json::{Value, json};
use stepwell_testbed::{Api, Ledger};

use crate::checks::{dev_with, restart_from_the_store, side_by_side, text};

pub const WORKFLOWS: &str = include_str!("state.ts");

/// Makes these calls on `state` in one step, and returns their results.
pub async fn results(api: &Api, workflow: &str, calls: Value) -> Value {
    api.output(&api.start(workflow, json!({ "calls": calls })).await).await
}

#[tokio::test]
async fn concurrent_increments_are_exact_through_a_kill() {
    let (mut dev, ledger) = (dev_with(WORKFLOWS).await, Ledger::start().await);
    // The kill hits these runs while they have an uncommitted increment. It hits the other runs at any point.
    let held = json!([null, null, format!("{}/held?do=gate", ledger.url), null, null]);
    let mut ids = join_all((0..20).map(|_| dev.api.start("counter", held.clone()))).await;
    ledger.has_received("/held", 20).await;
    let free = json!([null, format!("{}/free", ledger.url), null, null, null]);
    ids.extend(join_all((0..40).map(|_| dev.api.start("counter", free.clone()))).await);
    ledger.has_received("/free", 10).await;
    dev.process.kill();
    ledger.open_gate();
    dev.restart().await;

    join_all(ids.iter().map(|id| dev.api.output(id))).await;
    assert_eq!(ledger.received("/held").len(), 40);
    assert_eq!(dev.api.run("counter", json!([])).await["output"], 300);
    restart_from_the_store(&mut dev).await;
    assert_eq!(dev.api.run("counter", json!([null])).await["output"], 301);
}

#[tokio::test]
async fn writes_commit_with_their_step_or_not_at_all() {
    let dev = dev_with(WORKFLOWS).await;
    side_by_side!(&dev.api =>
        an_attempt_sees_its_own_writes,
        an_attempt_that_fails_writes_nothing,
        another_run_sees_only_what_is_committed,
        workflows_share_no_keys,
        use_outside_a_step_throws,
        a_write_over_a_limit_fails_its_step,
    );
}

async fn an_attempt_sees_its_own_writes(api: &Api) {
    let value = json!({ "é": [1, null], "long": "x".repeat(100_000) });
    let calls =
        json!([["get", "a/é"], ["set", "a/é", value], ["get", "a/é"], ["set", "n", 5], ["increment", "n", -1.5]]);
    assert!(results(api, "store", calls).await == json!([null, null, value, null, 3.5]));
    let calls = json!([["get", "a/é"], ["delete", "a/é"], ["get", "a/é"], ["increment", "n"]]);
    assert!(results(api, "store", calls).await == json!([value, null, null, 4.5]));
    assert_eq!(results(api, "store", json!([["get", "a/é"], ["get", "n"]])).await, json!([null, 4.5]));
}

async fn an_attempt_that_fails_writes_nothing(api: &Api) {
    results(api, "store", json!([["set", "kept", 1]])).await;
    let calls = json!([["set", "lost", 1], ["delete", "kept"], ["increment", "tries"]]);
    let run = api.run("store", json!({ "calls": calls, "failures": 2, "retries": 1 })).await;
    assert_eq!(run["error"]["message"], "try 2 failed");
    let read = json!([["get", "lost"], ["get", "kept"], ["get", "tries"]]);
    assert_eq!(results(api, "store", read.clone()).await, json!([null, 1, null]));

    let run = api.run("store", json!({ "calls": calls, "failures": 2, "retries": 2 })).await;
    assert_eq!(run["output"], json!([null, null, 1]));
    assert_eq!(results(api, "store", read).await, json!([1, null, 1]));
}

async fn another_run_sees_only_what_is_committed(api: &Api) {
    let ledger = Ledger::start().await;
    let hold = async |key: &str| {
        let input = json!({ "calls": [["set", key, true], ["increment", "sum", 10]], "url": format!("{}/{key}?do=gate", ledger.url) });
        let id = api.start("store", input).await;
        ledger.has_received(&format!("/{key}"), 1).await;
        id
    };
    let (slow, doomed) = (hold("slow").await, hold("doomed").await);
    let calls = json!([["get", "slow"], ["get", "doomed"], ["increment", "sum"]]);
    assert_eq!(results(api, "store", calls.clone()).await, json!([null, null, 1]));
    api.post_json(&format!("/v1/runs/{doomed}/terminate"), json!({})).await;
    ledger.open_gate();
    assert_eq!(api.output(&slow).await, json!([null, 10]));
    assert_eq!(results(api, "store", calls).await, json!([true, null, 12]));
}

async fn workflows_share_no_keys(api: &Api) {
    results(api, "store", json!([["set", "owner", "store"]])).await;
    assert_eq!(
        results(api, "neighbour", json!([["get", "owner"], ["set", "owner", "neighbour"]])).await[0],
        Value::Null
    );
    for workflow in ["store", "neighbour"] {
        assert_eq!(results(api, workflow, json!([["get", "owner"]])).await, json!([workflow]));
    }
}

async fn use_outside_a_step_throws(api: &Api) {
    for call in [json!(["get", "a"]), json!(["set", "a", 1]), json!(["delete", "a"]), json!(["increment", "a"])] {
        let error = &api.run("outside", call.clone()).await["error"];
        assert!(error["code"] == "WORKFLOW_FAILED" && text(&error["message"]).contains("step"), "{call}: {error}");
    }
}

async fn a_write_over_a_limit_fails_its_step(api: &Api) {
    for (call, cause) in [
        (json!(["set", "k".repeat(513), 1]), "512"),
        (json!(["set", "large", "x".repeat(128 * 1024)]), "131072"),
        (json!(["increment", "word"]), "number"),
    ] {
        let run = api.run("store", json!({ "calls": [["set", "word", "text"], call] })).await;
        assert!(run["error"]["message"].as_str().is_some_and(|message| message.contains(cause)), "{cause}: {run}");
    }
    assert_eq!(results(api, "store", json!([["get", "word"]])).await, json!([null]));
}
