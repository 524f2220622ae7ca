//! Limits that make runs queue, and fair use of executors.

use futures_util::future::join_all;
use serde_json::{Value, json};
use stepwell_testbed::{Api, Dev, Ledger, until};

use crate::checks::{fields, refusal, side_by_side, text};

async fn dev(arguments: &[&str]) -> Dev {
    let dev = crate::dev(arguments).await;
    dev.api.deploy(&[("concurrency.ts", include_str!("concurrency.ts"))]).await;
    dev
}

async fn start(api: &Api, workflow: &str, body: Value) -> (u16, Value) {
    Api::send(api.post(&format!("/v1/workflows/{workflow}/runs")).json(&body)).await
}

const WAITING_FIELDS: [&str; 4] = ["status", "waitingFor", "waitingLimit", "linePosition"];

#[tokio::test]
async fn a_queue_keeps_its_limit_and_its_order_through_a_kill() {
    let (mut dev, ledger) = (dev(&["--runs-waiting-per-workflow", "3"]).await, Ledger::start().await);
    let input = |name: &str| json!({ "url": format!("{}/{name}?do=gate", ledger.url) });
    let mut answers = Vec::new();
    for (name, priority) in [("a", 0), ("b", 0), ("c", 0), ("d", 0), ("e", 1), ("refused", 0)] {
        answers.push(start(&dev.api, "pair", json!({ "input": input(name), "priority": priority })).await);
    }
    assert_eq!(refusal(&answers.pop().unwrap()), (429, "RUNS_WAITING_LIMIT"));
    assert_eq!(fields(&answers[3].1, &WAITING_FIELDS), json!(["queued", "workflow", 2, 2]));
    let nats = dev.publisher().await;
    for _ in 0..20 {
        nats.publish("stepwell.trigger.default.pair", input("parked").to_string().into()).await.unwrap().await.unwrap();
    }
    nats.publish("stepwell.trigger.default.hello", "{}".into()).await.unwrap().await.unwrap();
    until("the parked triggers have held no other up", async || {
        dev.api.runs("workflow=hello&status=completed").await.pop()
    })
    .await;

    dev.process.kill();
    dev.restart().await;
    let waiting = dev.api.runs("workflow=pair&status=queued").await;
    let positions: Vec<_> = waiting.iter().rev().map(|run| run["linePosition"].as_u64().unwrap()).collect();
    assert_eq!(positions, [2, 3, 1].into_iter().chain(4..=23).collect::<Vec<_>>());
    let mut started_paths: Vec<_> = ledger.counts().into_keys().collect();
    started_paths.sort();
    assert_eq!(started_paths, ["/a", "/b"]);

    ledger.open_gate();
    let all = async || Some(dev.api.runs("workflow=pair&status=completed").await).filter(|runs| runs.len() == 25);
    let runs = until("all have run", all).await;
    let time = |run: &Value, field: &str| run[field].as_str().unwrap().to_owned();
    for run in &runs {
        let at = time(run, "firstStartedAt");
        assert!(
            runs.iter().filter(|other| time(other, "firstStartedAt") <= at && at < time(other, "finishedAt")).count()
                <= 2
        );
    }
    assert_eq!(ledger.counts()["/parked"], 20);
}

#[tokio::test]
async fn each_limit_holds() {
    let dev = dev(&["--plans", r#"{"standard": {"stepsPerRun": 3}}"#]).await;
    side_by_side!(&dev.api => a_concurrency_key_at_its_limit_refuses_starts, starts_and_attempts_are_rate_limited, a_workflow_calls_itself_under_a_limit_of_one, a_plan_counts_steps);
}

async fn a_concurrency_key_at_its_limit_refuses_starts(api: &Api) {
    let statuses =
        join_all(["a", "a", "a", "b"].map(|key| start(api, "strict", json!({ "input": { "key": key } })))).await;
    let mut found: Vec<_> = statuses.iter().map(refusal).collect();
    found.sort_unstable();
    assert_eq!(found, [(202, ""), (202, ""), (429, "CONCURRENCY_LIMIT"), (429, "CONCURRENCY_LIMIT")]);
}

async fn starts_and_attempts_are_rate_limited(api: &Api) {
    for workflow in ["spaced", "polite"] {
        let started_at = stepwell_model::Timestamp::now().millis();
        let runs = join_all((0..5).map(|_| api.run(workflow, Value::Null))).await;
        let mut times: Vec<_> = runs.iter().map(|run| run["output"].as_i64().unwrap() - started_at).collect();
        times.sort_unstable();
        assert!((0..).zip(&times).all(|(slot, time)| *time >= slot * 200 - 5), "{workflow}: {times:?}");
    }
}

async fn a_workflow_calls_itself_under_a_limit_of_one(api: &Api) {
    let runs = join_all([3, 2].map(|depth| api.run("countdown", json!(depth)))).await;
    assert_eq!(crate::pluck(&runs, &["output"]), json!([[3], [2]]));
}

async fn a_plan_counts_steps(api: &Api) {
    let run = |steps: u32| {
        api.run("evaluate", json!(format!("for (let done = 0; done < {steps}; done++) await step.run('x', () => 1)")))
    };
    assert_eq!((&run(3).await["status"], &run(4).await["error"]["code"]), (&json!("completed"), &json!("PLAN_LIMIT")));
}

#[tokio::test]
async fn a_backlog_does_not_keep_another_workflow_from_the_executors() {
    let (dev, ledger) = (dev(&["--executor-slots", "2"]).await, Ledger::start().await);
    let slow = json!({ "url": format!("{}/slow?delay=200", ledger.url) });
    join_all((0..200).map(|_| dev.api.start("busy", slow.clone()))).await;
    let before = ledger.received("/slow").len();
    assert_eq!(dev.api.run("echo", json!(1)).await["output"], 1);
    assert!(ledger.received("/slow").len() < before + 40);
}

#[tokio::test]
async fn an_organization_has_its_own_limit_plan_and_pool() {
    let (dev, ledger) = (dev(&[]).await, Ledger::start().await);
    let (_, acme) = dev.api.post_json("/v1/orgs", json!({ "name": "acme" })).await;
    let api = Api::new(&dev.api.url, text(&acme["apiKey"]));
    api.deploy(&[("concurrency.ts", include_str!("concurrency.ts"))]).await;
    let set = async |body| Api::send(dev.api.request(reqwest::Method::PATCH, "/v1/orgs/acme").json(&body)).await;
    assert_eq!(refusal(&set(json!({ "plan": "gold" })).await), (400, "INVALID_REQUEST"));
    assert_eq!(set(json!({ "concurrency": 1, "plan": "free", "pool": "own" })).await.0, 200);

    let input = json!({ "url": format!("{}/acme", ledger.url) });
    let runs = [api.start("busy", input.clone()).await, api.start("busy", input).await];
    let shown = async |run: &str| fields(&api.get(&format!("/v1/runs/{run}")).await, &WAITING_FIELDS);
    assert_eq!(shown(&runs[1]).await, json!(["queued", "organization", 1, 1]));
    assert_eq!(dev.api.run("echo", json!(1)).await["output"], 1);
    assert_eq!(shown(&runs[0]).await, json!(["queued", null, null, null]));
    assert!(ledger.counts().is_empty());

    let _executor = dev.executor(&["--executor-pool", "own"]).await;
    assert_eq!([api.output(&runs[0]).await, api.output(&runs[1]).await], [200, 200]);
    assert_eq!(api.run("count", json!(100)).await["status"], "completed");
    assert_eq!(api.run("count", json!(101)).await["error"]["code"], "PLAN_LIMIT");
}
