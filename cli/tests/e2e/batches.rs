//! One action on every run that matches a filter.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, future, stream};
use reqwest::Method;
use serde_json::{Value, json};
use stepwell_testbed::{Api, Ledger, until};

use crate::checks::side_by_side;
use crate::control::{act, id_of, start};
use crate::{dev, pluck, store_url};

const CODE: &str = include_str!("batches.ts");

/// Starts a batch and returns its path in the API.
async fn start_batch(api: &Api, spec: &Value) -> String {
    let (status, batch) = api.post_json("/v1/batches", spec.clone()).await;
    assert_eq!(status, 202, "{batch}");
    format!("/v1/batches/{}", id_of(&batch))
}

/// Waits for the batch to complete, and returns its `done` and `skipped`.
async fn completed(api: &Api, path: &str) -> Value {
    let ended = async || Some(api.get(path).await).filter(|batch| batch["status"] != "running");
    let batch = until("the batch ends", ended).await;
    assert!(batch["status"] == "completed" && batch["finishedAt"].is_string(), "{batch}");
    json!([batch["done"], batch["skipped"]])
}

async fn wait_for_progress(api: &Api, path: &str, count: usize) {
    let enough = async || (api.get(path).await["done"].as_u64() >= Some(count as u64)).then_some(());
    until(&format!("the batch has done {count} runs"), enough).await;
}

/// Previews the batch, and returns the preview's `count` and `skipped`.
async fn dry_run(api: &Api, spec: &Value) -> Value {
    let mut spec = spec.clone();
    spec["dryRun"] = json!(true);
    let (status, preview) = api.post_json("/v1/batches", spec).await;
    let reasons = preview["skippedBecause"].as_object().into_iter().flatten();
    let explained: u64 = reasons.filter_map(|(_, count)| count.as_u64()).sum();
    assert!(status == 200 && preview["complete"] == true && preview["skipped"] == explained, "{preview}");
    json!([preview["count"], preview["skipped"]])
}

/// Runs a batch to completion and returns its `done` and `skipped`. Asserts that a dry run predicted both.
pub async fn batch(api: &Api, spec: Value) -> Value {
    let predicted = dry_run(api, &spec).await;
    assert_eq!(completed(api, &start_batch(api, &spec).await).await, predicted, "{spec}");
    predicted
}

/// Waits until `count` runs match the query and returns them. Asserts that there are no more.
async fn wait_for_runs(api: &Api, query: &str, count: usize) -> Vec<Value> {
    let enough = async || Some(api.runs(query).await).filter(|runs| runs.len() >= count);
    let runs = until(&format!("{count} runs have {query}"), enough).await;
    assert_eq!(runs.len(), count, "{query}");
    runs
}

fn values(runs: &[Value], field: &str) -> HashSet<Value> {
    runs.iter().map(|run| run[field].clone()).collect()
}

async fn waiting(api: &Api, workflow: &str, count: usize) -> Vec<Value> {
    future::join_all((0..count).map(|_| api.start(workflow, json!("wait")))).await;
    wait_for_runs(api, &format!("workflow={workflow}&status=sleeping"), count).await
}

#[tokio::test]
async fn one_batch_recovers_thousands_of_runs_through_a_crash() {
    let count = if store_url().is_some() { 500 } else { 5000 };
    let (mut dev, ledger) = (dev(&[]).await, Ledger::start().await);
    dev.api.deploy(&[("batches.ts", CODE)]).await;
    let nats = dev.publisher().await;
    let publish = async |row: usize| {
        let input = json!({ "url": format!("{}/load", ledger.url), "row": row });
        nats.publish("stepwell.trigger.default.import", input.to_string().into()).await.unwrap().await.unwrap();
    };
    stream::iter(0..count).for_each_concurrent(256, publish).await;
    // The test waits for a tenth of the rows at a time, so that a stall times out but a slow machine does not.
    let tenths = (1..=10).map(|tenth| count * tenth / 10);
    for rows in tenths.clone() {
        let loaded = async || (ledger.counts().get("/load") >= Some(&rows)).then_some(());
        until(&format!("{rows} rows are loaded"), loaded).await;
    }
    let failed = wait_for_runs(&dev.api, "workflow=import&status=failed", count).await;

    dev.api.deploy(&[("batches.ts", &CODE.replace("FIXED = false", "FIXED = true"))]).await;
    let fixed = dev.api.get("/v1/workflows/import").await["version"].take();
    let query = r#"workflow = "import" AND status = "failed""#;
    let spec = json!({ "action": "reset", "query": query, "version": "published", "rate": count / 3 });
    let path = start_batch(&dev.api, &spec).await;
    wait_for_progress(&dev.api, &path, count / 5).await;
    dev.kill_nats();
    dev.process.kill();
    dev.restart().await;
    let api = &dev.api;
    let done = api.get(&path).await["done"].as_u64().unwrap() as usize;
    assert!((count / 5..count).contains(&done), "the kill came in the middle, not at {done}");

    for done in tenths {
        wait_for_progress(api, &path, done).await;
    }
    assert_eq!(completed(api, &path).await, json!([count, 0]));
    let recovered = wait_for_runs(api, "workflow=import&status=completed", count).await;
    assert!(values(&recovered, "originalRunId") == values(&failed, "id"), "each run is recovered once");
    assert_eq!(values(&recovered, "version"), HashSet::from([fixed]));

    assert_eq!(completed(api, &start_batch(api, &spec).await).await, json!([0, count]));
    assert_eq!(api.runs("workflow=import").await.len(), 2 * count);
    assert_eq!(ledger.counts()["/load"], count, "a finished step ran again");
}

#[tokio::test]
async fn batches_act_once_on_the_runs_that_they_should() {
    let dev = dev(&[]).await;
    let api = &dev.api;
    api.deploy(&[("batches.ts", CODE)]).await;
    invalid_batch_requests_are_refused(api).await;
    side_by_side!(api =>
        open_runs_are_cancelled_and_terminated,
        closed_runs_are_rerun_once,
        a_batch_keeps_its_rate_and_can_be_stopped,
        runs_that_are_dealt_with_are_skipped,
        a_run_with_an_unknown_effect_must_be_selected_explicitly,
        an_awaited_child_must_be_selected_explicitly,
    );
    the_latest_hundred_batches_are_retained(api).await;
}

async fn invalid_batch_requests_are_refused(api: &Api) {
    let refusal = async |request| {
        let (status, answer) = Api::send(request).await;
        json!([status, answer["error"]["code"]])
    };
    let filter = json!({ "status": "failed" });
    for spec in [
        json!({ "filter": filter }),
        json!({ "action": "pause", "filter": filter }),
        json!({ "action": "cancel" }),
        json!({ "action": "cancel", "filter": {}, "query": " " }),
        json!({ "action": "cancel", "filter": { "workflow": null } }),
        json!({ "action": "cancel", "filter": "status = failed" }),
        json!({ "action": "cancel", "filter": { "colour": "red" } }),
        json!({ "action": "cancel", "filter": { "status": "lost" } }),
        json!({ "action": "cancel", "filter": { "since": "yesterday" } }),
        json!({ "action": "cancel", "query": "status = failed OR status = running" }),
        json!({ "action": "cancel", "filter": filter, "query": "status = running" }),
        json!({ "action": "cancel", "filter": filter, "version": "published" }),
        json!({ "action": "cancel", "filter": filter, "reason": "x".repeat(1001) }),
        json!({ "action": "reset", "filter": filter, "version": "newest" }),
        json!({ "action": "reset", "filter": filter, "rate": 0 }),
        json!({ "action": "reset", "filter": filter, "rate": -1 }),
        json!({ "action": "reset", "filter": filter, "dry_run": true }),
        json!({ "action": "reset", "filter": filter, "dryRun": "yes" }),
    ] {
        assert_eq!(refusal(api.post("/v1/batches").json(&spec)).await, json!([400, "INVALID_REQUEST"]), "{spec}");
    }
    assert_eq!(refusal(api.post("/v1/batches").body("{")).await, json!([400, "INVALID_JSON"]));
    for id in ["none".to_owned(), api.start("echo", Value::Null).await] {
        for request in
            [api.request(Method::GET, &format!("/v1/batches/{id}")), api.post(&format!("/v1/batches/{id}/stop"))]
        {
            assert_eq!(refusal(request).await, json!([404, "BATCH_NOT_FOUND"]), "{id}");
        }
    }
    assert_eq!(api.get("/v1/batches").await["batches"], json!([]));
}

async fn open_runs_are_cancelled_and_terminated(api: &Api) {
    tokio::join!(
        open_runs_are_stopped(api, "cancel", "cancelled"),
        open_runs_are_stopped(api, "terminate", "terminated")
    );
}

async fn open_runs_are_stopped(api: &Api, action: &str, status: &str) {
    api.run(action, json!("complete")).await;
    let open = waiting(api, action, 10).await;
    let spec = json!({ "action": action, "filter": { "workflow": action }, "reason": "recalled" });
    assert_eq!(batch(api, spec.clone()).await, json!([10, 1]));
    let stopped = wait_for_runs(api, &format!("workflow={action}&status={status}"), 10).await;
    assert_eq!(values(&stopped, "id"), values(&open, "id"));
    assert!(stopped.iter().all(|run| run["error"]["message"].as_str().unwrap().contains("recalled")), "{stopped:?}");
    assert_eq!(batch(api, spec).await, json!([0, 11]));
}

async fn closed_runs_are_rerun_once(api: &Api) {
    let old = [api.run("rerun", json!("complete")).await, api.run("rerun", json!("fail")).await];
    waiting(api, "rerun", 1).await;
    // The new runs match the filter too, and a slow batch has time to see them.
    let spec = json!({ "action": "rerun", "filter": { "workflow": "rerun" }, "rate": 4 });
    let keyed = async || Api::send(api.post("/v1/batches").header("Idempotency-Key", "once").json(&spec)).await.1;
    let id = id_of(&keyed().await);
    assert_eq!(completed(api, &format!("/v1/batches/{id}")).await, json!([2, 1]));
    assert_eq!(id_of(&keyed().await), id);

    let new = wait_for_runs(api, "workflow=rerun&origin=rerun", 2).await;
    assert_eq!(values(&new, "originRef"), values(&old, "id"));
    let again = api.ended(&id_of(new.iter().find(|run| run["originRef"] == old[0]["id"]).unwrap())).await;
    assert!(again["output"].is_string() && again["output"] != old[0]["output"], "it has new keys: {again}");
    let spec = json!({ "action": "rerun", "filter": { "workflow": "rerun", "origin": "api" } });
    assert_eq!(batch(api, spec).await, json!([0, 3]));
}

async fn a_batch_keeps_its_rate_and_can_be_stopped(api: &Api) {
    waiting(api, "paced", 60).await;
    let began = Instant::now();
    let path = start_batch(api, &json!({ "action": "terminate", "filter": { "workflow": "paced" }, "rate": 8 })).await;
    let later = api.start("paced", json!("wait")).await;
    wait_for_progress(api, &path, 10).await;
    assert!(began.elapsed() >= Duration::from_secs(1), "10 runs took {:?}", began.elapsed());
    let (status, stopped) = api.post_json(&format!("{path}/stop"), json!({})).await;
    assert_eq!((status, &stopped["status"]), (200, &json!("stopped")));
    let (status, again) = api.post_json(&format!("{path}/stop"), json!({})).await;
    assert_eq!((status, &again["error"]["code"]), (409, &json!("BATCH_ENDED")));

    // This run takes as long as the batch would need for two more pages.
    api.run("nap", json!("600ms")).await;
    let done = stopped["done"].as_u64().unwrap() as usize;
    assert_eq!(api.get(&path).await, stopped);
    assert!(done < 60 && api.runs("workflow=paced&status=terminated").await.len() == done, "{stopped}");
    assert_eq!(api.get(&format!("/v1/runs/{later}")).await["finishedAt"], Value::Null);
}

async fn runs_that_are_dealt_with_are_skipped(api: &Api) {
    let failed = async |mut options: Value| {
        options["input"] = json!("fail");
        api.ended(&start(api, "skips", options).await).await
    };
    let end_of = async |id: &Value| api.ended(id.as_str().unwrap()).await;
    waiting(api, "skips", 1).await;
    api.run("skips", json!("complete")).await;
    let followed = failed(json!({ "retry": { "initialInterval": "1ms", "maximumAttempts": 2 } })).await;
    let mut due = vec![failed(json!({})).await, end_of(&followed["nextRunId"]).await];
    for action in ["reset", "rerun"] {
        due.push(end_of(&act(api, &id_of(&failed(json!({})).await), action).await["id"]).await);
    }
    let before = values(&api.runs("workflow=skips").await, "id");
    assert_eq!(dry_run(api, &json!({ "action": "rerun", "filter": { "workflow": "skips" } })).await, json!([5, 4]));
    assert_eq!(batch(api, json!({ "action": "reset", "filter": { "workflow": "skips" } })).await, json!([4, 5]));
    let mut new = api.runs("workflow=skips").await;
    new.retain(|run| !before.contains(&run["id"]));
    assert_eq!((new.len(), values(&new, "originRef")), (4, values(&due, "id")));

    failed(json!({ "workflowId": "taken" })).await;
    start(api, "skips", json!({ "input": "wait", "workflowId": "taken" })).await;
    let path =
        start_batch(api, &json!({ "action": "reset", "filter": { "workflowId": "taken", "status": "failed" } })).await;
    assert_eq!(completed(api, &path).await, json!([0, 1]));
}

async fn a_run_with_an_unknown_effect_must_be_selected_explicitly(api: &Api) {
    let ledger = Ledger::start().await;
    api.run("doubtful", json!({ "url": format!("{}/change?do=drop,200", ledger.url) })).await;
    for action in ["rerun", "reset"] {
        assert_eq!(batch(api, json!({ "action": action, "filter": { "workflow": "doubtful" } })).await, json!([0, 1]));
    }
    assert_eq!(ledger.received("/change").len(), 1);
    let reset = |resend| json!({ "action": "reset", "query": "errorCode = OUTCOME_UNKNOWN", "resend": resend });
    assert_eq!(batch(api, reset(false)).await, json!([1, 0]));
    wait_for_runs(api, "workflow=doubtful&status=failed", 2).await;
    assert_eq!(ledger.received("/change").len(), 1);
    assert_eq!(batch(api, reset(true)).await, json!([1, 1]));
    wait_for_runs(api, "workflow=doubtful&status=completed", 1).await;
    assert_eq!(ledger.received("/change").len(), 2);
}

async fn an_awaited_child_must_be_selected_explicitly(api: &Api) {
    let parent = api.run("parent", Value::Null).await;
    let spec = |filter: Value| json!({ "action": "reset", "filter": filter });
    assert_eq!(batch(api, spec(json!({ "origin": "workflow" }))).await, json!([0, 1]));
    assert_eq!(dry_run(api, &spec(json!({ "parentRunId": parent["id"] }))).await, json!([1, 0]));
    assert_eq!(batch(api, spec(json!({ "workflow": "child" }))).await, json!([1, 0]));
    wait_for_runs(api, "workflow=child&status=failed", 2).await;
}

async fn the_latest_hundred_batches_are_retained(api: &Api) {
    let listed = async || api.get("/v1/batches").await["batches"].as_array().unwrap().clone();
    let (earlier, spec) = (listed().await, json!({ "action": "cancel", "filter": { "workflow": "none" } }));
    future::join_all((0..99).map(|_| start_batch(api, &spec))).await;
    let retained = listed().await;
    assert_eq!(pluck(&retained[99..], &["id"]), json!([[earlier[0]["id"]]]));
}
