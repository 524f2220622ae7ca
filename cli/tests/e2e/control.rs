//! Cancel, terminate, pause, resume, rerun, reset and undo.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, resume_unwind};

use futures_util::FutureExt;
use futures_util::future::{self, LocalBoxFuture};
use serde_json::{Value, json};
use stepwell_testbed::{Api, Dev, Ledger, Received, Signal, until};

use crate::{dev, pluck};

pub async fn post(api: &Api, path: &str, body: Value) -> (u16, Value) {
    Api::send(api.post(path).json(&body)).await
}

pub fn id_of(object: &Value) -> String {
    object["id"].as_str().unwrap_or_else(|| panic!("{object} has no id")).to_owned()
}

pub fn body(request: &Received) -> Value {
    serde_json::from_slice(&request.body).unwrap()
}

/// With options beside the input. Gives the run's id.
pub async fn start(api: &Api, workflow: &str, body: Value) -> String {
    id_of(&post(api, &format!("/v1/workflows/{workflow}/runs"), body).await.1)
}

/// Gives the run, which for a rerun or a reset is the new one.
pub async fn act(api: &Api, id: &str, action: &str) -> Value {
    act_with(api, id, action, json!({})).await
}

async fn act_with(api: &Api, id: &str, action: &str, body: Value) -> Value {
    let (status, run) = post(api, &format!("/v1/runs/{id}/{action}"), body).await;
    assert!(matches!(status, 200 | 202), "{action} gave {status}: {run}");
    run
}

/// Lets each check come to its end, so that one failure hides no other.
pub async fn side_by_side<const N: usize>(checks: [LocalBoxFuture<'_, ()>; N]) {
    let outcomes = future::join_all(checks.map(|check| AssertUnwindSafe(check).catch_unwind())).await;
    outcomes.into_iter().for_each(|outcome| outcome.unwrap_or_else(|panic| resume_unwind(panic)));
}

async fn engine(arguments: &[&str]) -> Dev {
    let dev = dev(arguments).await;
    dev.api.deploy(&[("control.ts", include_str!("control.ts"))]).await;
    dev
}

/// A run of the workflow `plan`, with a ledger of its own.
struct Plan<'a> {
    api: &'a Api,
    ledger: Ledger,
    id: String,
}

impl<'a> Plan<'a> {
    async fn start(api: &'a Api, steps: Value) -> Self {
        Self::start_with(api, steps, json!({})).await
    }

    async fn start_with(api: &'a Api, steps: Value, mut options: Value) -> Self {
        let ledger = Ledger::start().await;
        (options["input"]["url"], options["input"]["steps"]) = (json!(ledger.url), steps);
        Self { api, ledger, id: start(api, "plan", options).await }
    }

    async fn act(&self, action: &str) -> Value {
        act(self.api, &self.id, action).await
    }

    /// The status and the code.
    async fn refusal(&self, action: &str, body: Value) -> Value {
        let (status, answer) = post(self.api, &format!("/v1/runs/{}/{action}", self.id), body).await;
        json!([status, answer["error"]["code"]])
    }

    /// Follows the new run from here on, and gives the old one's id.
    async fn redo(&mut self, action: &str, body: Value) -> String {
        let new = id_of(&act_with(self.api, &self.id, action, body).await);
        std::mem::replace(&mut self.id, new)
    }

    async fn run(&self) -> Value {
        self.api.get(&format!("/v1/runs/{}", self.id)).await
    }

    async fn reaches(&self, status: &str) -> Value {
        self.api.reaches(&self.id, status).await
    }

    async fn ends(&self, status: &str) -> Value {
        let run = self.api.ended(&self.id).await;
        assert_eq!(run["status"], status, "{run} after {:?}", self.ledger.counts());
        run
    }

    async fn steps(&self, fields: &[&str]) -> Value {
        pluck(&self.api.list(&self.id, "steps").await, fields)
    }

    async fn timeline(&self) -> Vec<Value> {
        self.api.list(&self.id, "timeline").await
    }

    async fn has_sent(&self, name: &str) {
        self.ledger.has_received(&format!("/{name}"), 1).await;
    }

    /// All that the ledger has had, with spaces between, in any order.
    #[track_caller]
    fn assert_sent(&self, names: &str) {
        let mut expected = HashMap::new();
        names.split_whitespace().for_each(|name| *expected.entry(format!("/{name}")).or_default() += 1);
        assert_eq!(self.ledger.counts(), expected);
    }

    fn bodies(&self, name: &str) -> Vec<Value> {
        self.ledger.received(&format!("/{name}")).iter().map(body).collect()
    }

    fn keys(&self, name: &str) -> Vec<String> {
        let requests = self.ledger.received(&format!("/{name}"));
        requests.iter().map(|request| request.header("idempotency-key").unwrap().to_owned()).collect()
    }
}

/// Returns once the engine has carried a later run through a timer and a request, so what was due before has been done.
async fn settle(api: &Api) {
    Plan::start(api, json!([{ "name": "nap", "sleep": "300ms" }, { "name": "a" }])).await.ends("completed").await;
}

#[tokio::test]
async fn runs_are_cancelled_terminated_paused_and_undone() {
    let dev = engine(&[]).await;
    let api = &dev.api;
    side_by_side([
        cancel_makes_every_wait_throw(api).boxed_local(),
        code_can_handle_a_cancel(api).boxed_local(),
        cancel_aborts_a_running_step(api).boxed_local(),
        cancel_keeps_the_result_of_a_step_that_worked(api).boxed_local(),
        cancel_waits_for_a_child(api).boxed_local(),
        cancel_reaches_runs_that_are_delayed_or_paused(api).boxed_local(),
        terminate_runs_no_more_code(api).boxed_local(),
        pause_lets_a_step_finish_and_begins_no_other(api).boxed_local(),
        pause_keeps_timers_and_signals(api).boxed_local(),
        undos_go_newest_first_and_past_a_failed_one(api).boxed_local(),
        undo_waits_for_a_running_step(api).boxed_local(),
        timeouts_undo(api).boxed_local(),
        an_ending_stands_while_undos_run(api).boxed_local(),
        the_first_of_racing_outcomes_stands(api).boxed_local(),
    ])
    .await;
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
    // The request may have taken effect.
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

async fn pause_lets_a_step_finish_and_begins_no_other(api: &Api) {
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

async fn undos_go_newest_first_and_past_a_failed_one(api: &Api) {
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

async fn timeouts_undo(api: &Api) {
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

async fn an_ending_stands_while_undos_run(api: &Api) {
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

async fn the_first_of_racing_outcomes_stands(api: &Api) {
    let race = async |lead: usize| {
        let plan = Plan::start(api, json!([{ "name": "a", "do": "gate" }])).await;
        plan.has_sent("a").await;
        plan.ledger.open_gate();
        for _ in 0..lead {
            plan.run().await;
        }
        let (_, terminate) = tokio::join!(plan.refusal("cancel", json!({})), plan.refusal("terminate", json!({})));
        let run = api.ended(&plan.id).await;
        let expected = if run["status"] == "terminated" { json!([200, null]) } else { json!([409, "RUN_CLOSED"]) };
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

#[tokio::test]
async fn runs_are_rerun_and_reset() {
    let dev = engine(&[]).await;
    let api = &dev.api;
    side_by_side([
        rerun_repeats_everything_with_new_keys(api).boxed_local(),
        reset_goes_on_from_the_failure(api).boxed_local(),
        reset_goes_on_from_a_chosen_step(api).boxed_local(),
        reset_repeats_an_unknown_outcome_only_on_purpose(api).boxed_local(),
        reset_takes_the_place_of_an_open_run(api).boxed_local(),
        reset_matches_steps_by_name_on_a_new_version(api).boxed_local(),
        undone_steps_run_again_with_new_keys(api).boxed_local(),
    ])
    .await;
}

async fn rerun_repeats_everything_with_new_keys(api: &Api) {
    let options =
        json!({ "workflowId": "again", "reusePolicy": "reject_duplicate", "memo": { "a": 1 }, "runTimeout": "4s" });
    let mut plan = Plan::start_with(api, json!([{ "name": "a" }, { "name": "b", "do": "200,hang" }]), options).await;
    plan.ends("completed").await;
    let old = plan.redo("rerun", json!({})).await;
    for action in ["rerun", "reset"] {
        let (status, answer) = post(api, &format!("/v1/runs/{old}/{action}"), json!({})).await;
        assert_eq!((status, &answer["error"]["code"]), (409, &json!("WORKFLOW_ID_IN_USE")), "{action}");
    }
    let run = plan.ends("timed_out").await;
    let expected = json!([["again", { "a": 1 }, "rerun", old, plan.id]]);
    assert_eq!(pluck(&[run], &["workflowId", "memo", "origin", "originRef", "originalRunId"]), expected);
    plan.assert_sent("a b a b");
    assert_ne!(plan.keys("a")[0], plan.keys("a")[1]);
}

async fn reset_goes_on_from_the_failure(api: &Api) {
    let steps = json!([
        { "name": "a" },
        { "name": "handled", "do": "422,200", "optional": true },
        { "name": "go", "signal": true },
        { "name": "b", "do": "422,422,200" },
        { "name": "unread", "signal": true },
    ]);
    let mut plan =
        Plan::start_with(api, steps, json!({ "workflowId": "mend", "reusePolicy": "reject_duplicate" })).await;
    act_with(api, &plan.id, "signals/unread", json!(2)).await;
    act_with(api, &plan.id, "signals/go", json!(1)).await;
    plan.ends("failed").await;
    let original = plan.redo("reset", json!({})).await;
    plan.ends("failed").await;
    plan.redo("reset", json!({})).await;
    let run = plan.ends("completed").await;
    assert_eq!(run["output"], json!(["a done", "NonRetryableError", 1, "b done", 2]));
    assert_eq!((&run["workflowId"], &run["originalRunId"]), (&json!("mend"), &json!(original)));
    assert_eq!(plan.steps(&["recovery"]).await, json!([["replayed"], ["replayed"], ["replayed"], [null], [null]]));
    plan.assert_sent("a handled b b b");
    // A body has the clock and a random number.
    assert_eq!(plan.bodies("b"), vec![plan.bodies("b")[0].clone(); 3]);
    assert_eq!(plan.keys("b"), vec![plan.keys("b")[0].clone(); 3]);
    assert_eq!(api.ended(&original).await["status"], "failed");
}

async fn reset_goes_on_from_a_chosen_step(api: &Api) {
    let steps =
        json!([{ "name": "a" }, { "name": "b" }, { "name": "a" }, { "name": "go", "signal": true }, { "name": "c" }]);
    let mut plan = Plan::start(api, steps).await;
    act_with(api, &plan.id, "signals/go", json!(1)).await;
    let output = plan.ends("completed").await["output"].take();
    assert_eq!(plan.refusal("reset", json!({ "step": "a", "occurrence": 3 })).await, json!([404, "STEP_NOT_FOUND"]));
    assert_eq!(plan.refusal("reset", json!({ "occurrence": 2 })).await, json!([400, "INVALID_REQUEST"]));
    plan.redo("reset", json!({ "step": "a", "occurrence": 2 })).await;
    assert_eq!(plan.ends("completed").await["output"], output);
    plan.assert_sent("a b a c a c");
    let keys = plan.keys("a");
    assert!(keys[0] != keys[1] && keys[1] == keys[2], "{keys:?}");
}

async fn reset_repeats_an_unknown_outcome_only_on_purpose(api: &Api) {
    let lost = |optional| json!({ "name": "lost", "do": "drop,200", "key": "none", "optional": optional });
    let mut caught = Plan::start(api, json!([lost(true), { "name": "b", "do": "422,200" }])).await;
    caught.ends("failed").await;
    caught.redo("reset", json!({})).await;
    assert_eq!(caught.ends("completed").await["output"], json!(["OutcomeUnknown", "b done"]));
    caught.redo("reset", json!({ "step": "lost" })).await;
    assert_eq!(caught.ends("completed").await["output"], json!(["lost done", "b done"]));
    caught.assert_sent("lost b b lost b");

    let mut fatal = Plan::start(api, json!([{ "name": "a" }, lost(false)])).await;
    assert_eq!(fatal.ends("failed").await["error"]["code"], "OUTCOME_UNKNOWN");
    fatal.redo("reset", json!({})).await;
    fatal.ends("completed").await;
    fatal.assert_sent("a lost lost");

    let steps = json!([{ "name": "cut", "do": "hang,200", "key": "none", "optional": true }]);
    let mut open = Plan::start(api, steps).await;
    open.has_sent("cut").await;
    open.redo("reset", json!({})).await;
    assert_eq!(open.ends("completed").await["output"], json!(["OutcomeUnknown"]));
    open.assert_sent("cut");
}

async fn reset_takes_the_place_of_an_open_run(api: &Api) {
    let steps = json!([{ "name": "a", "undo": "200" }, { "name": "b", "do": "hang,200" }]);
    let mut plan = Plan::start_with(api, steps, json!({ "workflowId": "stuck" })).await;
    plan.has_sent("b").await;
    let old = plan.redo("reset", json!({})).await;
    assert_eq!(api.get(&format!("/v1/runs/{old}")).await["status"], "terminated");
    assert_eq!(plan.ends("completed").await, api.get("/v1/workflow-ids/stuck").await);
    plan.assert_sent("a b b");
    assert_eq!(plan.keys("b")[0], plan.keys("b")[1]);
}

async fn reset_matches_steps_by_name_on_a_new_version(api: &Api) {
    let deploy = async |before: &str, last: &str| {
        let code = format!(
            "import {{ workflow }} from 'stepwell';
             export default workflow({{ name: 'mended' }}, async ({{ step }}) => {{
                 {before};
                 const drawn = await step.run('draw', () => Math.random());
                 return step.run('last', () => {last}, {{ retries: 0 }});
             }});"
        );
        api.deploy(&[("mended.ts", &code)]).await;
    };
    deploy("", "drawn.no.such").await;
    let old = api.run("mended", Value::Null).await;
    deploy("await step.run('added', () => 1)", "drawn").await;
    let redo = async |action, version| {
        api.ended(&id_of(&act_with(api, &id_of(&old), action, json!({ "version": version })).await)).await
    };
    let drawn = api.list(&id_of(&old), "steps").await[0]["output"].take();
    for action in ["reset", "rerun"] {
        let (same, published) = (redo(action, "same").await, redo(action, "published").await);
        assert_eq!((&same["status"], &same["version"]), (&json!("failed"), &old["version"]), "{action}");
        assert_eq!(published["status"], "completed", "{action}: {published}");
        assert_eq!(published["output"] == drawn, action == "reset", "{action}");
    }
}

async fn undone_steps_run_again_with_new_keys(api: &Api) {
    for by_retry in [false, true] {
        let steps = json!([
            { "name": "kept" },
            { "name": "own", "undo": "200" },
            { "name": "named", "key": "named", "undo": "200" },
            { "name": "sent", "key": "another name", "undo": "200" },
            { "name": "last", "do": "422,200" },
        ]);
        let options = if by_retry { json!({ "retry": { "initialInterval": "10ms" } }) } else { json!({}) };
        let mut plan = Plan::start_with(api, steps, options).await;
        let failed = plan.ends("failed").await;
        match by_retry {
            true => plan.id = failed["nextRunId"].as_str().unwrap().to_owned(),
            false => drop(plan.redo("reset", json!({})).await),
        }
        plan.ends("completed").await;
        let kept = if by_retry { "kept kept" } else { "kept" };
        plan.assert_sent(&format!("{kept} own named sent last undo-sent undo-named undo-own own named sent last"));
        for (name, same) in [("kept", true), ("own", false), ("named", false), ("sent", false), ("last", true)] {
            let keys = plan.keys(name);
            assert_eq!(keys.first() == keys.last(), same, "{name}, by retry: {by_retry}");
        }
    }
}

#[tokio::test]
async fn a_late_report_revives_no_run_and_brings_no_retry() {
    let dev = engine(&["--no-executor"]).await;
    let mut executor = dev.executor(&[]).await;
    let mut plans = Vec::new();
    for (action, status) in [("cancel", "cancelled"), ("terminate", "terminated")] {
        for throws in [false, true] {
            let step = json!({ "name": "a", "do": "gate", "throws": throws, "options": { "backoff": "1s" } });
            let steps = json!([step, { "name": "nap", "sleep": "1s" }, { "name": "never" }]);
            plans.push((Plan::start_with(&dev.api, steps, json!({ "retry": {} })).await, action, status));
        }
    }
    // Its report would complete it.
    plans.push((Plan::start(&dev.api, json!([{ "name": "a", "do": "gate" }])).await, "terminate", "terminated"));
    future::join_all(plans.iter().map(|(plan, ..)| plan.has_sent("a"))).await;

    // The answers reach the executor before the news does.
    executor.signal(Signal::STOP);
    plans.iter().for_each(|(plan, ..)| plan.ledger.open_gate());
    let answers = future::join_all(plans.iter().map(|(plan, action, _)| plan.act(action))).await;
    executor.signal(Signal::CONT);
    dev.api.run("nap", json!("1500ms")).await;
    executor.signal(Signal::TERM);
    assert!(executor.exit().await.success());

    for ((plan, action, status), answer) in plans.iter().zip(answers) {
        let run = plan.ends(status).await;
        assert!(*action == "cancel" || run == answer, "{answer} became {run}");
        assert_eq!(plan.timeline().await.last().unwrap()["type"], *status);
        assert_eq!(plan.steps(&["attempts"]).await[0][0], 1);
        plan.assert_sent("a");
    }
    assert_eq!(dev.api.runs("workflow=plan").await.len(), plans.len());
}

#[tokio::test]
async fn cancels_and_pauses_outlive_an_executor_and_a_run_that_stops_three_is_not_undone() {
    let dev = engine(&["--no-executor"]).await;
    let (api, mut doomed) = (&dev.api, dev.executor(&[]).await);
    let steps =
        json!([{ "name": "a", "undo": "200" }, { "name": "b", "do": "hang,200", "undo": "200" }, { "name": "c" }]);
    let (cancelled, paused) = (Plan::start(api, steps.clone()).await, Plan::start(api, steps).await);
    let poison = Plan::start(api, json!([{ "name": "a", "undo": "200" }, { "name": "b", "do": "hang" }])).await;
    future::join_all([&cancelled, &paused, &poison].map(|plan| plan.has_sent("b"))).await;
    doomed.kill();
    cancelled.act("cancel").await;
    paused.act("pause").await;

    doomed = dev.executor(&[]).await;
    cancelled.ends("cancelled").await;
    cancelled.assert_sent("a b undo-b undo-a");
    assert_eq!(cancelled.bodies("undo-b"), [Value::Null]);
    for stop in 2..=3 {
        poison.ledger.has_received("/b", stop).await;
        doomed.kill();
        doomed = dev.executor(&[]).await;
    }
    assert_eq!(poison.ends("failed").await["error"]["code"], "WORKER_STOPPED");
    paused.assert_sent("a b");
    paused.act("resume").await;
    paused.ends("completed").await;
    paused.assert_sent("a b b c");
    poison.assert_sent("a b b b");

    for (filter, count) in [(json!({ "status": "failed" }), 0), (json!({ "errorCode": "WORKER_STOPPED" }), 1)] {
        let (_, preview) =
            post(api, "/v1/batches", json!({ "action": "reset", "filter": filter, "dryRun": true })).await;
        assert_eq!(pluck(&[preview], &["count", "skipped"]), json!([[count, 1 - count]]));
    }
}

#[tokio::test]
async fn a_cached_run_goes_on_the_same_after_its_executor_is_drained_or_killed() {
    const ROUNDS_EACH: usize = 6;
    let dev = engine(&["--no-executor"]).await;
    let (api, mut executor) = (&dev.api, dev.executor(&[]).await);
    let mut runs = Vec::new();
    for _ in 0..2 {
        let ledger = Ledger::start().await;
        runs.push((api.start("rounds", json!(ledger.url)).await, ledger));
    }
    // Brings both runs to the wait of each round, and gives how many steps they have done since a replay.
    let play = async |rounds: std::ops::RangeInclusive<usize>| {
        let mut since_replay = Vec::new();
        for round in rounds {
            since_replay.clear();
            for (id, ledger) in &runs {
                if round > 1 {
                    act_with(api, id, "signals/next", json!(round)).await;
                }
                ledger.has_received("/round", round).await;
                let waits = async || (api.get(&format!("/v1/runs/{id}")).await["waitingOn"] == "signal").then_some(());
                until("the run waits for its signal", waits).await;
                since_replay.push(body(&ledger.received("/round")[round - 1])["sinceReplay"].as_u64().unwrap());
            }
        }
        since_replay
    };

    let mut round = 0;
    for signal in [Signal::TERM, Signal::KILL, Signal::KILL] {
        assert_eq!(play(round + 1..=round + 1).await, [1, 1]);
        let cached = play(round + 2..=round + ROUNDS_EACH).await;
        assert!(cached.iter().all(|steps| *steps > 1), "the runs did not resume from the cache: {cached:?}");
        round += ROUNDS_EACH;
        let heir = dev.executor(&[]).await;
        executor.signal(signal);
        assert_eq!(executor.exit().await.success(), signal == Signal::TERM);
        executor = heir;
    }

    let [(completed, quiet), (cancelled, undone)] = &runs[..] else { unreachable!() };
    act_with(api, completed, "signals/next", Value::Null).await;
    act(api, cancelled, "cancel").await;
    let ended = [api.ended(completed).await, api.ended(cancelled).await];
    assert_eq!(pluck(&ended, &["status", "restarts"]), json!([["completed", 0], ["cancelled", 0]]));
    // The output comes from a replay of everything, and what each round sent mostly from the cache.
    let (output, sent) = (ended[0]["output"].as_array().unwrap(), quiet.received("/round"));
    assert_eq!((sent.len(), undone.received("/round").len()), (round, round));
    for (index, request) in sent.iter().enumerate() {
        assert_eq!(body(request)["seen"], json!(output[..=2 * index]), "round {}", index + 1);
    }
    assert!(quiet.received("/undo").is_empty());
    assert_eq!(undone.received("/undo").iter().map(body).collect::<Value>(), (1..=round).rev().collect::<Value>());
}
