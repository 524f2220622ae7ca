//! Runs that have ended expire with their data, and nothing else does.

use std::time::Duration;

use futures_util::future::join_all;
use serde_json::{Value, json};
use stepwell_model::Timestamp;
use stepwell_testbed::{Api, CommandOutput, Dev, until};

use crate::checks::{refusal, side_by_side, text};
use crate::{SERVICES, cluster, store_url};

const WORKFLOWS: &str = include_str!("retention.ts");
const PAYLOAD_SECONDS: u64 = 3;
const RUN_SECONDS: u64 = 6;

async fn dev(run_seconds: u64, payload_seconds: u64) -> Dev {
    let [runs, payloads] = [run_seconds, payload_seconds].map(|seconds| (seconds as f64 / 86_400.0).to_string());
    let dev = crate::dev(&["--run-retention-days", &runs, "--payload-retention-days", &payloads]).await;
    dev.api.deploy(&[("retention.ts", WORKFLOWS)]).await;
    dev
}

fn after(run: &Value, seconds: u64) -> Timestamp {
    text(&run["finishedAt"]).parse::<Timestamp>().unwrap() + Duration::from_secs(seconds)
}

/// Polls `path` until it returns `status`. Every response received before `due` must be 200, and every request sent
/// after `due` must get `status`.
async fn assert_expires_at(api: &Api, path: &str, status: u16, due: Timestamp) {
    let has_expired = async || {
        let (asked, (answer, _)) = (Timestamp::now(), api.read(path).await);
        // The API reports times in milliseconds, so the comparison allows for rounding.
        let right = if answer == status { Timestamp::now() >= due } else { answer == 200 && asked.0 < due.0 + 2000 };
        assert!(right, "{path} gave {answer} at {asked}, and expires at {due}");
        (answer == status).then_some(())
    };
    until(&format!("{path} gives {status}"), has_expired).await;
}

/// Waits until the store has been through every stage of deleting the run and its values.
async fn wait_until_swept(api: &Api, run: &Value) {
    let mut time = after(run, RUN_SECONDS);
    for _stage in 0..3 {
        let due = (time + Duration::from_secs(2)).0 as f64 / 1e6;
        let past = async || api.metric("stepwell_swept_timestamp_seconds").await.filter(|swept| *swept > due);
        time = Timestamp::from_millis(until("the sweep has got there", past).await * 1000.0);
    }
}

async fn deleted(api: &Api, kind: &str) -> f64 {
    api.metric(&format!("stepwell_expired_total{{kind=\"{kind}\"}}")).await.unwrap_or_default()
}

#[tokio::test]
async fn what_has_ended_expires_and_nothing_else() {
    let dev = dev(RUN_SECONDS, PAYLOAD_SECONDS).await;
    side_by_side!(&dev =>
        a_payload_expires_and_then_its_run,
        a_shared_value_outlives_its_first_run,
        a_dead_letter_expires,
    );
}

async fn a_payload_expires_and_then_its_run(dev: &Dev) {
    let api = &dev.api;
    let once = json!({ "input": "private-words", "workflowId": "once", "reusePolicy": "reject_duplicate" });
    let run = api.ended(&api.start_with("brief", once.clone()).await).await;
    let path = format!("/v1/runs/{}", text(&run["id"]));
    assert_expires_at(api, &format!("{path}/payload"), 410, after(&run, PAYLOAD_SECONDS)).await;

    let (rerun, reset, query) = (format!("{path}/rerun"), format!("{path}/reset"), format!("{path}/queries/any"));
    let batch = json!({ "action": "rerun", "filter": { "workflowId": "once" }, "dryRun": true });
    let (rerun, reset, query, again, batch) = tokio::join!(
        api.post_json(&rerun, json!({})),
        api.post_json(&reset, json!({})),
        api.read(&query),
        api.post_json("/v1/workflows/brief/runs", once.clone()),
        api.post_json("/v1/batches", batch),
    );
    assert_eq!([&rerun, &reset, &query].map(refusal), [(410, "PAYLOAD_EXPIRED"); 3]);
    assert_eq!(refusal(&again), (409, "WORKFLOW_ID_REUSED"));
    assert!(batch.1.to_string().contains("its payload has expired"), "{batch:?}");

    assert_expires_at(api, &path, 404, after(&run, RUN_SECONDS)).await;
    assert_eq!(api.runs("workflowId=once").await, [] as [Value; 0]);
    assert_eq!(api.read("/v1/workflow-ids/once").await.0, 404);
    api.start_with("brief", once).await;
}

async fn a_shared_value_outlives_its_first_run(dev: &Dev) {
    let (api, body) = (&dev.api, json!("x".repeat(100_000)));
    let ids = api.emit("shared", body.clone()).await["runIds"].take();
    let (first, patient) = (api.ended(text(&ids[0])).await, text(&ids[1]));
    assert_eq!(first["workflow"], "brief");
    wait_until_swept(api, &first).await;
    assert_eq!(api.read(&format!("/v1/runs/{}", text(&ids[0]))).await.0, 404);
    assert!(api.get(&format!("/v1/runs/{patient}/payload")).await == body);
    api.signal(patient, "go", json!(1)).await;
    assert_eq!(api.output(patient).await, 100_000);
}

async fn a_dead_letter_expires(dev: &Dev) {
    dev.publisher().await.publish("stepwell.trigger.default.echo", "{oops".into()).await.unwrap().await.unwrap();
    for count in [1, 0] {
        let listed = async || dev.api.get("/v1/dead-letters").await["deadLetters"].as_array().unwrap().len();
        until("it is listed, and then no longer", async || (listed().await == count).then_some(())).await;
    }
}

#[tokio::test]
async fn an_open_run_inherits_from_an_expired_one_even_after_a_restore() {
    let mut dev = dev(RUN_SECONDS, PAYLOAD_SECONDS).await;
    let old = dev.api.start("mended", Value::Null).await;
    dev.api.waits_in(&old, "go").await;
    let inherited_output = text(&dev.api.list(&old, "steps").await[0]["output"])[..36].to_owned();
    assert_eq!(dev.api.post_json("/v1/workflows/mended/pause", json!({})).await.0, 200);
    let new_run = dev.api.post_json(&format!("/v1/runs/{old}/reset"), json!({})).await.1["id"].take();
    wait_until_swept(&dev.api, &dev.api.ended(&old).await).await;
    assert_eq!(dev.api.read(&format!("/v1/runs/{old}")).await.0, 404);

    let file = dev.folder.path().join("backup");
    CommandOutput::of(dev.command(), &["backup", file.to_str().unwrap()]).await.succeeded();
    dev.process.kill();
    let mut cluster = cluster(1, &[]).await;
    cluster.run("recorder", &["restore", file.to_str().unwrap()]).await.succeeded();
    cluster.start(&SERVICES).await;
    let api = cluster.api();
    assert_eq!(api.post_json("/v1/workflows/mended/resume", json!({})).await.0, 200);
    api.signal(text(&new_run), "go", json!(1)).await;
    assert_eq!(api.output(text(&new_run)).await, inherited_output);
}

#[tokio::test]
async fn the_code_of_an_unused_version_is_deleted_and_can_be_deployed_again() {
    let dev = dev(1, 1).await;
    dev.api.deploy(&[("retention.ts", &WORKFLOWS.replace("input.length", "0"))]).await;
    until("its code is deleted", async || (deleted(&dev.api, "chunk").await > 0.0).then_some(())).await;
    dev.api.deploy(&[("retention.ts", WORKFLOWS)]).await;
    let (_, run) = dev.api.post_json("/v1/workflows/brief/runs?wait=30s", json!({ "input": "four" })).await;
    assert_eq!(run["output"], 4);
}

#[tokio::test]
async fn under_steady_load_the_store_levels_off() {
    // A CQL node frees its files only when it compacts them.
    if store_url().is_some() {
        return;
    }
    let dev = dev(1, 1).await;
    let bytes = || dev.folder.path().join(".stepwell/records.sqlite").metadata().unwrap().len();
    let mut ticks = tokio::time::interval(Duration::from_millis(100));
    ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    let mut load = async || {
        for _ in 0..110 {
            ticks.tick().await;
            let start = |size| dev.api.start("brief", json!("x".repeat(size)));
            join_all([400_000, 30_000, 30_000, 100, 100].map(start)).await;
        }
        bytes()
    };
    let (first, second) = (load().await, load().await);
    // Each of the two loads writes 50 MB.
    assert!(first > 10_000_000 && second < first + 20_000_000, "it grew from {first} to {second} bytes");
    assert!(deleted(&dev.api, "run").await > 500.0 && deleted(&dev.api, "chunk").await > 100.0);
}
