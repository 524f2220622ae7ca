//! Rerun and reset.

use super::*;

#[tokio::test]
async fn runs_are_rerun_and_reset() {
    let dev = dev_with_plan_workflow(&[]).await;
    let api = &dev.api;
    side_by_side!(api =>
        rerun_repeats_everything_with_new_keys,
        reset_continues_from_the_failure,
        reset_continues_from_a_chosen_step,
        reset_repeats_an_unknown_outcome_only_on_purpose,
        reset_accepts_a_supplied_output_for_a_step,
        reset_replaces_an_open_run,
        reset_matches_steps_by_name_on_a_new_version,
        reset_gives_no_step_of_a_flow_the_result_of_another,
        undone_steps_run_again_with_new_keys,
    );
}

async fn rerun_repeats_everything_with_new_keys(api: &Api) {
    let options =
        json!({ "workflowId": "again", "reusePolicy": "reject_duplicate", "memo": { "a": 1 }, "runTimeout": "4s" });
    let mut plan = Plan::start_with(api, json!([{ "name": "a" }, { "name": "b", "do": "200,hang" }]), options).await;
    plan.ends("completed").await;
    let old = plan.reset_or_rerun("rerun", json!({})).await;
    assert_eq!(api.get(&format!("/v1/runs/{old}")).await["rerunRunId"], plan.id);
    for action in ["rerun", "reset"] {
        let (status, answer) = api.post_json(&format!("/v1/runs/{old}/{action}"), json!({ "resend": true })).await;
        assert_eq!((status, &answer["error"]["code"]), (409, &json!("WORKFLOW_ID_IN_USE")), "{action}");
    }
    let run = plan.ends("timed_out").await;
    let expected = json!([["again", { "a": 1 }, "rerun", old, plan.id]]);
    assert_eq!(pluck(&[run], &["workflowId", "memo", "origin", "originRef", "originalRunId"]), expected);
    plan.assert_sent("a b a b");
    assert_ne!(plan.keys("a")[0], plan.keys("a")[1]);
}

async fn reset_continues_from_the_failure(api: &Api) {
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
    let original = plan.reset_or_rerun("reset", json!({})).await;
    plan.ends("failed").await;
    plan.reset_or_rerun("reset", json!({})).await;
    let run = plan.ends("completed").await;
    assert_eq!(run["output"], json!(["a done", "NonRetryableError", 1, "b done", 2]));
    assert_eq!((&run["workflowId"], &run["originalRunId"]), (&json!("mend"), &json!(original)));
    assert_eq!(plan.steps(&["recovery"]).await, json!([["replayed"], ["replayed"], ["replayed"], [null], [null]]));
    plan.assert_sent("a handled b b b");
    // A body contains the time and a random number, so equal bodies show that both are reproduced.
    assert_eq!(plan.bodies("b"), vec![plan.bodies("b")[0].clone(); 3]);
    assert_eq!(plan.keys("b"), vec![plan.keys("b")[0].clone(); 3]);
    assert_eq!(api.ended(&original).await["status"], "failed");
}

async fn reset_continues_from_a_chosen_step(api: &Api) {
    let steps =
        json!([{ "name": "a" }, { "name": "b" }, { "name": "a" }, { "name": "go", "signal": true }, { "name": "c" }]);
    let mut plan = Plan::start(api, steps).await;
    act_with(api, &plan.id, "signals/go", json!(1)).await;
    let output = plan.ends("completed").await["output"].take();
    assert_eq!(plan.refusal("reset", json!({ "step": "a", "occurrence": 3 })).await, json!([404, "STEP_NOT_FOUND"]));
    assert_eq!(plan.refusal("reset", json!({ "occurrence": 2 })).await, json!([400, "INVALID_REQUEST"]));
    plan.reset_or_rerun("reset", json!({ "step": "a", "occurrence": 2 })).await;
    assert_eq!(plan.ends("completed").await["output"], output);
    plan.assert_sent("a b a c a c");
    let keys = plan.keys("a");
    assert!(keys[0] != keys[1] && keys[1] == keys[2], "{keys:?}");
}

async fn reset_repeats_an_unknown_outcome_only_on_purpose(api: &Api) {
    let lost = |optional| json!({ "name": "lost", "do": "drop,200", "key": "none", "optional": optional });
    let mut caught = Plan::start(api, json!([lost(true), { "name": "b", "do": "422,200" }])).await;
    caught.ends("failed").await;
    caught.reset_or_rerun("reset", json!({})).await;
    assert_eq!(caught.ends("completed").await["output"], json!(["OutcomeUnknown", "b done"]));
    assert_eq!(caught.refusal("reset", json!({ "step": "lost" })).await, json!([409, "WOULD_REPEAT_CHANGE"]));
    assert_eq!(caught.refusal("rerun", json!({})).await, json!([409, "WOULD_REPEAT_CHANGE"]));
    caught.reset_or_rerun("reset", json!({ "step": "lost", "resend": true })).await;
    assert_eq!(caught.ends("completed").await["output"], json!(["lost done", "b done"]));
    caught.assert_sent("lost b b lost b");

    let mut fatal = Plan::start(api, json!([{ "name": "a" }, lost(false)])).await;
    assert_eq!(fatal.ends("failed").await["error"]["code"], "OUTCOME_UNKNOWN");
    for _ in 0..2 {
        fatal.reset_or_rerun("reset", json!({})).await;
        assert_eq!(fatal.ends("failed").await["error"]["code"], "OUTCOME_UNKNOWN");
    }
    fatal.assert_sent("a lost");
    fatal.reset_or_rerun("reset", json!({ "resend": true })).await;
    fatal.ends("completed").await;
    fatal.assert_sent("a lost lost");

    let steps = json!([{ "name": "cut", "do": "hang,200", "key": "none", "optional": true }]);
    let mut open = Plan::start(api, steps).await;
    open.has_sent("cut").await;
    open.reset_or_rerun("reset", json!({})).await;
    assert_eq!(open.ends("completed").await["output"], json!(["OutcomeUnknown"]));
    open.assert_sent("cut");
}

async fn reset_accepts_a_supplied_output_for_a_step(api: &Api) {
    let steps = json!([{ "name": "a" }, { "name": "paid", "key": "none", "throws": true }, { "name": "b" }]);
    let mut plan = Plan::start(api, steps).await;
    for _ in 0..2 {
        plan.ends("failed").await;
        plan.reset_or_rerun("reset", json!({})).await;
    }
    plan.ends("failed").await;
    for body in [json!({ "output": 1 }), json!({ "step": "a", "output": 1 })] {
        assert_eq!(plan.refusal("reset", body).await, json!([400, "INVALID_REQUEST"]));
    }
    plan.reset_or_rerun("reset", json!({ "step": "paid", "output": null })).await;
    assert_eq!(plan.ends("completed").await["output"], json!(["a done", null, "b done"]));
    plan.assert_sent("a paid b");
}

async fn reset_replaces_an_open_run(api: &Api) {
    let steps = json!([{ "name": "a", "undo": "200" }, { "name": "b", "do": "hang,200" }]);
    let mut plan = Plan::start_with(api, steps, json!({ "workflowId": "stuck" })).await;
    plan.has_sent("b").await;
    let old = plan.reset_or_rerun("reset", json!({})).await;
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
    let olds = [api.run("mended", Value::Null).await, api.run("mended", Value::Null).await];
    deploy("await step.run('added', () => 1)", "drawn").await;
    let derive_run = async |run: &Value, action, version| {
        api.ended(&id_of(&act_with(api, &id_of(run), action, json!({ "version": version })).await)).await
    };
    for (action, old) in ["reset", "rerun"].into_iter().zip(olds) {
        let drawn = api.list(&id_of(&old), "steps").await[0]["output"].take();
        let same = derive_run(&old, action, "same").await;
        let published = derive_run(&same, action, "published").await;
        assert_eq!((&same["status"], &same["version"]), (&json!("failed"), &old["version"]), "{action}");
        assert_eq!(published["status"], "completed", "{action}: {published}");
        assert_eq!(published["output"] == drawn, action == "reset", "{action}");
    }
}

async fn reset_gives_no_step_of_a_flow_the_result_of_another(api: &Api) {
    let deploy = async |steps| api.deploy(&[("moved.flow.yaml", &format!("steps: [{steps}]"))]).await;
    deploy("set: 1, fail: broken").await;
    let reset = async |run: &Value| {
        api.post_json(&format!("/v1/runs/{}/reset?wait=30s", id_of(run)), json!({ "version": "published" })).await.1
    };
    let old = api.run("moved", Value::Null).await;
    deploy("set: 2, set: 1").await;
    assert_eq!(reset(&old).await["error"]["code"], "INVALID_WORKFLOW");
    deploy("{ id: added, set: 2 }, { id: set 1, set: 3 }").await;
    let steps = api.list(&id_of(&reset(&old).await), "steps").await;
    assert_eq!(pluck(&steps, &["name", "output"]), json!([["set 1", 1], ["added", 2]]));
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
        if by_retry {
            plan.id = failed["nextRunId"].as_str().unwrap().to_owned();
        } else {
            plan.reset_or_rerun("reset", json!({})).await;
        }
        plan.ends("completed").await;
        plan.assert_sent("kept own named sent last undo-sent undo-named undo-own own named sent last");
        for (name, same) in [("kept", true), ("own", false), ("named", false), ("sent", false), ("last", true)] {
            let keys = plan.keys(name);
            assert_eq!(keys.first() == keys.last(), same, "{name}, by retry: {by_retry}");
        }
    }
}
