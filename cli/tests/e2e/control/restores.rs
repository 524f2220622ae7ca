//! Runs restored from a backup, which the original system may have continued since.

use stepwell_testbed::{Cluster, CommandOutput};

use super::*;
use crate::batches::batch;
use crate::checks::connected;
use crate::{SERVICES, cluster};

async fn restored(file: &str, options: &[&str]) -> Cluster {
    let mut cluster = cluster(1, &[]).await;
    cluster.run("recorder", &[&["restore", file], options].concat()).await.succeeded();
    cluster.start(&SERVICES).await;
    CommandOutput::of(connected(cluster.command(), &cluster.api()), &["workflows", "resume", "--all"])
        .await
        .succeeded();
    cluster
}

#[tokio::test]
async fn a_restored_run_has_no_unkeyed_side_effect_until_it_is_released() {
    let mut dev = dev_with_plan_workflow(&[]).await;
    let steps = json!([{ "name": "go", "signal": true }, { "name": "keyed" }, { "name": "pay", "key": "none" }]);
    let mut plans = Vec::new();
    for _ in 0..3 {
        let plan = Plan::start(&dev.api, steps.clone()).await;
        plan.reaches("sleeping").await;
        plans.push((plan.id, plan.ledger));
    }
    let file = dev.folder.path().join("backup");
    let file = file.to_str().unwrap();
    CommandOutput::of(dev.command(), &["backup", file]).await.succeeded();
    dev.api.signal(&plans[0].0, "go", json!(1)).await;
    dev.api.output(&plans[0].0).await;
    dev.process.kill();

    let cluster = restored(file, &[]).await;
    let api = &cluster.api();
    let plans = Vec::from_iter(plans.into_iter().map(|(id, ledger)| Plan { api, ledger, id }));
    for plan in &plans {
        api.signal(&plan.id, "go", json!(1)).await;
        let run = plan.reaches("held").await;
        assert_eq!(json!([run["waitingOn"], run["needsRelease"]]), json!(["release", true]));
    }
    let (paid, single, batched) = (&plans[0], &plans[1], &plans[2]);
    paid.act("terminate").await;
    paid.assert_sent("keyed pay keyed");
    assert_eq!(paid.keys("keyed")[0], paid.keys("keyed")[1]);

    single.assert_sent("keyed");
    CommandOutput::of(connected(cluster.command(), api), &["release", &single.id]).await.succeeded();
    single.ends("completed").await;
    single.assert_sent("keyed pay");

    let only_one = async || (api.runs("needsRelease=true&status=held").await.len() == 1).then_some(());
    until("one run is still held", only_one).await;
    batched.assert_sent("keyed");
    let spec = json!({ "action": "release", "filter": { "needsRelease": true, "status": "held" } });
    assert_eq!(batch(api, spec).await, json!([1, 0]));
    batched.ends("completed").await;
    batched.assert_sent("keyed pay");

    let moved = restored(file, &["--original-stopped"]).await;
    moved.api().signal(&single.id, "go", json!(1)).await;
    moved.api().output(&single.id).await;
}
