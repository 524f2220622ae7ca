//! `backup` and `restore`.

use serde_json::{Value, json};
use stepwell_testbed::{Api, CommandOutput, Ledger};

use crate::checks::{dev_with, text};
use crate::{SERVICES, cluster, state};

#[tokio::test]
async fn a_backup_restored_into_an_empty_system_gives_the_same_runs() {
    let (mut dev, ledger) = (dev_with(state::WORKFLOWS).await, Ledger::start().await);
    let keyed = async |api: &Api| {
        Api::send(api.post("/v1/workflows/hello/runs?wait=30s").header("Idempotency-Key", "k")).await.1
    };
    let first = keyed(&dev.api).await;
    let closed = [
        first.clone(),
        dev.api.run("echo", json!("x".repeat(700_000))).await,
        dev.api.run("flaky", json!({ "retries": 0 })).await,
    ];
    let cut_off =
        dev.api.start("requests", json!([{ "url": format!("{}/a?do=hang", ledger.url), "method": "POST" }])).await;
    ledger.has_received("/a", 1).await;
    dev.publisher().await.publish("stepwell.trigger.default.echo", "{oops".into()).await.unwrap().await.unwrap();
    state::results(&dev.api, "store", json!([["set", "name", "Ada"], ["increment", "count", 2]])).await;
    let code = "const { decision } = await step.approval('release');
        return [decision, await step.waitForSignal('note'), await step.waitForSignal('note', { timeout: 1 })]";
    let held = dev.api.start_with("evaluate", json!({ "input": code, "workflowId": "held" })).await;
    let note =
        async |api: &Api| api.post_json_with_key("/v1/workflow-ids/held/signals/note", "k", json!("unread")).await.0;
    assert_eq!(note(&dev.api).await, 202);
    dev.api.reaches(&held, "held").await;
    let asleep = dev.api.start("large", json!({ "bytes": 100_000, "sleep": "8s" })).await;
    dev.api.reaches(&asleep, "sleeping").await;

    let file = dev.folder.path().join("backup");
    let file = file.to_str().unwrap();
    assert_eq!(CommandOutput::of(dev.command(), &["backup", file, "--json"]).await.json(), json!({ "runs": 7 }));
    let everything = async |api: &Api| {
        let mut answers = vec![api.get("/v1/dead-letters").await, api.get("/v1/approvals").await];
        for id in closed.iter().map(|run| run["id"].as_str().unwrap()) {
            for view in ["", "/steps", "/timeline", "/logs", "/payload"] {
                answers.push(api.get(&format!("/v1/runs/{id}{view}")).await);
            }
        }
        answers.extend(api.runs("").await.into_iter().map(|run| run["id"].clone()));
        answers
    };
    let before = everything(&dev.api).await;
    assert_eq!(before[0]["deadLetters"][0]["body"], "{oops");
    dev.process.kill();

    let mut cluster = cluster(1, &[]).await;
    let whole = std::fs::read(file).unwrap();
    for (bytes, cause) in [(&whole[..whole.len() - 4], "damaged or cut short"), (b"text", "not a backup")] {
        std::fs::write(cluster.folder.path().join("bad"), bytes).unwrap();
        cluster.run("recorder", &["restore", "bad"]).await.fails(cause);
    }
    cluster.run("recorder", &["restore", file]).await.succeeded();
    cluster.run("recorder", &["restore", file]).await.fails("the store is in use");
    cluster.start(&SERVICES).await;

    // The API key of the original system works too, once it is confirmed.
    assert_eq!(cluster.api().post_json("/v1/restored-credentials/confirm", json!({ "all": true })).await.0, 200);
    let api = Api::new(&cluster.api().url, &dev.api.key);
    assert!(everything(&api).await == before);
    assert_eq!(keyed(&api).await["id"], first["id"]);
    assert_eq!(note(&api).await, 202);
    let fresh = api.start("hello", Value::Null).await;
    assert_eq!(api.reaches(&asleep, "running").await["waitingFor"], "paused");
    assert_eq!(api.runs("workflow=hello").await[0]["waitingFor"], "paused");

    let resume = ["workflows", "resume", "--all", "--url", &api.url, "--api-key", &cluster.api().key];
    CommandOutput::of(cluster.command(), &resume).await.prints("live");
    assert_eq!(api.ended(&asleep).await["output"].as_str().unwrap().len(), 99_998);
    assert_eq!(api.ended(&fresh).await["status"], "completed");
    assert_eq!(api.output(&cut_off).await, json!(["unknown"]));
    assert_eq!(ledger.received("/a").len(), 1);

    let approval = format!("/v1/approvals/{}", text(&before[1]["approvals"][0]["id"]));
    assert_eq!(api.post_json(&approval, json!({ "decision": "approved" })).await.0, 200);
    assert_eq!(api.output(&held).await, json!(["approved", "unread", null]));
    assert_eq!(
        state::results(&api, "store", json!([["get", "name"], ["increment", "count"]])).await,
        json!(["Ada", 3])
    );
}
