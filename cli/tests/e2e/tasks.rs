//! The protocol of task workers.

use std::process::Command;

use serde_json::{Value, json};
use stepwell_testbed::{Api, CommandOutput, until};

use crate::checks::{fields, refusal, restart_from_the_store, text, with_role};
use crate::{dev, pluck};

async fn poll(api: &Api, max: usize) -> Vec<Value> {
    let (status, answer) =
        api.post_json("/v1/tasks/poll?wait=30s", json!({ "queue": "q", "worker": "w1", "max": max })).await;
    assert_eq!(status, 200, "{answer}");
    answer["tasks"].as_array().unwrap().clone()
}

async fn report(api: &Api, task: &Value, kind: &str, body: Value) -> (u16, Value) {
    api.post_json(&format!("/v1/tasks/{}/{kind}", text(&task["id"])), body).await
}

async fn wait_for_queue_counts(api: &Api, waiting: usize, running: usize) {
    let is_so = async || {
        (fields(&api.get("/v1/tasks").await["queues"][0], &["waiting", "running"]) == json!([waiting, running]))
            .then_some(())
    };
    until("the queue has these tasks", is_so).await
}

#[tokio::test]
async fn curl_serves_a_task_and_the_run_says_what_it_waits_for() {
    let dev = dev(&[]).await;
    let (api, worker) = (&dev.api, with_role(&dev.api, "worker").await);
    let run = api.start("evaluate", json!("return step.task('add', { queue: 'q', input: [1, 2] })")).await;
    let waiting = api.waits_in(&run, "add").await;
    assert_eq!(
        fields(&waiting, &["waitingOn", "task"]),
        json!(["task", { "queue": "q", "queueHasWorker": false, "worker": null }])
    );
    CommandOutput::of(dev.command(), &["show", &run]).await.prints("no worker");
    let backlog = async || {
        api.metric(r#"stepwell_tasks_waiting{organization="default",queue="q"}"#).await.filter(|count| *count == 1.0)
    };
    until("the metrics show the task", backlog).await;

    let curl = async |path: &str, body: &str| {
        let (key, url) = (format!("Authorization: Bearer {}", worker.key), format!("{}/v1/tasks/{path}", api.url));
        CommandOutput::of(Command::new("curl"), &["-sf", "--noproxy", "*", "-H", &key, "-d", body, &url]).await.json()
    };
    let task = &curl("poll?wait=30s", r#"{"queue": "q"}"#).await["tasks"][0];
    assert_eq!(fields(task, &["name", "input", "attempt", "runId"]), json!(["add", [1, 2], 1, run]));
    assert_eq!(
        curl(&format!("{}/heartbeat", text(&task["id"])), r#"{"progress": 0.5}"#).await,
        json!({ "cancelRequested": false })
    );
    assert_eq!(
        pluck(&api.list(&run, "steps").await, &["status", "worker", "progress"]),
        json!([["running", "worker", 0.5]])
    );
    curl(&format!("{}/complete", text(&task["id"])), r#"{"output": 9007199254740993}"#).await;
    api.ended(&run).await;
    assert!(api.text(&format!("/v1/runs/{run}/steps")).await.contains("9007199254740993"));
}

#[tokio::test]
async fn a_late_or_faulty_report_changes_nothing() {
    let dev = dev(&[]).await;
    let api = &dev.api;
    let run =
        api.start("evaluate", json!("return step.task('t', { queue: 'q', heartbeat: '3s', idempotent: true })")).await;
    let silent = poll(api, 1).await.remove(0);
    let task = poll(api, 1).await.remove(0);
    assert_eq!(fields(&task, &["attempt", "idempotencyKey"]), json!([2, silent["idempotencyKey"]]));
    for (task, kind, body, expected) in [
        (&silent, "complete", json!({ "output": "late" }), (409, "LEASE_EXPIRED")),
        (&silent, "heartbeat", json!({}), (409, "LEASE_EXPIRED")),
        (&json!({ "id": "a" }), "complete", json!({}), (404, "NOT_FOUND")),
        (&task, "complete", json!({ "result": 1 }), (400, "INVALID_REQUEST")),
        (&task, "complete", json!({ "error": { "message": "no" } }), (400, "INVALID_REQUEST")),
        (&task, "fail", json!({}), (400, "INVALID_REQUEST")),
        (&task, "heartbeat", json!({ "progress": "x".repeat(20_000) }), (413, "PAYLOAD_TOO_LARGE")),
    ] {
        assert_eq!(refusal(&report(api, task, kind, body).await), expected, "{kind}");
    }
    // With an idempotency key, a repeated report succeeds too.
    for _ in 0..2 {
        assert_eq!(
            api.post_json_with_key(&format!("/v1/tasks/{}/complete", text(&task["id"])), "k", json!({ "output": 2 }))
                .await
                .0,
            200
        );
    }
    assert_eq!(api.output(&run).await, 2);
}

#[tokio::test]
async fn tasks_and_leases_outlast_a_restart_and_travel_in_batches() {
    let mut dev = dev(&[]).await;
    let source = "const task = (length) => step.task('t', { queue: 'q', input: 'x'.repeat(length), heartbeat: '5m' });
                  return (await Promise.all([1, 2, 3, 3_000_000].map(task))).map((text) => text.length)";
    let run = dev.api.start("evaluate", json!(source)).await;
    wait_for_queue_counts(&dev.api, 4, 0).await;
    let mut tasks = poll(&dev.api, 2).await;
    restart_from_the_store(&mut dev).await;
    let api = &dev.api;
    tasks.extend(poll(api, 9).await);
    let complete = |task: &Value| json!({ "id": task["id"], "type": "complete", "output": task["input"] });
    let reports = Vec::from_iter([json!({ "type": "release" })].into_iter().chain(tasks.iter().map(complete)));
    let results = api.post_json("/v1/tasks/reports", json!({ "reports": reports })).await.1["results"].take();
    assert_eq!((&results[0]["error"]["code"], &results[1]), (&json!("INVALID_REQUEST"), &json!({})));
    assert_eq!(api.output(&run).await, json!([1, 2, 3, 3_000_000]));
}

#[tokio::test]
async fn a_poll_with_a_key_can_be_repeated_and_ended() {
    let dev = dev(&[]).await;
    let api = &dev.api;
    api.start("evaluate", json!("await Promise.all([1, 2].map(() => step.task('t', { queue: 'q' })))")).await;
    wait_for_queue_counts(api, 2, 0).await;
    let again = async |key, max| {
        api.post_json_with_key("/v1/tasks/poll", key, json!({ "queue": "q", "max": max })).await.1["tasks"].take()
    };
    let taken = again("a", 1).await;
    assert_eq!([again("a", 1).await, again("a", 0).await], [taken.clone(), taken.clone()]);
    assert_eq!([again("b", 0).await, again("b", 1).await], [json!([]), json!([])]);
    wait_for_queue_counts(api, 1, 1).await;
    assert_eq!(report(api, &taken[0], "release", json!({})).await.0, 200);
    wait_for_queue_counts(api, 2, 0).await;
}

#[tokio::test]
async fn a_test_runs_tasks_go_only_to_workers_that_ask_for_them() {
    let mut dev = dev(&[]).await;
    let source = "return step.task('t', { queue: 'q', heartbeat: '5m' })";
    let test = dev.api.start_with("evaluate", json!({ "input": source, "test": true })).await;
    dev.api.waits_in(&test, "t").await;
    restart_from_the_store(&mut dev).await;
    let api = &dev.api;
    let take = async |environment: Value| {
        let poll = json!({ "queue": "q", "max": 9, "environment": environment });
        api.post_json("/v1/tasks/poll", poll).await.1["tasks"].as_array().unwrap().clone()
    };
    assert!(take(Value::Null).await.is_empty() && take(json!("production")).await.is_empty());
    assert_eq!(api.waits_in(&test, "t").await["task"]["queueHasWorker"], false);
    CommandOutput::of(dev.command(), &["show", &test]).await.prints(r#"with the environment "test""#);
    assert_eq!(
        pluck(
            api.get("/v1/tasks").await["queues"].as_array().unwrap(),
            &["name", "environment", "waiting", "hasWorker"]
        ),
        json!([["q", "production", 0, true], ["q", "test", 1, false]])
    );
    for poll in [json!({ "queue": "~test~q" }), json!({ "queue": "q", "environment": "staging" })] {
        assert_eq!(refusal(&api.post_json("/v1/tasks/poll", poll).await), (400, "INVALID_REQUEST"));
    }

    let production = api.start("evaluate", json!(source)).await;
    api.waits_in(&production, "t").await;
    let tasks = take(json!("test")).await;
    assert_eq!(pluck(&tasks, &["runId", "queue", "environment"]), json!([[test, "q", "test"]]));
    report(api, &tasks[0], "complete", json!({ "output": 1 })).await;
    assert_eq!(api.output(&test).await, 1);
    assert_eq!(pluck(&take(Value::Null).await, &["runId"]), json!([[production]]));
}
