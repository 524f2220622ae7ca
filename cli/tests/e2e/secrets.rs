//! Steps can read secrets, and the values appear nowhere else.

use std::io::Read;
use std::path::Path;

use futures_util::StreamExt;
use reqwest::Method;
use serde_json::{Value, json};
use stepwell_testbed::{Api, CommandOutput, Ledger, nats_client};

use crate::checks::{dev_with, fields, refusal, restart_from_the_store, text, webhook_url, with_role};
use crate::{SERVICES, cluster};

const WORKFLOWS: &str = include_str!("secrets.ts");
/// The secret's value. Its prefix is unchanged by any escaping, and would remain if the text were truncated.
const PLANTED: &str = "PlantedQz7Kw \"a/b+c\"&=d'?";
/// The prefix of [`PLANTED`], and its base64 encoding at each of the three offsets.
const TRACES: [&str; 4] = ["PlantedQz7Kw", "UGxhbnRlZFF6N0t3", "BsYW50ZWRRejdL", "QbGFudGVkUXo3S"];

pub async fn set(api: &Api, name: &str, value: impl Into<Value>) -> (u16, Value) {
    Api::send(api.request(Method::PUT, &format!("/v1/secrets/{name}")).json(&json!({ "value": value.into() }))).await
}

/// Asserts that the bytes have no trace of the secret's value. Returns whether they contain the secret's name, which
/// shows that the search covers where the secret is stored.
#[track_caller]
fn assert_clean(location: &str, bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    assert_eq!(TRACES.iter().find(|trace| text.contains(*trace)), None, "in {location}");
    text.contains("TOKEN")
}

fn assert_all_clean(path: &Path) -> bool {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.filter(|entry| assert_all_clean(&entry.as_ref().unwrap().path())).count() > 0,
        Err(_) => assert_clean(&path.display().to_string(), &std::fs::read(path).unwrap_or_default()),
    }
}

#[tokio::test]
async fn a_planted_secret_reaches_its_step_and_nothing_else() {
    let (mut dev, ledger) = (crate::dev(&["--log", "debug"]).await, Ledger::start().await);
    dev.api.deploy(&[("secrets.ts", WORKFLOWS)]).await;
    let stored = CommandOutput::of(dev.command(), &["secrets", "set", "TOKEN", PLANTED, "--json"]).await;
    assert_eq!(
        CommandOutput::of(dev.command(), &["secrets", "--json"]).await.json(),
        json!({ "secrets": [stored.json()] })
    );
    assert_clean("the answer", stored.out.as_bytes());
    let (status, refused) = set(&dev.api, "TOKEN", json!([PLANTED])).await;
    assert!(status == 400 && !assert_clean("a refusal", refused.to_string().as_bytes()));

    let run = dev.api.run("careless", json!(ledger.url)).await;
    let id = text(&run["id"]);
    assert_eq!(ledger.received("/use")[0].header("authorization"), Some(PLANTED));
    let logs = dev.api.list(id, "logs").await;
    assert_eq!([&logs[0]["message"], &logs.last().unwrap()["message"]], ["plain ***", "caught *** 401"]);
    assert_eq!(dev.api.list(id, "egress").await[1]["url"], format!("{}/***?token=***", ledger.url));
    assert_eq!(run["error"]["message"], "***");
    for view in ["", "/steps", "/timeline", "/logs", "/egress", "/stream"] {
        assert_clean(view, dev.api.text(&format!("/v1/runs/{id}{view}")).await.as_bytes());
    }

    let (backup, mut unpacked) = (dev.folder.path().join("backup"), Vec::new());
    CommandOutput::of(dev.command(), &["backup", backup.to_str().unwrap()]).await.succeeded();
    flate2::read::GzDecoder::new(&std::fs::read(&backup).unwrap()[..]).read_to_end(&mut unpacked).unwrap();
    assert!(assert_clean("the backup", &unpacked));
    assert_clean("the log", dev.process.log().as_bytes());
    restart_from_the_store(&mut dev).await;
    assert_eq!(dev.api.run("read", json!("TOKEN")).await["output"], PLANTED.len());
    assert!(assert_all_clean(&dev.folder.path().join(".stepwell/nats/jetstream")));
    assert_all_clean(&dev.folder.path().join(".stepwell"));

    // A restored system needs the key that encrypts secrets.
    let key = std::fs::read_to_string(dev.folder.path().join(".stepwell/secrets-key")).unwrap();
    dev.process.kill();
    let mut cluster = cluster(1, &[]).await;
    cluster.run("recorder", &["restore", backup.to_str().unwrap()]).await.succeeded();
    cluster.start(&SERVICES).await;
    let api = cluster.api();
    api.post_json("/v1/workflows/read/resume", Value::Null).await;
    assert!(text(&api.run("read", json!("TOKEN")).await["error"]["message"]).contains("another STEPWELL_SECRETS_KEY"));
    let scheduler = cluster.all("scheduler")[0];
    cluster.members[scheduler].process.signal(stepwell_testbed::Signal::TERM);
    cluster.add("scheduler", &["--secrets-key", key.trim()]);
    cluster.members[scheduler].process.exit().await;
    assert_eq!(api.run("read", json!("TOKEN")).await["output"], PLANTED.len());

    let read = |path: &str| std::fs::read_to_string(cluster.folder.path().join(path)).unwrap();
    let has_key = SERVICES
        .map(|service| read(&format!("{service}/stepwell.toml")).contains(read("admin/secrets/secrets-key").trim()));
    assert_eq!(has_key, SERVICES.map(|service| matches!(service, "scheduler" | "ingress")));
}

#[tokio::test]
async fn a_secret_that_a_step_has_returned_is_masked_after_a_resume_and_a_reset() {
    let dev = dev_with(WORKFLOWS).await;
    set(&dev.api, "TOKEN", PLANTED).await;
    let first = dev.api.run("returns", Value::Null).await;
    let (_, second) = dev.api.post_json(&format!("/v1/runs/{}/reset?wait=30s", text(&first["id"])), json!({})).await;
    assert_eq!([&first["error"]["message"], &second["error"]["message"]], ["***"; 2]);
    assert_eq!(dev.api.list(text(&first["id"]), "logs").await[0]["message"], "***");
}

#[tokio::test]
async fn a_secret_that_is_not_the_organizations_fails_its_step_at_once() {
    let dev = dev_with(WORKFLOWS).await;
    for value in ["first", "the second"] {
        set(&dev.api, "TOKEN", value).await;
        assert_eq!(dev.api.run("read", json!("TOKEN")).await["output"], value.len());
    }
    assert!(text(&dev.api.run("outside", Value::Null).await["error"]["message"]).contains("only inside a step"));
    let is_missing = async |api: &Api| {
        let run = api.run("read", json!("TOKEN")).await;
        assert!(text(&run["error"]["message"]).contains("no secret named \"TOKEN\""), "{run}");
        assert_eq!(
            fields(&api.list(text(&run["id"]), "steps").await[0], &["status", "attempts"]),
            json!(["failed", 1])
        );
    };
    let other = CommandOutput::of(dev.command(), &["orgs", "create", "other", "--json"]).await.json();
    let other = Api::new(&dev.api.url, text(&other["apiKey"]));
    other.deploy(&[("secrets.ts", WORKFLOWS)]).await;
    is_missing(&other).await;

    CommandOutput::of(dev.command(), &["secrets", "delete", "TOKEN"]).await.succeeded();
    CommandOutput::of(dev.command(), &["secrets", "delete", "TOKEN"]).await.fails("no secret named");
    is_missing(&dev.api).await;
    for (name, value) in [("a%20b", "x".to_owned()), ("a", String::new()), ("a", "x".repeat(16_385))] {
        assert_eq!(refusal(&set(&dev.api, name, value).await), (400, "INVALID_REQUEST"));
    }
    assert_eq!(dev.api.get("/v1/secrets").await, json!({ "secrets": [] }));
}

#[tokio::test]
async fn a_viewer_reads_no_secret_wherever_it_has_gone_and_after_it_is_replaced() {
    let mut dev = dev_with(WORKFLOWS).await;
    let (viewer, operator) = (with_role(&dev.api, "viewer").await, with_role(&dev.api, "operator").await);
    let listener = nats_client(dev.field("natsUrl"), None).await.unwrap();
    let mut announcements = listener.subscribe("stepwell.finished.default.>").await.unwrap();
    listener.flush().await.unwrap();
    set(&dev.api, "TOKEN", PLANTED).await;
    let id = dev.api.start("spreads", Value::Null).await;
    let task = dev.api.post_json("/v1/tasks/poll?wait=30s", json!({ "queue": "q" })).await.1["tasks"][0].take();
    assert_eq!(task["input"], PLANTED);
    for (report, field) in [("heartbeat", "progress"), ("complete", "output")] {
        dev.api.post_json(&format!("/v1/tasks/{}/{report}", text(&task["id"])), json!({ field: PLANTED })).await;
    }
    let announced: Value = serde_json::from_slice(&announcements.next().await.unwrap().payload).unwrap();
    assert_eq!([&announced["workflowId"], &announced["error"]["message"]], ["for ***", "***"]);
    let child = text(&announced["id"]);
    let held = viewer.reaches(&id, "held").await;
    assert_eq!(held["memo"], json!({ "token": "***" }));
    assert_eq!(held["waitingReason"], "check *** waits for a person's approval");
    let update = async |fails| operator.post_json(&format!("/v1/runs/{id}/updates/token"), json!(fails)).await.1;
    assert_eq!([&update(false).await, &update(true).await["error"]["message"]], ["***"; 2]);
    let hook = dev.api.http.post(webhook_url(&dev.api, "repeats").await).json(PLANTED);
    assert_eq!(Api::send(hook).await.1["error"]["message"], "***");

    // The secret is replaced and deleted, so the next executor and the next ingress cannot read the old value from it.
    set(&dev.api, "TOKEN", "the next value").await;
    CommandOutput::of(dev.command(), &["secrets", "delete", "TOKEN"]).await.succeeded();
    restart_from_the_store(&mut dev).await;
    let (api, viewer) = (&dev.api, Api::new(&dev.api.url, &viewer.key));
    let approval = viewer.get("/v1/approvals").await["approvals"][0].take();
    assert_eq!(fields(&approval, &["name", "message", "data"]), json!(["check ***", "***", { "token": "***" }]));
    api.post_json(&format!("/v1/approvals/{}", text(&approval["id"])), json!({ "decision": "approved" })).await;
    assert_eq!(viewer.output(&id).await, json!({ "token": "***", "isReal": true }));
    assert_eq!(viewer.get(&format!("/v1/runs/{id}/queries/token")).await, json!({ "***": "***" }));
    for run in [&*id, child] {
        for view in ["", "/steps", "/timeline", "/logs", "/egress", "/stream"] {
            assert_clean(view, viewer.text(&format!("/v1/runs/{run}{view}")).await.as_bytes());
        }
    }
    assert_clean("the list", viewer.text("/v1/runs").await.as_bytes());
    let call = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": { "name": "get_run", "arguments": { "runId": id } } });
    let answer = viewer.post("/mcp").header("accept", "application/json, text/event-stream").json(&call).send().await;
    let answer = answer.unwrap().text().await.unwrap();
    assert!(!assert_clean("MCP", answer.as_bytes()) && answer.contains("isReal"), "{answer}");

    // A developer sees values unmasked, but logs masked. The secrets of another organization mask nothing.
    assert_eq!(api.output(&id).await["token"], PLANTED);
    assert_eq!(api.list(&id, "logs").await[0]["message"], "later ***");
    assert_eq!(api.list(child, "logs").await[0]["message"], "given ***");
    let other = Api::new(&api.url, text(&api.post_json("/v1/orgs", json!({ "name": "other" })).await.1["apiKey"]));
    other.deploy(&[("secrets.ts", WORKFLOWS)]).await;
    assert_eq!(other.run("repeats", json!(PLANTED)).await["error"]["message"], PLANTED);
}

#[tokio::test]
async fn a_secret_is_masked_from_the_moment_it_is_set() {
    let dev = dev_with(WORKFLOWS).await;
    let (api, operator) = (&dev.api, with_role(&dev.api, "operator").await);
    api.deploy(&[("sets.flow.yaml", "steps: [{ id: a, set: '${{ secrets.Z }}' }]\noutput: '${{ steps.a }}'")]).await;
    // These secrets fill more than one page, and the secret that the flow uses comes last.
    for number in 0..20 {
        set(api, &format!("LARGE_{number}"), format!("{number}{}", "x".repeat(16_000))).await;
    }
    for value in ["the first value", "the second value"] {
        set(api, "Z", value).await;
        let (_, run) = operator.post_json("/v1/workflows/sets/runs?wait=30s", json!({})).await;
        assert_eq!((&run["output"], api.output(text(&run["id"])).await), (&json!("***"), json!(value)));
    }
}
