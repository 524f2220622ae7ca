//! The HTTP API.

use serde_json::{Value, json};
use stepwell_testbed::{Api, Ledger, until};

use crate::{dev, pluck};

#[tokio::test]
async fn a_caller_gets_the_result_or_the_run() {
    let dev = dev(&[]).await;
    let start =
        async |path: &str, body: Value| Api::send(dev.api.post(&format!("/v1/workflows/{path}")).json(&body)).await;
    let (status, run) = start("hello/runs?wait=30s", json!({ "input": { "name": "Ada" }, "workflowId": "a" })).await;
    let fields = ["status", "state", "output", "workflowId", "created", "origin", "restarts"];
    let expected = json!([["completed", "worked", { "greeting": "Hello, Ada!" }, "a", true, "api", 0]]);
    assert_eq!((status, pluck(std::slice::from_ref(&run), &fields)), (200, expected));
    let times = ["startedAt", "firstStartedAt", "claimedAt", "finishedAt"].map(|field| run[field].as_str().unwrap());
    assert!(times.is_sorted() && run["durationMs"].as_u64() >= Some(100), "{run}");

    let (status, open) = start("nap/runs?wait=20ms", json!({ "input": "1h", "workflowId": "a" })).await;
    assert_eq!((status, &open["finishedAt"], &open["durationMs"]), (202, &Value::Null, &Value::Null));
    let (status, answer) = start("hello/runs", json!({ "workflowId": "a" })).await;
    assert_eq!(
        (status, &answer["error"]["code"], &answer["error"]["runId"]),
        (409, &json!("WORKFLOW_ID_IN_USE"), &open["id"])
    );

    // A run that the API has returned appears in the very next list.
    assert_eq!(pluck(&dev.api.runs("workflowId=a").await, &["id"]), json!([[open["id"]], [run["id"]]]));
    let page = dev.api.get("/v1/runs?limit=1&status=").await;
    let next = dev.api.get(&format!("/v1/runs?limit=1&cursor={}", page["nextCursor"].as_str().unwrap())).await;
    assert_eq!((&next["runs"][0]["id"], &next["nextCursor"]), (&run["id"], &Value::Null));
}

#[tokio::test]
async fn callers_beyond_the_maximum_do_not_wait() {
    let dev = dev(&["--max-waiting-callers", "0"]).await;
    let (status, run) = Api::send(dev.api.post("/v1/workflows/hello/runs?wait=30s")).await;
    assert_eq!((status, &run["status"]), (202, &json!("queued")));
}

#[tokio::test]
async fn an_idempotency_key_starts_one_run() {
    let mut dev = dev(&[]).await;
    let start = async |api: &Api, input: usize| {
        Api::send(
            api.post("/v1/workflows/echo/runs?wait=30s")
                .header("Idempotency-Key", "k")
                .json(&json!({ "input": input })),
        )
        .await
        .1
    };
    // Two different requests race for the key. Repeats of the winner get its response, and the other requests are
    // refused.
    let answers = futures_util::future::join_all((0..20).map(|number| start(&dev.api, number % 2))).await;
    let winner = usize::from(answers[0]["id"].is_null());
    let run = &answers[winner];
    for (number, answer) in answers.iter().enumerate() {
        if number % 2 == winner {
            assert!(answer["created"] == true && answer["id"] == run["id"] && answer["output"] == winner, "{answer}");
        } else {
            assert_eq!(answer["error"]["code"], "IDEMPOTENCY_KEY_REUSED");
        }
    }
    dev.process.kill();
    dev.restart().await;
    assert_eq!(start(&dev.api, winner).await["id"], run["id"]);
    assert_eq!(dev.api.runs("").await.len(), 1);
}

#[tokio::test]
async fn a_run_shows_what_it_did_and_why_it_waits() {
    let (dev, ledger) = (dev(&[]).await, Ledger::start().await);
    let id = dev.api.start("nap", json!("50ms")).await;
    dev.api.ended(&id).await;
    let logs = json!([["info", "before", null], ["warn", "inside \u{1b}[2J", "work"], ["info", "after", null]]);
    assert_eq!(pluck(&dev.api.list(&id, "logs").await, &["level", "message", "step"]), logs);
    let steps = json!([["work", 1, "run", "completed", 1], ["nap", 1, "sleep", "completed", 1]]);
    assert_eq!(pluck(&dev.api.list(&id, "steps").await, &["name", "occurrence", "kind", "status", "attempts"]), steps);
    let timeline = dev.api.list(&id, "timeline").await;
    let types: Vec<_> =
        timeline.iter().map(|event| event["type"].as_str().unwrap()).filter(|kind| !kind.starts_with("step")).collect();
    assert_eq!((&types[..2], types.last()), (&["accepted", "claimed"][..], Some(&"completed")));

    let id = dev.api.start("flaky", json!({})).await;
    let run = dev.api.reaches(&id, "sleeping").await;
    let step = &dev.api.list(&id, "steps").await[0];
    assert_eq!((&run["waitingOn"], &run["sleepingUntil"]), (&json!("retry"), &step["nextTryAt"]));
    assert_eq!(
        (&step["status"], &step["attempts"], &step["error"]["message"]),
        (&json!("retrying"), &json!(1), &json!("try 1 failed"))
    );

    let error = &dev.api.run("flaky", json!({ "retries": 2, "backoff": "20ms" })).await["error"];
    assert_eq!((&error["code"], &error["message"]), (&json!("STEP_FAILED"), &json!("try 3 failed")));
    let line = include_str!("workflows.ts").lines().position(|line| line.contains("} failed`")).unwrap() + 1;
    assert!(error["stack"].as_str().unwrap().contains(&format!("(workflows.ts:{line}:")), "{error}");

    let url = format!("{}/a?do=429,201&body=four", ledger.url);
    let id = dev.api.start("requests", json!([{ "url": url, "method": "PUT", "body": "é" }])).await;
    dev.api.ended(&id).await;
    let fields = ["method", "url", "status", "attempt", "requestBytes"];
    let requests = dev.api.list(&id, "egress").await;
    assert_eq!(pluck(&requests, &fields), json!([["PUT", url, 429, 1, 2], ["PUT", url, 201, 2, 2]]));
    assert_eq!(requests[1]["responseBytes"], 4);
}

#[tokio::test]
async fn bad_requests_are_refused_with_their_cause() {
    let dev = dev(&[]).await;
    let (start, huge) = ("POST /v1/workflows/echo/runs", format!("{{\"input\": \"{}\"}}", "x".repeat(17 << 20)));
    for (request, body, status, code, cause) in [
        (start, "{\"input\": 1,}", 400, "INVALID_JSON", "line 1 column 13"),
        (start, "[1]", 400, "INVALID_REQUEST", "object"),
        (start, "{\"name\": 1}", 400, "INVALID_REQUEST", "unknown field `name`"),
        (start, "{\"workflowId\": \"\"}", 400, "INVALID_REQUEST", "workflowId"),
        (start, &huge, 413, "PAYLOAD_TOO_LARGE", "limit maxStepOutputBytes=16777216"),
        ("POST /v1/workflows/echo/runs?wait=soon", "", 400, "INVALID_REQUEST", "\"soon\" is not a duration"),
        ("POST /v1/workflows/ehco/runs", "", 404, "WORKFLOW_NOT_FOUND", "\"ehco\""),
        ("GET /v1/workflows/ehco", "", 404, "WORKFLOW_NOT_FOUND", "\"ehco\""),
        ("GET /v1/runs/nonsense", "", 404, "RUN_NOT_FOUND", "nonsense"),
        ("GET /v1/runs/00000000-0000-7000-8000-000000000000/steps", "", 404, "RUN_NOT_FOUND", "00000000"),
        ("GET /v1/runs?status=done", "", 400, "INVALID_REQUEST", "`completed`"),
        ("GET /v1/runs?since=yesterday", "", 400, "INVALID_REQUEST", "not a time"),
        ("GET /v1/runs?limit=0", "", 400, "INVALID_REQUEST", "limit"),
        ("GET /v1/runs?cursor=x", "", 400, "INVALID_REQUEST", "cursor"),
        ("DELETE /v1/runs", "", 405, "METHOD_NOT_ALLOWED", "DELETE"),
        ("GET /v2", "", 404, "NOT_FOUND", "/v2"),
    ] {
        let (method, path) = request.split_once(' ').unwrap();
        let (got, answer) = Api::send(dev.api.request(method.parse().unwrap(), path).body(body.to_owned())).await;
        let named = answer["error"]["message"].as_str().is_some_and(|message| message.contains(cause));
        assert!(got == status && answer["error"]["code"] == code && named, "{request}: {got} {answer}");
    }
    assert_eq!(dev.api.runs("").await.len(), 0);
}

#[tokio::test]
async fn faulty_code_is_refused_and_the_last_version_keeps_running() {
    let mut dev = dev(&[]).await;
    let (import, nested) = ("import { workflow } from 'stepwell';", format!("workflow({}", "[".repeat(2_000_000)));
    for (code, line, cause) in [
        ("\nconst a: = 1;", json!(2), "hello.ts:2:"),
        ("\n\nworkflow(1)", json!(3), "object"),
        (&nested, Value::Null, "nested"),
    ] {
        let files = json!({ "files": { "hello.ts": format!("{import}{code}") } });
        let (status, answer) = Api::send(dev.api.post("/v1/deployments").json(&files)).await;
        let error = &answer["error"];
        assert_eq!((status, &error["code"], &error["problems"][0]["line"]), (400, &json!("INVALID_WORKFLOW"), &line));
        assert!(error["message"].as_str().unwrap().contains(cause), "{error}");
    }
    dev.write("hello.ts", &format!("{import}\nexport default workflow(;"));
    dev.process.logged("hello.ts:2:").await;
    assert_eq!(dev.api.run("hello", Value::Null).await["output"]["greeting"], "Hello, world!");
}

#[tokio::test]
async fn metrics_and_health_need_no_key() {
    let dev = dev(&[]).await;
    dev.api.run("hello", Value::Null).await;
    let open = Api::new(&dev.api.url, "");
    assert_eq!((&*open.text("/healthz").await, &*open.text("/readyz").await), ("alive\n", "ready\n"));
    assert_eq!(open.metric("stepwell_runs_finished_total{status=\"completed\"}").await, Some(1.0));
    assert_eq!(open.metric("stepwell_steps_total{outcome=\"completed\"}").await, Some(3.0));
    until("the store has everything", async || {
        (open.metric("stepwell_unrecorded_bytes{shard=\"0\"}").await == Some(0.0)).then_some(())
    })
    .await;
}
