//! Several instances of each service, on a NATS cluster.

use serde_json::{Value, json};
use stepwell_testbed::{Api, Ledger, Signal, until};

use crate::{FILES, SERVICES, cluster};

/// Starts a run that makes two POSTs. Returns its id once it has sent the first POST and is waiting for the response.
pub async fn in_progress(api: &Api, ledger: &Ledger) -> String {
    let post = |path: &str| json!({ "url": format!("{}/{path}", ledger.url), "method": "POST" });
    let id = api.start("requests", json!([post("first?do=gate"), post("second")])).await;
    ledger.has_received("/first", 1).await;
    id
}

pub async fn finishes_undisturbed(api: &Api, ledger: &Ledger, id: &str) {
    ledger.open_gate();
    let run = api.ended(id).await;
    assert_eq!((&run["status"], &run["restarts"]), (&json!("completed"), &json!(0)));
    assert_eq!((ledger.received("/first").len(), ledger.received("/second").len()), (1, 1));
}

#[tokio::test]
async fn a_standby_takes_over_from_a_killed_frozen_or_stopped_leader() {
    let (mut cluster, ledger) = (cluster(1, &[]).await, Ledger::start().await);
    cluster.start(&[&SERVICES[..], &["scheduler"]].concat()).await;
    let api = cluster.api();
    api.deploy(&FILES).await;
    let (running, sleeping) = (in_progress(&api, &ledger).await, api.start("nap", json!("6s")).await);
    for signal in [Signal::KILL, Signal::STOP, Signal::TERM] {
        let old = cluster.leader(0).await;
        cluster.members[old].process.signal(signal);
        let started = Api::send(api.post("/v1/workflows/echo/runs?wait=30s").json(&json!({ "input": 1 }))).await;
        assert_eq!((started.0, &started.1["output"]), (200, &json!(1)), "{signal:?}");
        if signal == Signal::STOP {
            cluster.members[old].process.signal(Signal::CONT);
            cluster.members[old].process.logged("another scheduler has written to the journal").await;
        } else {
            assert_eq!(cluster.members[old].process.exit().await.success(), signal == Signal::TERM);
            cluster.members[old].restart();
        }
        cluster.ready().await;
        assert_ne!(cluster.leader(0).await, old, "{signal:?}");
    }
    finishes_undisturbed(&api, &ledger, &running).await;
    assert_eq!(api.ended(&sleeping).await["status"], "completed");
    assert_eq!(api.runs("workflow=echo").await.len(), 3, "the frozen leader started none");
}

#[tokio::test]
async fn runs_continue_when_a_nats_server_or_a_recorder_dies() {
    let (mut cluster, ledger) = (cluster(3, &[]).await, Ledger::start().await);
    cluster.start(&[&SERVICES[..], &["recorder", "ingress"]].concat()).await;
    let [one, other] = <[Api; 2]>::try_from(cluster.apis("default")).ok().unwrap();
    one.deploy(&FILES).await;
    cluster.run("admin", &["doctor"]).await.prints("stream JOURNAL_0 has 3 of 3 replicas");
    let running = in_progress(&one, &ledger).await;

    for doomed in [cluster.stream_leader("JOURNAL_0").await, cluster.active_recorder().await] {
        cluster.members[doomed].process.kill();
    }
    finishes_undisturbed(&other, &ledger, &running).await;
    let nats = cluster.publisher("default").await;
    let large = json!("x".repeat(100_000));
    let publish = async || {
        let message =
            async_nats::jetstream::message::PublishMessage::build().payload(large.to_string().into()).message_id("1");
        nats.send_publish("stepwell.trigger.default.echo", message).await.ok()?.await.ok()
    };
    until("NATS takes a trigger", publish).await;
    // Reads fail for as long as streams have no leader.
    let get = async |path: &str| Api::send(one.request(reqwest::Method::GET, path)).await.1;
    let finished = async || {
        let id = get("/v1/runs?workflow=echo").await["runs"][0]["id"].as_str()?.to_owned();
        Some(get(&format!("/v1/runs/{id}")).await["output"].clone()).filter(Value::is_string)
    };
    assert!(until("its run has ended", finished).await == large);
    until("the doctor sees it", async || {
        cluster.run("admin", &["doctor"]).await.out.contains("FAIL  stream JOURNAL_0 has 2 of 3").then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_replicated_work_queue_delivers_a_backlog_once() {
    let mut cluster = cluster(3, &[]).await;
    cluster.start(&["recorder", "scheduler", "ingress"]).await;
    let api = cluster.api();
    api.deploy(&FILES).await;
    let ids = futures_util::future::join_all((0..60).map(|number| api.start("echo", json!(number)))).await;
    cluster.add("executor", &["--executor-slots", "4"]);
    futures_util::future::join_all(ids.iter().map(|id| api.ended(id))).await;
    let drained = async || Some(cluster.stream("WORK").await).filter(|work| work["state"]["messages"] == 0);
    let work = until("every dispatch is acknowledged", drained).await;
    assert_eq!(work["consumer_detail"][0]["delivered"]["consumer_seq"], work["state"]["last_seq"]);
}

#[tokio::test]
async fn organizations_on_different_shards_are_served_separately() {
    let mut cluster = cluster(1, &["--shards", "2", "--organization", "other"]).await;
    cluster.start(&["all"]).await;
    let [first, second] = ["default", "other"].map(|organization| cluster.apis(organization).remove(0));
    first.deploy(&FILES).await;
    second.deploy(&FILES[..1]).await;
    let asleep = first.start("nap", json!("1h")).await;
    cluster
        .publisher("other")
        .await
        .publish("stepwell.trigger.other.nap", "\"1h\"".into())
        .await
        .unwrap()
        .await
        .unwrap();
    for shard in [0, 1] {
        let series = format!("stepwell_runs_open{{shard=\"{shard}\",status=\"sleeping\"}}");
        until("each shard has one run", async || (first.metric(&series).await == Some(1.0)).then_some(())).await;
    }
    assert_eq!(second.run("echo", json!(2)).await["output"], 2);
    assert_eq!([first.runs("").await.len(), second.runs("").await.len()], [1, 2]);
    assert_eq!(Api::send(second.request(reqwest::Method::GET, &format!("/v1/runs/{asleep}"))).await.0, 404);
    assert_eq!(Api::send(second.post("/v1/workflows/hello/runs")).await.0, 404);
}

#[tokio::test]
async fn a_scheduler_starts_from_the_store_after_the_journal_is_trimmed() {
    let mut cluster = cluster(1, &[]).await;
    cluster.add("recorder", &["--journal-keep", "0s"]);
    cluster.start(&SERVICES[1..]).await;
    let api = cluster.api();
    api.deploy(&FILES).await;
    let (status, asleep) =
        Api::send(api.post("/v1/workflows/nap/runs").json(&json!({ "input": "1h", "workflowId": "kept" }))).await;
    assert_eq!(status, 202);
    // Each run adds 90 kB to the journal, and each list makes the recorder write early.
    for _ in 0..110 {
        futures_util::future::join_all([(); 2].map(|()| api.run("echo", json!("x".repeat(30_000))))).await;
        api.get("/v1/runs?limit=1").await;
    }
    until("the journal is trimmed", async || {
        (cluster.stream("JOURNAL_0").await["state"]["first_seq"].as_u64()? > 20).then_some(())
    })
    .await;
    let recorder = &cluster.members[1].monitor;
    until("snapshots are merged", async || {
        (recorder.metric("stepwell_snapshots_total").await >= Some(1.0)).then_some(())
    })
    .await;

    let scheduler = cluster.leader(0).await;
    cluster.members[scheduler].restart();
    let (status, answer) = Api::send(api.post("/v1/workflows/echo/runs").json(&json!({ "workflowId": "kept" }))).await;
    assert_eq!((status, &answer["error"]["runId"]), (409, &asleep["id"]));
    assert_eq!(api.runs("state=running").await.len(), 1);
}
