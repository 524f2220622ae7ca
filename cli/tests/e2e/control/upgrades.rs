//! A cluster of the last release, whose processes are replaced one at a time while it has open runs.

use stepwell_testbed::{Cluster, ClusterOptions};

use super::*;
use crate::{BINARY, FILES, store_url};

const UPGRADE_ORDER: [&str; 4] = ["recorder", "scheduler", "ingress", "executor"];

#[tokio::test]
async fn runs_that_the_last_release_left_open_finish_and_repeat_no_side_effect() {
    let Some(released) = std::env::var_os("STEPWELL_TEST_RELEASED") else {
        return eprintln!("SKIPPED: `cargo xtask test` builds the last release and names it in STEPWELL_TEST_RELEASED");
    };
    let mut cluster = Cluster::prepare(ClusterOptions {
        binary: released.into(),
        nats_servers: 1,
        store_url: store_url(),
        arguments: Vec::new(),
        parent: None,
    })
    .await;
    cluster.start(&UPGRADE_ORDER).await;
    let api = cluster.api();
    api.deploy(&[&FILES[..], &[("control.ts", include_str!("control.ts"))]].concat()).await;

    let pay = json!({ "name": "pay", "key": "none", "undo": "200" });
    let go = json!({ "name": "go", "signal": true });
    let mut open = Vec::new();
    for (steps, status, sent) in [
        (json!([pay, go, { "name": "last" }]), "completed", "pay last"),
        (json!([pay, go, { "name": "last", "do": "422" }]), "failed", "pay last undo-pay"),
        (
            json!([[{ "name": "child", "child": { "steps": [pay, { "name": "nap", "sleep": "8s" }] } }, go]]),
            "completed",
            "pay",
        ),
        (json!([[{ "name": "pay", "do": "503,200", "options": { "backoff": "8s" } }, go]]), "completed", "pay pay"),
        (json!([{ "name": "pay", "do": "hang,200" }, go]), "completed", "pay pay"),
        (json!([{ "name": "pay", "do": "hang,200", "key": "none" }]), "failed", "pay"),
    ] {
        let plan = Plan::start(&api, steps).await;
        plan.has_sent("pay").await;
        open.push((plan.id, plan.ledger, status, sent));
    }
    let task = api.start("evaluate", json!("return step.task('add', { queue: 'q' })")).await;
    let mut ended = Vec::new();
    for (steps, status, sent) in [
        (json!([{ "name": "pay", "key": "none" }, { "name": "last", "do": "422,200" }]), "completed", "pay last last"),
        (json!([{ "name": "pay", "key": "none", "do": "drop,200" }]), "failed", "pay"),
    ] {
        let plan = Plan::start(&api, steps).await;
        plan.ends("failed").await;
        ended.push((plan.id, plan.ledger, status, sent));
    }

    cluster.binary = BINARY.into();
    cluster.run("recorder", &["migrate"]).await.succeeded();
    for kind in UPGRADE_ORDER {
        // The executor is in the middle of two requests that never end, so it cannot drain.
        let mut old = cluster.members.remove(cluster.all(kind)[0]);
        old.process.signal(if kind == "executor" { Signal::KILL } else { Signal::TERM });
        old.process.exit().await;
        cluster.start(&[kind]).await;
        eprintln!("the {kind} is replaced");
        new_runs_work(&cluster.api()).await;
    }

    let api = &cluster.api();
    for (id, ledger, status, sent) in open {
        api.post_json(&format!("/v1/runs/{id}/signals/go"), json!(1)).await;
        let plan = Plan { api, ledger, id };
        plan.ends(status).await;
        plan.assert_sent(sent);
    }
    for (id, ledger, status, sent) in ended {
        let mut plan = Plan { api, ledger, id };
        plan.reset_or_rerun("reset", json!({})).await;
        plan.ends(status).await;
        plan.assert_sent(sent);
    }
    let polled = api.post_json("/v1/tasks/poll?wait=30s", json!({ "queue": "q" })).await.1;
    api.post_json(&format!("/v1/tasks/{}/complete", id_of(&polled["tasks"][0])), json!({ "output": 3 })).await;
    assert_eq!(api.output(&task).await, 3);
}

/// Checks that a run with each kind of step fails, is undone, is reset and completes.
async fn new_runs_work(api: &Api) {
    let steps = json!([
        { "name": "keyed", "do": "503,200" },
        { "name": "undone", "key": "none", "undo": "200" },
        { "name": "child", "child": { "steps": [{ "name": "pay", "key": "none" }] } },
        { "name": "nap", "sleep": "10ms" },
        { "name": "go", "signal": true },
        { "name": "last", "do": "422,200" },
    ]);
    let mut plan = Plan::start(api, steps).await;
    api.signal(&plan.id, "go", json!(1)).await;
    plan.ends("failed").await;
    plan.reset_or_rerun("reset", json!({})).await;
    plan.ends("completed").await;
    plan.assert_sent("keyed keyed undone pay last undo-undone undone last");
    assert_eq!(plan.steps(&["status"]).await, json!(vec![["completed"]; 6]));
    assert!(api.runs("workflow=plan").await.iter().any(|run| run["id"] == plan.id));
}
