//! Cancel, terminate, pause, resume and undo.

use super::*;

#[tokio::test]
async fn runs_are_cancelled_terminated_paused_and_undone() {
    let dev = dev_with_plan_workflow(&[]).await;
    let api = &dev.api;
    side_by_side!(api =>
        cancel_makes_every_wait_throw,
        code_can_handle_a_cancel,
        cancel_aborts_a_running_step,
        cancel_keeps_the_result_of_a_step_that_worked,
        cancel_waits_for_a_child,
        cancel_reaches_runs_that_are_delayed_or_paused,
        terminate_runs_no_more_code,
        pause_lets_a_step_finish_and_starts_no_other,
        pause_keeps_timers_and_signals,
        undos_run_newest_first_and_continue_after_a_failure,
        undo_waits_for_a_running_step,
        timeouts_run_the_undos,
        only_terminate_changes_the_outcome_while_undos_run,
        the_first_of_racing_outcomes_wins,
    );
}

async fn cancel_makes_every_wait_throw(api: &Api) {
    for (wait, status) in [
        (json!({ "name": "wait", "sleep": "1d" }), "sleeping"),
        (json!({ "name": "wait", "signal": true }), "sleeping"),
        (json!({ "name": "wait", "approval": true }), "held"),
    ] {
        let steps = json!([{ "name": "a", "undo": "200" }, wait, { "name": "never" }]);
        let plan = Plan::start_with(api, steps, json!({ "input": { "after": "throw" } })).await;
        plan.reaches(status).await;
        let asked = act_with(api, &plan.id, "cancel", json!({ "reason": "out of stock" })).await;
        assert_eq!(asked["cancelRequested"], true);
        let error = plan.ends("cancelled").await["error"].take();
        assert!(error["code"] == "CANCELLED" && error["message"].as_str().unwrap().contains("out of stock"), "{error}");
        plan.assert_sent("a clean-up undo-a");
        assert_eq!(plan.bodies("clean-up"), ["CancelledError"]);
    }
}

async fn code_can_handle_a_cancel(api: &Api) {
    let steps = json!([{ "name": "a", "undo": "200" }, { "name": "b", "do": "503", "options": { "backoff": "1h" } }]);
    let plan = Plan::start_with(api, steps, json!({ "input": { "after": "return" } })).await;
    assert_eq!(plan.reaches("sleeping").await["waitingOn"], "retry");
    plan.act("cancel").await;
    assert_eq!(plan.ends("completed").await["output"], "handled");
    plan.assert_sent("a b clean-up");
}

async fn cancel_aborts_a_running_step(api: &Api) {
    let steps = json!([{ "name": "a", "do": "hang", "heeds": true, "undo": "200" }, { "name": "never" }]);
    let plan = Plan::start(api, steps).await;
    plan.has_sent("a").await;
    plan.act("cancel").await;
    plan.ends("cancelled").await;
    // The step is undone because its request may have taken effect.
    plan.assert_sent("a undo-a");
    assert_eq!(plan.bodies("undo-a"), [Value::Null]);
}

async fn cancel_keeps_the_result_of_a_step_that_worked(api: &Api) {
    let steps = json!([{ "name": "a", "lingers": true, "do": "gate", "undo": "200" }, { "name": "never" }]);
    let plan = Plan::start(api, steps).await;
    plan.has_sent("before-a").await;
    plan.act("cancel").await;
    plan.has_sent("a").await;
    assert_eq!(plan.run().await["status"], "running");
    plan.ledger.open_gate();
    plan.ends("cancelled").await;
    plan.assert_sent("before-a a undo-a");
    assert_eq!(plan.bodies("undo-a"), ["a done"]);
    assert_eq!(plan.steps(&["kind", "output"]).await[0], json!(["run", "a done"]));
}

async fn cancel_waits_for_a_child(api: &Api) {
    let child = json!({ "steps": [{ "name": "a", "undo": "gate" }, { "name": "b", "do": "hang", "heeds": true }] });
    let steps = json!([{ "name": "child", "child": child }]);
    let plan = Plan::start_with(api, steps, json!({ "input": { "after": "throw" } })).await;
    plan.has_sent("b").await;
    plan.act("cancel").await;
    plan.has_sent("undo-a").await;
    settle(api).await;
    plan.assert_sent("a b undo-a");
    plan.ledger.open_gate();
    plan.ends("cancelled").await;
    assert_eq!(plan.bodies("clean-up"), ["CancelledError"]);
    assert_eq!(pluck(&api.runs(&format!("parentRunId={}", plan.id)).await, &["status"]), json!([["cancelled"]]));
}

async fn cancel_reaches_runs_that_are_delayed_or_paused(api: &Api) {
    let options = json!({ "delay": "1h", "input": { "after": "throw" } });
    let delayed = Plan::start_with(api, json!([{ "name": "never" }]), options).await;
    assert_eq!(delayed.act("cancel").await["status"], "cancelled");

    let paused = Plan::start(api, json!([{ "name": "a", "undo": "200" }, { "name": "go", "signal": true }])).await;
    paused.reaches("sleeping").await;
    assert_eq!(paused.act("pause").await["status"], "paused");
    paused.act("cancel").await;
    paused.ends("cancelled").await;
    paused.assert_sent("a undo-a");
    delayed.assert_sent("");
}

async fn terminate_runs_no_more_code(api: &Api) {
    let steps = json!([{ "name": "a", "undo": "200" }, { "name": "b", "do": "gate", "undo": "200" }, { "name": "c" }]);
    let plan = Plan::start_with(api, steps, json!({ "input": { "after": "return" }, "retry": {} })).await;
    plan.has_sent("b").await;
    let run = act_with(api, &plan.id, "terminate", json!({ "reason": "stuck" })).await;
    assert_eq!(
        json!([run["status"], run["error"]["code"], run["nextRunId"]]),
        json!(["terminated", "TERMINATED", null])
    );
    plan.ledger.open_gate();
    settle(api).await;
    plan.assert_sent("a b");
    assert_eq!(plan.steps(&["status", "recovery"]).await, json!([["completed", null], ["cancelled", "unknown"]]));
}

async fn pause_lets_a_step_finish_and_starts_no_other(api: &Api) {
    let plan = Plan::start(api, json!([{ "name": "a", "do": "gate" }, { "name": "b" }])).await;
    plan.has_sent("a").await;
    plan.act("pause").await;
    settle(api).await;
    plan.ledger.open_gate();
    until("the step finishes", async || (plan.steps(&["status"]).await[0][0] == "completed").then_some(())).await;
    settle(api).await;
    assert_eq!(plan.reaches("paused").await["state"], "held");
    plan.assert_sent("a");
    plan.act("resume").await;
    assert_eq!(plan.ends("completed").await["restarts"], 0);
    plan.assert_sent("a b");
}

async fn pause_keeps_timers_and_signals(api: &Api) {
    let waits = json!([{ "name": "go", "signal": true }, { "name": "nap", "sleep": "1s" }]);
    let plan = Plan::start(api, json!([waits, { "name": "a" }])).await;
    plan.reaches("sleeping").await;
    plan.act("pause").await;
    act_with(api, &plan.id, "signals/go", json!(7)).await;
    api.run("nap", json!("1100ms")).await;
    assert_eq!(plan.run().await["status"], "paused");
    plan.assert_sent("");
    plan.act("resume").await;
    assert_eq!(plan.ends("completed").await["output"], json!([[7, null], "a done"]));
}

async fn undos_run_newest_first_and_continue_after_a_failure(api: &Api) {
    let steps = json!([
        { "name": "a", "undo": "503,200" },
        { "name": "b", "undo": "503", "options": { "retries": 2 } },
        { "name": "c", "undo": "hang", "options": { "retries": 0, "timeout": "3s" } },
        { "name": "lost", "do": "drop", "key": "none", "undo": "200", "optional": true },
        { "name": "refused", "do": "422", "undo": "200" },
    ]);
    let plan = Plan::start(api, steps).await;
    let run = plan.ends("failed").await;
    assert_eq!((&run["error"]["message"], &run["failedUndos"]), (&json!("status 422"), &json!(2)));
    plan.assert_sent("a b c lost refused undo-lost undo-c undo-b undo-b undo-b undo-a undo-a");
    let undos = json!([
        ["undo", "lost", "completed", 1],
        ["undo", "c", "failed", 1],
        ["undo", "b", "failed", 3],
        ["undo", "a", "completed", 2]
    ]);
    assert_eq!(json!(plan.steps(&["kind", "name", "status", "attempts"]).await.as_array().unwrap()[5..]), undos);
    assert_eq!((plan.bodies("undo-lost"), plan.bodies("undo-a")), (vec![Value::Null], vec![json!("a done"); 2]));
    let keys = plan.keys("undo-a");
    assert!(keys[0] == keys[1] && keys[0] != plan.keys("a")[0] && keys[0] != plan.keys("undo-b")[0]);
}

async fn undo_waits_for_a_running_step(api: &Api) {
    let both = json!([{ "name": "slow", "do": "gate", "undo": "200" }, { "name": "refused", "do": "422" }]);
    let plan = Plan::start(api, json!([{ "name": "a", "undo": "200" }, both])).await;
    let undoing = async || plan.timeline().await.into_iter().find(|event| event["type"] == "undoing");
    until("the run has failed", undoing).await;
    settle(api).await;
    plan.assert_sent("a slow refused");
    plan.ledger.open_gate();
    plan.ends("failed").await;
    plan.assert_sent("a slow refused undo-slow undo-a");
    assert_eq!(plan.bodies("undo-slow"), ["slow done"]);
}

async fn timeouts_run_the_undos(api: &Api) {
    let check = async |timeout: &str, last: Value, pauses: bool, sent: &str| {
        let options = json!({ timeout: "4s", "input": { "after": "return" } });
        let plan = Plan::start_with(api, json!([{ "name": "a", "undo": "503,200" }, last]), options).await;
        if pauses {
            plan.reaches("sleeping").await;
            plan.act("pause").await;
        }
        let error = plan.ends("timed_out").await["error"].take();
        assert!(error["code"] == "TIMED_OUT" && error["message"].as_str().unwrap().contains(timeout), "{error}");
        plan.assert_sent(sent);
        assert!(plan.bodies("undo-b").iter().all(Value::is_null));
    };
    let (asleep, stuck) = (json!({ "name": "b", "sleep": "1d" }), json!({ "name": "b", "do": "hang", "undo": "200" }));
    tokio::join!(
        check("runTimeout", asleep.clone(), false, "a undo-a undo-a"),
        check("runTimeout", asleep.clone(), true, "a undo-a undo-a"),
        check("executionTimeout", asleep, false, "a undo-a undo-a"),
        check("runTimeout", stuck.clone(), false, "a b undo-b undo-a undo-a"),
        check("activeTimeout", stuck, false, "a b undo-b undo-a undo-a"),
    );
}

async fn only_terminate_changes_the_outcome_while_undos_run(api: &Api) {
    let check = async |options: Value, action: Option<&str>, status: &str, sent: &str| {
        let steps =
            json!([{ "name": "a", "undo": "200" }, { "name": "b", "undo": "gate" }, { "name": "c", "do": "422" }]);
        let plan = Plan::start_with(api, steps, options).await;
        plan.has_sent("undo-b").await;
        match action {
            Some(action) => drop(plan.act(action).await),
            None => drop(api.run("nap", json!("4s")).await),
        }
        settle(api).await;
        plan.ledger.open_gate();
        assert_eq!(plan.ends(status).await["failedUndos"], Value::Null);
        settle(api).await;
        plan.assert_sent(sent);
    };
    tokio::join!(
        check(json!({}), Some("cancel"), "failed", "a b c undo-b undo-a"),
        check(json!({ "runTimeout": "4s" }), None, "failed", "a b c undo-b undo-a"),
        check(json!({}), Some("terminate"), "terminated", "a b c undo-b"),
    );
}

async fn the_first_of_racing_outcomes_wins(api: &Api) {
    let race = async |lead: usize| {
        let plan = Plan::start(api, json!([{ "name": "a", "do": "gate" }])).await;
        plan.has_sent("a").await;
        plan.ledger.open_gate();
        for _ in 0..lead {
            plan.run().await;
        }
        let (_, terminate) = tokio::join!(plan.refusal("cancel", json!({})), plan.refusal("terminate", json!({})));
        let run = api.ended(&plan.id).await;
        let expected =
            if run["status"] == "terminated" { json!([200, "TERMINATED"]) } else { json!([409, "RUN_CLOSED"]) };
        assert_eq!(terminate, expected, "{run}");
        for action in ["cancel", "terminate", "pause", "resume"] {
            assert_eq!(plan.refusal(action, json!({})).await, json!([409, "RUN_CLOSED"]), "{action}");
        }
        settle(api).await;
        assert_eq!(plan.run().await, run);
        let mut endings = plan.timeline().await;
        endings.retain(|event| matches!(event["type"].as_str(), Some("completed" | "cancelled" | "terminated")));
        assert_eq!(pluck(&endings, &["type"]), json!([[run["status"]]]));
    };
    future::join_all((0..8).map(race)).await;
}
