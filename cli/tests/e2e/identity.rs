//! Workflow ids, idempotency keys, memos, chains and timeouts.

use futures_util::future::join_all;
use serde_json::{Value, json};
use stepwell_testbed::{Api, Dev, until};

use crate::checks::{dev_with, fields, millis_between, publish, refusal, restart_from_the_store, side_by_side, text};
use crate::{FILES, SERVICES, cluster, pluck};

const WORKFLOWS: &str = include_str!("identity.ts");
const GATE: &str = "/v1/workflows/gate/runs";

/// Returns the runs of the workflow id, oldest first.
async fn runs_of(api: &Api, workflow_id: &str) -> Vec<Value> {
    api.runs(&format!("workflowId={workflow_id}")).await.into_iter().rev().collect()
}

/// Ends the open `gate` run of a workflow id, and returns the run's id.
async fn end(api: &Api, workflow_id: &str, how: &str) -> Value {
    let (status, run) = api.post_json(&format!("/v1/workflow-ids/{workflow_id}/signals/end"), json!(how)).await;
    assert_eq!(status, 202, "{run}");
    api.ended(text(&run["id"])).await["id"].take()
}

#[tokio::test]
async fn concurrent_starts_through_two_ingresses_make_one_run() {
    let mut cluster = cluster(1, &[]).await;
    cluster.start(&[&SERVICES[..], &["ingress"]].concat()).await;
    let apis = cluster.apis("default");
    apis[0].deploy(&[FILES[0], ("identity.ts", WORKFLOWS)]).await;
    for (workflow, option, policy, code) in [
        ("gate", "conflictPolicy", "fail", &["WORKFLOW_ID_IN_USE"][..]),
        ("gate", "conflictPolicy", "use_existing", &[""]),
        // This run ends while start requests are still arriving.
        ("echo", "reusePolicy", "reject_duplicate", &["WORKFLOW_ID_IN_USE", "WORKFLOW_ID_REUSED"]),
    ] {
        let (path, body) = (format!("/v1/workflows/{workflow}/runs"), json!({ "workflowId": policy, option: policy }));
        let answers = join_all((0..200).map(|number| apis[number % 2].post_json(&path, body.clone()))).await;
        let (created, others): (Vec<_>, Vec<_>) = answers.iter().partition(|(_, run)| run["created"] == true);
        assert_eq!(created.len(), 1, "{policy}");
        let id = &created[0].1["id"];
        for answer @ (status, run) in others {
            let (expected, named) = if code == [""] { (202, &run["id"]) } else { (409, &run["error"]["runId"]) };
            assert!(*status == expected && named == id && code.contains(&refusal(answer).1), "{policy}: {answer:?}");
        }
        assert_eq!(pluck(&runs_of(&apis[1], policy).await, &["id"]), json!([[id]]));
    }

    let body = json!({ "workflowId": "replaced", "conflictPolicy": "terminate_existing" });
    join_all((0..20).map(|number| apis[number % 2].start_with("gate", body.clone()))).await;
    let runs = runs_of(&apis[0], "replaced").await;
    assert_eq!((runs.len(), runs.iter().filter(|run| run["status"] == "terminated").count()), (20, 19));
}

#[tokio::test]
async fn policies_and_keys_hold_also_when_only_the_store_knows_the_run() {
    let mut dev = dev_with(WORKFLOWS).await;
    side_by_side!(&dev => conflicts_over_http, conflicts_of_triggers, a_key_acts_once);
    for (id, how) in [("worked", "well"), ("failed", "fail")] {
        dev.api.start_with("gate", json!({ "workflowId": id })).await;
        end(&dev.api, id, how).await;
    }
    let large = json!({ "padding": "x".repeat(40_000), "order": { "id": 1 } });
    for (event, how) in [("once", "fail"), ("mended", "fail")] {
        assert_eq!(publish(&dev, event, large.clone()).await, "started");
        end(&dev.api, &format!("{event}-1"), how).await;
    }
    // The policy in a request overrides the policy that the workflow declares.
    let open = dev.api.start_with("once", json!({ "input": large, "reusePolicy": "allow_duplicate" })).await;
    assert_eq!(end(&dev.api, "once-1", "fail").await, open);
    assert_eq!(publish(&dev, "mended", large.clone()).await, "started");
    end(&dev.api, "mended-1", "well").await;

    side_by_side!(&dev => reuse_over_http, reuse_by_triggers);
    restart_from_the_store(&mut dev).await;
    side_by_side!(&dev => reuse_over_http, reuse_by_triggers, used_keys_return_their_first_responses);

    assert_eq!(refusal(&dev.api.post_json(GATE, json!({ "workflowId": "open" })).await), (409, "WORKFLOW_ID_IN_USE"));
    dev.api.start_with("gate", json!({ "workflowId": "worked" })).await;
    // After this, the latest run has failed, although an earlier run has completed.
    end(&dev.api, "worked", "fail").await;
    dev.api.start_with("gate", json!({ "workflowId": "worked", "reusePolicy": "allow_duplicate_failed_only" })).await;
}

async fn conflicts_over_http(Dev { api, .. }: &Dev) {
    let start =
        async |policy: &str| api.post_json(GATE, json!({ "workflowId": "open", "conflictPolicy": policy })).await;
    let first = start("use_existing").await.1;
    assert_eq!(first["created"], true);
    let refused = start("fail").await;
    assert_eq!((refusal(&refused), &refused.1["error"]["runId"]), ((409, "WORKFLOW_ID_IN_USE"), &first["id"]));
    assert_eq!(fields(&start("use_existing").await.1, &["id", "created"]), json!([first["id"], false]));

    // A start that is refused terminates nothing.
    let body = json!({ "workflowId": "open", "conflictPolicy": "terminate_existing" });
    assert_eq!(refusal(&api.post_json("/v1/workflows/missing/runs", body).await), (404, "WORKFLOW_NOT_FOUND"));
    api.waits_in(text(&first["id"]), "end").await;

    let second = start("terminate_existing").await.1;
    let runs = runs_of(api, "open").await;
    assert_eq!(pluck(&runs, &["id"]), json!([[first["id"]], [second["id"]]]));
    assert_eq!(json!([runs[0]["error"]["code"], second["created"]]), json!(["TERMINATED", true]));
}

async fn conflicts_of_triggers(dev: &Dev) {
    for (id, padding) in [(1, 0), (2, 40_000)] {
        let input = json!({ "padding": "x".repeat(padding), "order": { "id": id } });
        for (event, second, expected) in [
            ("plain", &["duplicate"][..], json!([["completed"]])),
            ("shared", &["duplicate", "started"], json!([["completed"]])),
            ("latest", &["started"], json!([["terminated"], ["completed"]])),
        ] {
            let outcomes = [publish(dev, event, input.clone()).await, publish(dev, event, input.clone()).await];
            assert!(outcomes[0] == "started" && second.contains(&outcomes[1]), "{event} {id}: {outcomes:?}");
            let workflow_id = format!("{event}-{id}");
            end(&dev.api, &workflow_id, "well").await;
            assert_eq!(pluck(&runs_of(&dev.api, &workflow_id).await, &["status"]), expected, "{workflow_id}");
        }
        assert_eq!(publish(dev, "plain", input.clone()).await, "started");
        let over_http = dev.api.post_json("/v1/workflows/plain/runs", json!({ "input": input })).await;
        assert_eq!(refusal(&over_http), (409, "WORKFLOW_ID_IN_USE"));
    }

    // These two numbers would be equal as doubles.
    for id in [9_007_199_254_740_992_u64, 9_007_199_254_740_993] {
        assert_eq!(publish(dev, "plain", json!({ "order": { "id": id } })).await, "started");
        assert_eq!(runs_of(&dev.api, &format!("plain-{id}")).await.len(), 1);
    }
    assert_eq!(publish(dev, "plain", json!({ "order": {} })).await, "dead_letter");
    let reason = &dev.api.get("/v1/dead-letters").await["deadLetters"][0]["reason"];
    assert!(text(&reason["message"]).contains("order.id"), "{reason}");
}

async fn reuse_over_http(Dev { api, .. }: &Dev) {
    let start =
        async |id: &str, policy: &str| api.post_json(GATE, json!({ "workflowId": id, "reusePolicy": policy })).await;
    for (id, policy) in
        [("worked", "reject_duplicate"), ("failed", "reject_duplicate"), ("worked", "allow_duplicate_failed_only")]
    {
        let (refused, runs) = (start(id, policy).await, runs_of(api, id).await);
        assert_eq!(refusal(&refused), (409, "WORKFLOW_ID_REUSED"), "{id} {policy}");
        assert_eq!(refused.1["error"]["runId"], runs.last().unwrap()["id"]);
    }
    let (_, again) = start("failed", "allow_duplicate_failed_only").await;
    assert_eq!(json!([again["created"], again["id"]]), json!([true, end(api, "failed", "fail").await]));
}

async fn reuse_by_triggers(dev: &Dev) {
    for event in ["once", "mended"] {
        for padding in [0, 40_000] {
            let input = json!({ "padding": "x".repeat(padding), "order": { "id": 1 } });
            assert_eq!(publish(dev, event, input).await, "duplicate", "{event} {padding}");
        }
        assert_eq!(runs_of(&dev.api, &format!("{event}-1")).await.len(), 2, "{event}");
    }
}

async fn a_key_acts_once(Dev { api, .. }: &Dev) {
    let (start, signal) = ("/v1/workflows/pair/runs", "/v1/workflow-ids/keyed/signals/item");
    assert_eq!(refusal(&api.post_json_with_key(signal, "k", json!("too early")).await), (404, "RUN_NOT_FOUND"));
    let answers = join_all((0..10).map(|_| api.post_json_with_key(start, "k", json!({ "workflowId": "keyed" })))).await;
    let id = text(&answers[0].1["id"]);
    assert!(answers.iter().all(|(status, run)| *status == 202 && run["id"] == id), "{answers:?}");

    // The refused signal has not used up the key. The start has not either, because its path is different.
    let answers = join_all((0..10).map(|_| api.post_json_with_key(signal, "k", json!("first")))).await;
    assert!(answers.iter().all(|(status, run)| *status == 202 && run["id"] == id), "{answers:?}");
    api.post_json_with_key(signal, "other", json!("second")).await;
    assert_eq!(api.output(id).await, json!(["first", "second"]));

    let answers = join_all((0..10).map(|_| api.post_json_with_key("/v1/events/echo", "k", json!(1)))).await;
    let runs = api.runs("workflow=echo").await;
    assert_eq!(runs.len(), 1);
    let expected = (202, json!({ "runIds": [runs[0]["id"]], "woken": 0 }));
    assert!(answers.iter().all(|answer| *answer == expected), "{answers:?}");
}

async fn used_keys_return_their_first_responses(Dev { api, .. }: &Dev) {
    for (path, body) in [
        ("/v1/workflows/pair/runs", json!({ "workflowId": "keyed" })),
        ("/v1/workflow-ids/keyed/signals/item", json!("first")),
    ] {
        let (status, run) = api.post_json_with_key(path, "k", body).await;
        assert!(status < 300 && run["output"] == json!(["first", "second"]), "{path}: {status} {run}");
    }
    let (_, answer) = api.post_json_with_key("/v1/events/echo", "k", json!(1)).await;
    assert_eq!(pluck(&api.runs("workflow=echo").await, &["id"]), json!([answer["runIds"]]));
    assert_eq!(runs_of(api, "keyed").await.len(), 1);
}

#[tokio::test]
async fn a_start_does_what_its_options_say() {
    let dev = dev_with(WORKFLOWS).await;
    bad_input_changes_nothing(&dev.api).await;
    side_by_side!(&dev.api =>
        a_memo_is_shown_changed_and_inherited,
        any_text_is_a_workflow_id,
        a_wait_on_a_workflow_id_follows_the_chain,
        a_retry_starts_from_the_top_with_the_same_keys,
        a_cron_ticks_until_it_is_cancelled,
        a_delay_holds_the_run_back,
        run_and_execution_timeouts_end_a_waiting_run,
        active_and_task_timeouts_count_only_work,
        lists_take_a_query_and_a_parent,
    );
}

async fn bad_input_changes_nothing(api: &Api) {
    for (body, cause) in [
        (json!({ "conflictPolicy": "replace" }), "conflictPolicy"),
        (json!({ "reusePolicy": "never" }), "reusePolicy"),
        (json!({ "runTimeout": "soon" }), "runTimeout"),
        (json!({ "executionTimeout": "-1s" }), "executionTimeout"),
        (json!({ "activeTimeout": "0s" }), "activeTimeout"),
        (json!({ "taskTimeout": true }), "taskTimeout"),
        (json!({ "delay": "1 fortnight" }), "delay"),
        (json!({ "retry": { "attempts": 3 } }), "attempts"),
        (json!({ "retry": { "maximumAttempts": -1 } }), "maximumAttempts"),
        (json!({ "retry": { "backoffCoefficient": 0.5 } }), "backoffCoefficient"),
        (json!({ "cron": "61 * * * *" }), "cron"),
        (json!({ "cron": "0 0 30 2 *" }), "0 0 30 2 *"),
        (json!({ "cron": "* * * * *", "timezone": "Mars/Olympus" }), "Mars/Olympus"),
        (json!({ "timezone": "UTC" }), "cron"),
        (json!({ "memo": [1] }), "memo"),
        (json!({ "memo": { "note": "x".repeat(41_000) } }), "memo"),
        (json!({ "workflowId": 7 }), "workflowId"),
        (json!({ "workflowId": "x".repeat(1001) }), "1000"),
        (json!({ "signal": { "body": 1 } }), "name"),
        (json!({ "signal": { "name": "" } }), "signal"),
    ] {
        let answer = api.post_json_with_key(GATE, "bad", body).await;
        let named = answer.1["error"]["message"].as_str().is_some_and(|message| message.contains(cause));
        assert!(refusal(&answer) == (400, "INVALID_REQUEST") && named, "{cause}: {answer:?}");
    }
    for (request, body, status, code) in [
        ("POST /v1/workflows/plain/runs", "{}", 400, "INVALID_REQUEST"),
        ("POST /v1/workflows/plain/runs", r#"{"input": {"order": {"id": [1]}}}"#, 400, "INVALID_REQUEST"),
        ("POST /v1/events/echo", "{oops", 400, "INVALID_JSON"),
        ("POST /v1/events/two%20words", "1", 400, "INVALID_REQUEST"),
        ("POST /v1/workflow-ids/nobody/signals/end", "{oops", 400, "INVALID_JSON"),
        ("POST /v1/workflow-ids/nobody/signals/end", "1", 404, "RUN_NOT_FOUND"),
        ("POST /v1/workflow-ids/nobody/updates/add", "1", 404, "RUN_NOT_FOUND"),
        ("GET /v1/workflow-ids/nobody?wait=30s", "", 404, "RUN_NOT_FOUND"),
        ("GET /v1/workflow-ids/nobody/queries/total?input=%7B", "", 400, "INVALID_JSON"),
        ("GET /v1/workflow-ids/%FF", "", 400, "INVALID_REQUEST"),
        ("GET /v1/runs?query=status!%3Dfailed", "", 400, "INVALID_REQUEST"),
        ("GET /v1/runs?query=colour%3Dred", "", 400, "INVALID_REQUEST"),
        ("GET /v1/runs?parentRunId=nonsense", "", 400, "INVALID_REQUEST"),
        ("GET /v1/approvals?cursor=x", "", 400, "INVALID_REQUEST"),
        ("POST /v1/approvals/nonsense", r#"{"decision": "approved"}"#, 404, "APPROVAL_NOT_FOUND"),
    ] {
        let (method, path) = request.split_once(' ').unwrap();
        let answer = Api::send(api.request(method.parse().unwrap(), path).body(body)).await;
        assert_eq!(refusal(&answer), (status, code), "{request}: {answer:?}");
    }
    assert_eq!(api.runs("").await.len(), 0);
    assert_eq!(api.post_json_with_key(GATE, "bad", json!({})).await.1["created"], true);
}

async fn a_memo_is_shown_changed_and_inherited(api: &Api) {
    let memo = json!({ "customer": { "name": "Zoë", "id": u64::MAX }, "draft": true, "long": "x".repeat(35_000) });
    let id = api.start_with("noted", json!({ "workflowId": "noted", "memo": memo })).await;
    assert!(api.waits_in(&id, "go").await["memo"] == memo && runs_of(api, "noted").await[0]["memo"] == memo);
    api.signal(&id, "go", Value::Null).await;
    let changed = json!({ "customer": memo["customer"], "stage": "packed", "long": memo["long"] });
    assert!(api.waits_in(&id, "end").await["memo"] == changed);
    api.signal(&id, "end", Value::Null).await;
    api.output(text(&api.ended(&id).await["nextRunId"])).await;
    assert!(pluck(&runs_of(api, "noted").await, &["memo"]) == json!([[changed], [changed]]));
}

async fn any_text_is_a_workflow_id(api: &Api) {
    for workflow_id in ["shop/7/steps", "shop/7", "Zoë 注文 🧾", "a?b#c%2Fd+e&f.*>", &"é".repeat(500)] {
        let encoded: String = workflow_id.bytes().map(|byte| format!("%{byte:02X}")).collect();
        let id = api.start_with("gate", json!({ "workflowId": workflow_id, "input": workflow_id })).await;
        let path = format!("/v1/workflow-ids/{encoded}");
        assert_eq!(fields(&api.get(&path).await, &["id", "workflowId"]), json!([id, workflow_id]));
        assert_eq!(end(api, &encoded, "well").await, id);
        for view in ["", "/steps", "/timeline", "/logs", "/egress", "/payload"] {
            assert_eq!(api.get(&format!("{path}{view}")).await, api.get(&format!("/v1/runs/{id}{view}")).await);
        }
        assert_eq!(pluck(&runs_of(api, &encoded).await, &["id"]), json!([[id]]));
    }
}

async fn a_wait_on_a_workflow_id_follows_the_chain(api: &Api) {
    let first = api.start_with("countdown", json!({ "workflowId": "countdown", "input": 3 })).await;
    let last = api.get("/v1/workflow-ids/countdown?wait=30s").await;
    assert_eq!(fields(&last, &["status", "output"]), json!(["completed", first]));
    let chain = runs_of(api, "countdown").await;
    assert_eq!((chain.len(), &chain[3]["id"]), (4, &last["id"]));
    for [run, next] in chain.array_windows() {
        assert_eq!(fields(run, &["status", "state", "nextRunId"]), json!(["continued_as_new", "worked", next["id"]]));
        assert_eq!(fields(next, &["previousRunId", "firstRunId", "attempt"]), json!([run["id"], first, 1]));
    }
    assert_eq!(api.get(&format!("/v1/runs/{first}?wait=30s")).await["status"], "continued_as_new");
}

async fn a_retry_starts_from_the_top_with_the_same_keys(api: &Api) {
    let retry =
        json!({ "initialInterval": "50ms", "backoffCoefficient": 3, "maximumInterval": "200ms", "maximumAttempts": 4 });
    for (id, works_on) in [("retried", 4), ("given-up", 5)] {
        api.start_with("stubborn", json!({ "workflowId": id, "input": works_on, "retry": retry })).await;
    }
    let (last, chain) = (api.get("/v1/workflow-ids/retried?wait=30s").await, runs_of(api, "retried").await);
    let expected = json!([[1, "failed"], [2, "failed"], [3, "failed"], [4, "completed"]]);
    assert_eq!(pluck(&chain, &["attempt", "status"]), expected);
    assert!(chain[..3].iter().all(|run| run["error"]["message"] == text(&last["output"])), "{chain:?}");
    let pauses = chain.array_windows().map(|[run, next]| millis_between(&run["finishedAt"], &next["scheduledAt"]));
    assert_eq!(pauses.collect::<Vec<_>>(), [50, 150, 200]);

    let last = api.get("/v1/workflow-ids/given-up?wait=30s").await;
    assert_eq!(fields(&last, &["attempt", "status", "nextRunId"]), json!([4, "failed", null]));
}

async fn a_cron_ticks_until_it_is_cancelled(api: &Api) {
    let mut id = api.start_with("key", json!({ "workflowId": "ticks", "cron": "* * * * * *" })).await;
    let mut ticks = Vec::new();
    for _ in 0..2 {
        let run = api.ended(&id).await;
        assert_eq!(fields(&run, &["status", "cron"]), json!(["completed", "* * * * * *"]));
        let [accepted, due, begun] = ["startedAt", "scheduledAt", "firstStartedAt"].map(|field| &run[field]);
        assert!(millis_between(accepted, due) <= 1000 && text(due) <= text(begun), "{run}");
        assert_eq!(millis_between(&json!("2020-01-01T00:00:00Z"), due) % 1000, 0, "{run}");
        id = text(&run["nextRunId"]).to_owned();
        ticks.push(run);
    }
    assert!(ticks[0]["output"] != ticks[1]["output"] && ticks[0]["scheduledAt"] != ticks[1]["scheduledAt"]);
    let (status, run) = api.post_json("/v1/workflow-ids/ticks/cancel", json!({})).await;
    assert!(status < 300, "{run}");
    assert_eq!(api.ended(text(&run["id"])).await["nextRunId"], Value::Null);

    let new_year = json!({ "cron": "30 0 0 1 1 *", "timezone": "Asia/Tokyo" });
    let run = api.get(&format!("/v1/runs/{}", api.start_with("key", new_year).await)).await;
    assert!(run["waitingFor"] == "delay" && text(&run["scheduledAt"]).contains("-12-31T15:00:30"), "{run}");
}

async fn a_delay_holds_the_run_back(api: &Api) {
    let later = api.start_with("key", json!({ "delay": "1h" })).await;
    let soon = api.ended(&api.start_with("key", json!({ "delay": "300ms" })).await).await;
    assert!(soon["status"] == "completed" && millis_between(&soon["startedAt"], &soon["firstStartedAt"]) >= 300);
    let later = api.get(&format!("/v1/runs/{later}")).await;
    assert_eq!(fields(&later, &["status", "waitingFor"]), json!(["queued", "delay"]));
    assert_eq!(millis_between(&later["startedAt"], &later["scheduledAt"]), 3_600_000);
}

#[track_caller]
fn assert_timed_out(run: &Value, timeout: &str) {
    assert_eq!(json!([run["status"], run["state"], run["error"]["code"]]), json!(["timed_out", "failed", "TIMED_OUT"]));
    assert!(text(&run["error"]["message"]).contains(timeout), "{run}");
}

async fn run_and_execution_timeouts_end_a_waiting_run(api: &Api) {
    let overridden = api.start_with("hasty", json!({ "runTimeout": "1h" })).await;
    let run = api.ended(&api.start_with("hasty", json!({ "delay": "200ms" })).await).await;
    assert_timed_out(&run, "runTimeout");
    assert!(millis_between(&run["startedAt"], &run["finishedAt"]) >= 300, "{run}");
    api.waits_in(&overridden, "end").await;

    let retry = json!({ "initialInterval": "10ms", "backoffCoefficient": 1 });
    api.start_with("hasty", json!({ "workflowId": "bounded", "retry": retry, "executionTimeout": "3s" })).await;
    let (last, chain) = (api.get("/v1/workflow-ids/bounded?wait=30s").await, runs_of(api, "bounded").await);
    assert_timed_out(&chain[0], "runTimeout");
    // The last run may reach its own timeout when too little time is left for another.
    let total = millis_between(&chain[0]["startedAt"], &last["finishedAt"]);
    assert!(chain.len() > 1 && last["status"] == "timed_out" && last["nextRunId"].is_null() && total >= 2990, "{last}");

    api.start_with("countdown", json!({ "workflowId": "endless", "input": 1e6, "executionTimeout": "500ms" })).await;
    assert_timed_out(&api.get("/v1/workflow-ids/endless?wait=30s").await, "executionTimeout");
}

async fn active_and_task_timeouts_count_only_work(api: &Api) {
    let code =
        "await step.sleep('nap', '2100ms'); await step.run('hang', () => new Promise((end) => setTimeout(end, 1e6)))";
    let active = api.start_with("evaluate", json!({ "input": code, "activeTimeout": "2s" })).await;
    let run =
        api.ended(&api.start_with("evaluate", json!({ "input": "for (;;);", "taskTimeout": "50ms" })).await).await;
    assert!(run["error"]["code"] == "TASK_TIMEOUT" && run["durationMs"].as_u64().unwrap() < 10_000, "{run}");

    let run = api.ended(&active).await;
    assert_timed_out(&run, "activeTimeout");
    assert_eq!(fields(&api.list(&active, "steps").await[0], &["name", "status"]), json!(["nap", "completed"]));
    assert!(run["durationMs"].as_u64().unwrap() >= 3000, "{run}");
}

async fn lists_take_a_query_and_a_parent(api: &Api) {
    let code = "const open = await step.start('open', 'gate', null, { workflowId: 'a \"quoted\" AND id' });
        await step.sleep('apart', 5);
        return [open, await step.start('closed', 'echo')]";
    let parent = api.start("evaluate", json!(code)).await;
    let children = api.output(&parent).await;
    let (open, closed) = (text(&children[0]), text(&children[1]));
    let between = api.ended(closed).await["startedAt"].take();
    until("the open child sleeps", async || {
        Some(api.runs(&format!("parentRunId={parent}&status=sleeping")).await).filter(|runs| runs.len() == 1)
    })
    .await;
    assert_eq!(pluck(&api.runs(&format!("parentRunId={parent}")).await, &["id"]), json!([[closed], [open]]));
    for (condition, expected) in [
        ("status = \"completed\"".to_owned(), json!([[closed]])),
        ("state = running AND workflow = 'gate' AND origin = workflow".to_owned(), json!([[open]])),
        ("workflowId = \"a \\\"quoted\\\" AND id\"".to_owned(), json!([[open]])),
        (format!("startedAt >= {between}"), json!([[closed]])),
        (format!("startedAt < {between}"), json!([[open]])),
        ("workflow = gate AND status = completed".to_owned(), json!([])),
    ] {
        let query = format!("parentRunId = \"{parent}\" AND {condition}");
        let query: String = url::form_urlencoded::byte_serialize(query.as_bytes()).collect();
        assert_eq!(pluck(&api.runs(&format!("query={query}")).await, &["id"]), expected, "{condition}");
    }
}
