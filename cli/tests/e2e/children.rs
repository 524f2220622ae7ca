//! Runs that start, await and signal other runs.

use futures_util::future::join_all;
use serde_json::{Value, json};
use stepwell_testbed::{Api, until};

use crate::checks::{dev_with, fields, restart_from_the_store, side_by_side, text};
use crate::pluck;

const WORKFLOWS: &str = include_str!("children.ts");

/// Waits until the latest run of the workflow id is waiting, and returns the run's id.
async fn waiting(api: &Api, workflow_id: &str) -> String {
    let id = async || {
        let (_, run) = api.read(&format!("/v1/workflow-ids/{workflow_id}")).await;
        (run["status"] == "sleeping").then(|| text(&run["id"]).to_owned())
    };
    until(&format!("{workflow_id} waits"), id).await
}

/// Makes the calls from a parent run, and returns what each call returned or threw.
async fn call(api: &Api, calls: Value) -> Value {
    api.output(&api.start("calls", calls).await).await
}

async fn control(api: &Api, id: &str, action: &str) {
    let (status, answer) = api.post_json(&format!("/v1/runs/{id}/{action}"), json!({})).await;
    assert!(status < 300, "{answer}");
}

#[tokio::test]
async fn a_parent_receives_every_outcome_of_its_children() {
    let dev = dev_with(WORKFLOWS).await;
    side_by_side!(&dev.api =>
        each_end_of_a_child_settles_the_call,
        a_call_follows_the_chain_of_its_child,
        refused_and_replaced_children_settle_the_call,
        calls_that_could_never_end_are_refused,
        a_child_may_end_while_its_parent_is_suspending,
        a_workflow_can_call_itself,
        the_end_of_a_parent_reaches_only_the_children_that_it_awaits,
        large_inputs_and_outputs_pass,
        a_step_sends_its_event_or_signal_once,
        a_signal_without_an_open_run_to_receive_it_is_refused,
    );
}

async fn each_end_of_a_child_settles_the_call(api: &Api) {
    let names = ["completes", "fails", "cancelled", "terminated"];
    let mut calls = names.map(|name| json!({ "to": "gate", "workflowId": name })).to_vec();
    calls.push(json!({ "to": "gate", "workflowId": "late", "runTimeout": "100ms" }));
    let parent = api.start("calls", json!(calls)).await;
    let ids = join_all(names.map(|name| waiting(api, name))).await;
    assert_eq!(api.waits_in(&parent, "call").await["waitingOn"], "run");
    let child = api.get(&format!("/v1/runs/{}", ids[0])).await;
    assert_eq!(fields(&child, &["parentRunId", "origin", "originRef"]), json!([parent, "workflow", parent]));

    control(api, &ids[3], "terminate").await;
    control(api, &ids[2], "cancel").await;
    api.signal(&ids[1], "end", json!("fail")).await;
    api.signal(&ids[0], "end", json!("well")).await;
    let (output, late) = (api.output(&parent).await, api.get("/v1/workflow-ids/late").await);
    let expected = json!([
        "well",
        { "failed": "WORKFLOW_FAILED", "status": "failed", "runId": ids[1] },
        { "failed": "CANCELLED", "status": "cancelled", "runId": ids[2] },
        { "failed": "TERMINATED", "status": "terminated", "runId": ids[3] },
        { "failed": "TIMED_OUT", "status": "timed_out", "runId": late["id"] },
    ]);
    assert_eq!(output, expected);
    let steps = api.list(&parent, "steps").await;
    assert_eq!(pluck(&steps[..2], &["status", "childRunId"]), json!([["completed", ids[0]], ["failed", ids[1]]]));

    let uncaught = api.run("evaluate", json!("await step.call('child', 'flaky', { retries: 0 })")).await;
    assert!(uncaught["error"]["code"] == "CHILD_FAILED", "{uncaught}");
    assert!(text(&uncaught["error"]["message"]).contains("try 1 failed"), "{uncaught}");
}

async fn a_call_follows_the_chain_of_its_child(api: &Api) {
    let calls =
        json!([{ "to": "gate", "workflowId": "chain" }, { "to": "second-try", "retry": { "initialInterval": 10 } }]);
    let parent = api.start("calls", calls).await;
    waiting(api, "chain").await;
    for ending in ["continue", "continue", "at last"] {
        assert_eq!(api.post_json("/v1/workflow-ids/chain/signals/end", json!(ending)).await.0, 202);
    }
    assert_eq!(api.output(&parent).await, json!(["at last", parent]));
    assert_eq!(api.runs(&format!("parentRunId={parent}")).await.len(), 5);
}

async fn refused_and_replaced_children_settle_the_call(api: &Api) {
    let with = |policy: &str| json!({ "to": "gate", "workflowId": "contested", "conflictPolicy": policy });
    let first = api.start("calls", json!([with("fail"), with("use_existing")])).await;
    let replaced = waiting(api, "contested").await;
    api.waits_in(&first, "call").await;
    let expected = json!([{ "refused": "WORKFLOW_ID_IN_USE", "runId": replaced }]);
    assert_eq!(call(api, json!([with("fail")])).await, expected);

    let second = api.start("calls", json!([with("terminate_existing")])).await;
    let terminated = json!({ "failed": "TERMINATED", "status": "terminated", "runId": replaced });
    assert_eq!(api.output(&first).await, json!([terminated, terminated]));
    let successor = waiting(api, "contested").await;

    // Cancelling a parent that only joined an existing child does not cancel the child.
    let joiner = api.start("calls", json!([with("use_existing")])).await;
    api.waits_in(&joiner, "call").await;
    control(api, &joiner, "cancel").await;
    assert_eq!(api.ended(&joiner).await["status"], "cancelled");
    api.signal(&successor, "end", json!("well")).await;
    assert_eq!(api.output(&second).await, json!(["well"]));

    let again = json!([{ "to": "gate", "workflowId": "contested", "reusePolicy": "reject_duplicate" }]);
    assert_eq!(call(api, again).await, json!([{ "refused": "WORKFLOW_ID_REUSED", "runId": successor }]));
    assert_eq!(call(api, json!([{ "to": "missing" }])).await, json!([{ "refused": "WORKFLOW_NOT_FOUND" }]));
}

async fn calls_that_could_never_end_are_refused(api: &Api) {
    for policy in ["fail", "use_existing", "terminate_existing"] {
        let own = json!([{ "to": "gate", "workflowId": "own", "conflictPolicy": policy }]);
        let output = api.output(&api.start_with("calls", json!({ "workflowId": "own", "input": own })).await).await;
        assert!(output[0]["refused"].is_string(), "{policy}: {output}");
    }
    let back = json!([{ "to": "gate", "workflowId": "circle", "conflictPolicy": "use_existing" }]);
    let options = json!({ "workflowId": "circle", "input": [{ "to": "calls", "input": back }] });
    let output = api.output(&api.start_with("calls", options).await).await;
    assert!(output[0][0]["refused"].is_string(), "{output}");
}

async fn a_child_may_end_while_its_parent_is_suspending(api: &Api) {
    for millis in (0..60).step_by(3) {
        let ids = join_all([millis, millis + 1].map(|millis| api.start("racer", json!(millis)))).await;
        assert_eq!(join_all(ids.iter().map(|id| api.output(id))).await, [millis * 2, millis * 2 + 2]);
    }
}

async fn a_workflow_can_call_itself(api: &Api) {
    assert_eq!(api.output(&api.start("fibonacci", json!(7)).await).await, 13);
    assert_eq!(api.runs("workflow=fibonacci").await.len(), 41);
}

async fn the_end_of_a_parent_reaches_only_the_children_that_it_awaits(api: &Api) {
    for (action, own, of_children) in [
        ("cancel", "cancelled", "cancelled"),
        ("terminate", "terminated", "terminated"),
        ("signals/leave", "completed", "cancelled"),
    ] {
        let parent = api.start("family", json!(format!("family-{own}"))).await;
        let ids = ["detached", "child", "grandchild"].map(|member| format!("family-{own}-{member}"));
        let ids = join_all(ids.iter().map(|id| waiting(api, id))).await;
        control(api, &parent, action).await;
        let runs = join_all([&parent, &ids[1], &ids[2]].map(|id| api.ended(id))).await;
        assert_eq!(pluck(&runs, &["status"]), json!([[own], [of_children], [of_children]]), "{action}");
        api.signal(&ids[0], "end", json!("undisturbed")).await;
        assert_eq!(api.output(&ids[0]).await, "undisturbed", "{action}");
    }
}

async fn large_inputs_and_outputs_pass(api: &Api) {
    let inputs = [32 * 1024 - 2, 32 * 1024, 1_500_000].map(|bytes| "x".repeat(bytes));
    let calls = inputs.iter().map(|input| json!({ "to": "echo", "input": input })).collect();
    assert!(call(api, calls).await == json!(inputs));
}

async fn a_step_sends_its_event_or_signal_once(api: &Api) {
    let listener = api.start_with("listener", json!({ "workflowId": "listener" })).await;
    let body = json!({ "text": "x".repeat(50_000) });
    let targets = json!([listener, "listener", { "runId": listener }, { "workflowId": "listener" }]);
    let sender = api.start("sender", json!({ "body": body, "targets": targets })).await;
    api.output(&sender).await;
    api.signal(&listener, "item", json!("end")).await;
    assert!(api.output(&listener).await == json!([body, 0, 1, 2, 3, body, null]));
    let reporters = api.runs("workflow=reporter").await;
    assert!(reporters.len() == 1 && api.output(text(&reporters[0]["id"])).await == body);
}

async fn a_signal_without_an_open_run_to_receive_it_is_refused(api: &Api) {
    let closed = api.ended(&api.start_with("double", json!({ "workflowId": "closed" })).await).await["id"].take();
    // A list waits until the store has the run, and after that the scheduler may drop the run from memory.
    api.runs("workflowId=closed").await;
    let refusals = api.output(&api.start("misdirected", json!([closed, "closed", "nobody"])).await).await;
    assert_eq!(
        pluck(refusals.as_array().unwrap(), &["refused"]),
        json!([["RUN_CLOSED"], ["RUN_CLOSED"], ["RUN_NOT_FOUND"]])
    );
}

#[tokio::test]
async fn calls_with_one_idempotency_key_share_a_run_also_one_that_only_the_store_knows() {
    let mut dev = dev_with(WORKFLOWS).await;
    let batch = |to: &str, key: &str, input: Value| vec![json!({ "to": to, "input": input, "idempotencyKey": key }); 5];
    let large = json!("x".repeat(50_000));
    let finished = [batch("echo", "worked", large.clone()), batch("flaky", "failed", json!({ "retries": 0 }))].concat();
    let results = call(&dev.api, json!(finished)).await;
    let failure = json!({ "failed": "STEP_FAILED", "status": "failed", "runId": results[5]["runId"] });
    assert!(results == json!([vec![large; 5], vec![failure; 5]].concat()));
    assert!(call(&dev.api, json!(finished)).await == results);

    let open = json!(batch("gate", "open", Value::Null));
    let parents = join_all([(); 2].map(|()| dev.api.start("calls", open.clone()))).await;
    join_all(parents.iter().map(|id| dev.api.waits_in(id, "call"))).await;
    let gate = dev.api.runs("workflow=gate").await[0]["id"].take();
    dev.api.waits_in(text(&gate), "end").await;
    restart_from_the_store(&mut dev).await;

    assert!(call(&dev.api, json!(finished)).await == results);
    dev.api.signal(text(&gate), "end", json!("shared")).await;
    for parent in &parents {
        assert_eq!(dev.api.output(parent).await, json!(vec!["shared"; 5]));
    }
    assert_eq!(dev.api.runs("origin=workflow").await.len(), 3);
}

#[tokio::test]
async fn children_beyond_the_limit_on_open_waits_start_later() {
    let dev = dev_with(WORKFLOWS).await;
    let parent = dev.api.start("brood", json!(2050)).await;
    assert_eq!(dev.api.output(&parent).await, 2050);
    assert_eq!(dev.api.runs(&format!("parentRunId={parent}")).await.len(), 2050);
}
