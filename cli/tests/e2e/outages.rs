//! NATS down, NATS's data lost, and the store down.

use serde_json::{Value, json};
use stepwell_testbed::{Api, Cluster, ClusterOptions, Ledger, until};

use crate::failover::{finishes_undisturbed, in_progress};
use crate::{BINARY, FILES, SERVICES, cluster};

#[tokio::test]
async fn an_outage_of_nats_costs_no_restart() {
    let (mut cluster, ledger) = (cluster(1, &[]).await, Ledger::start().await);
    cluster.start(&[&SERVICES[..], &["scheduler", "executor"]].concat()).await;
    let api = cluster.api();
    api.deploy(&FILES).await;
    let id = in_progress(&api, &ledger).await;

    cluster.members[0].process.kill();
    ledger.open_gate();
    // The ingress takes longer to give up than the scheduler normally waits for a silent executor.
    let (status, answer) = Api::send(api.post("/v1/workflows/echo/runs")).await;
    assert_eq!((status, &answer["error"]["code"]), (503, &json!("UNAVAILABLE")));
    assert!(ledger.received("/second").is_empty(), "a request left before the last result was committed");
    for member in &cluster.members[1..] {
        assert!(!member.is_ready().await && member.monitor.text("/healthz").await == "alive\n", "{}", member.kind);
    }

    cluster.members[0].restart();
    cluster.ready().await;
    finishes_undisturbed(&api, &ledger, &id).await;
}

#[tokio::test]
async fn when_nats_loses_its_data_the_engine_rebuilds_and_says_what_is_unknown() {
    let (mut cluster, ledger) = (cluster(1, &[]).await, Ledger::start().await);
    cluster.start(&[&SERVICES[..], &["scheduler"]].concat()).await;
    let (api, nats) = (cluster.api(), cluster.publisher("default").await);
    api.deploy(&FILES).await;
    let publish =
        async |body: &'static str| nats.publish("stepwell.trigger.default.echo", body.into()).await.ok()?.await.ok();
    let echoed = async |count| {
        until("the trigger has run", async || {
            (api.runs("workflow=echo&status=completed").await.len() == count).then_some(())
        })
        .await;
    };
    publish("1").await.unwrap();
    echoed(1).await;
    let request = |method: &str| json!({ "url": format!("{}/{method}?do=gate", ledger.url), "method": method });
    let changing = api.start("requests", json!([request("POST"), request("PUT")])).await;
    let reading = api.start("reads", json!([request("GET"), request("DELETE")])).await;
    let asleep = api.start("nap", json!("1h")).await;
    ledger.has_received("/POST", 1).await;
    ledger.has_received("/GET", 1).await;
    api.reaches(&asleep, "sleeping").await;
    api.runs("").await;

    cluster.members[0].process.kill();
    std::fs::remove_dir_all(cluster.folder.path().join("nats-data")).unwrap();
    cluster.members[0].restart();
    let look = async || Some(Api::send(api.request(reqwest::Method::GET, &format!("/v1/runs/{changing}"))).await.1);
    let failed = until("the loss is noticed", async || look().await.filter(|run| run["status"] == "failed")).await;
    assert_eq!(failed["error"]["code"], "PROGRESS_UNKNOWN");
    assert!(failed["error"]["message"].as_str().unwrap().contains("what happened between 20"), "{failed}");
    ledger.open_gate();
    let output = &api.ended(&reading).await["output"];
    assert!(output[0]["status"] == 200 && output[1].as_str().unwrap().contains("readOnly"), "{output}");
    assert_eq!(api.get(&format!("/v1/runs/{asleep}")).await["status"], "sleeping");

    // The new stream numbers its messages from 1 again, which must not be mistaken for a redelivery.
    assert_eq!(until("NATS takes triggers", async || publish("2").await).await.sequence, 1);
    echoed(2).await;
    assert_eq!(["/POST", "/PUT", "/GET", "/DELETE"].map(|path| ledger.received(path).len()), [1, 0, 2, 0]);
    assert!(cluster.run("admin", &["doctor"]).await.out.contains("FAIL  NATS lost its data"));

    for scheduler in cluster.all("scheduler") {
        cluster.members[scheduler].restart();
    }
    assert_eq!(api.run("hello", Value::Null).await["status"], "completed");
}

#[tokio::test]
async fn nats_going_back_to_an_older_copy_of_its_data_is_a_loss_too() {
    let mut cluster = cluster(1, &[]).await;
    cluster.start(&SERVICES).await;
    let (api, nats) = (cluster.api(), cluster.publisher("default").await);
    api.deploy(&FILES).await;
    let echo = async |count: usize| {
        let publish = async || nats.publish("stepwell.trigger.default.echo", "1".into()).await.ok()?.await.ok();
        let sequence = until("NATS takes the trigger", publish).await.sequence;
        let listed = async || Api::send(api.request(reqwest::Method::GET, "/v1/runs?status=completed")).await.1;
        until("it has run", async || (listed().await["runs"].as_array()?.len() == count).then_some(())).await;
        sequence
    };
    let (data, copy) = (cluster.folder.path().join("nats-data"), cluster.folder.path().join("copy"));
    cluster.members[0].process.kill();
    assert!(std::process::Command::new("cp").arg("-R").args([&data, &copy]).status().unwrap().success());
    cluster.members[0].restart();
    cluster.ready().await;
    let first = echo(1).await;

    cluster.members[0].process.kill();
    std::fs::remove_dir_all(&data).and_then(|()| std::fs::rename(&copy, &data)).unwrap();
    cluster.members[0].restart();
    let scheduler = cluster.all("scheduler")[0];
    cluster.members[scheduler].process.logged("rebuilt from the store").await;
    assert_eq!(echo(2).await, first);
}

#[tokio::test]
async fn runs_are_accepted_and_executed_while_the_store_is_down() {
    if let Err(why) = stepwell_cql_node::available() {
        return stepwell_cql_node::skip(&why);
    }
    let mut node = stepwell_cql_node::Node::start(stepwell_cql_node::Options::default()).unwrap();
    let options = ClusterOptions {
        binary: BINARY.into(),
        nats_servers: 1,
        store_url: Some(node.url("outage")),
        ..Default::default()
    };
    let mut cluster = Cluster::prepare(options).await;
    cluster.add("scheduler", &["--max-unrecorded-bytes", "500000"]);
    cluster.start(&["recorder", "executor", "ingress"]).await;
    let api = cluster.api();
    api.deploy(&FILES).await;
    let resumes = api.start("nap", json!("3s")).await;
    api.reaches(&resumes, "sleeping").await;
    api.runs("").await;

    node.kill();
    // No executor has loaded the code of this workflow yet.
    assert_eq!(api.run("hello", Value::Null).await["status"], "completed");
    let start = async || {
        Api::send(api.post("/v1/workflows/echo/runs?wait=30s").json(&json!({ "input": "x".repeat(20_000) }))).await
    };
    let mut accepted = 0;
    let refusal = loop {
        match start().await {
            (200, _) if accepted < 100 => accepted += 1,
            refusal => break refusal,
        }
    };
    assert!(
        accepted > 5
            && refusal.0 == 429
            && refusal.1["error"]["message"].as_str().unwrap().contains("maxUnrecordedBytes")
    );
    assert_eq!(Api::send(api.request(reqwest::Method::GET, "/v1/runs")).await.0, 503);
    assert_eq!(api.reaches(&resumes, "running").await["finishedAt"], Value::Null, "it needs its history");

    node.restart().unwrap();
    until("the records catch up", async || {
        (Api::send(api.request(reqwest::Method::GET, "/v1/runs")).await.0 == 200).then_some(())
    })
    .await;
    assert_eq!(api.runs("workflow=echo&status=completed").await.len(), accepted);
    assert_eq!(api.ended(&resumes).await["restarts"], 0);
    assert_eq!(start().await.0, 200);
}
