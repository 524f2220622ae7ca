//! Nothing repeats a side effect that was applied or whose outcome is unknown, as seen by the ledger that receives it.

use super::*;
use crate::batches::batch;

#[tokio::test]
async fn no_path_repeats_a_side_effect() {
    let dev = dev_with_plan_workflow(&[]).await;
    let api = &dev.api;
    side_by_side!(api =>
        a_request_is_listed_while_it_is_under_way,
        a_gateway_error_is_not_repeated_by_an_undo_or_a_flow,
        a_workflow_retry_stops_at_an_unknown_effect,
        a_failed_step_with_a_side_effect_is_undone,
        a_redirect_to_the_same_url_repeats_no_side_effect,
        only_one_of_two_concurrent_resets_succeeds,
        a_child_and_its_parent_are_both_reset,
        batches_repeat_no_side_effect,
    );
}

#[tokio::test]
async fn an_unknown_effect_is_shown_until_a_person_settles_it() {
    let dev = dev_with_plan_workflow(&[]).await;
    let api = &dev.api;
    Plan::start(api, json!([{ "name": "refused", "do": "422", "key": "none" }])).await.ends("failed").await;
    let mut plan = Plan::start(api, json!([{ "name": "pay", "do": "504,200", "key": "none" }])).await;
    let run = plan.ends("failed").await;
    let url = format!("{}/pay", plan.ledger.url);
    let message = text(&run["error"]["message"]);
    assert!(message.contains(&format!("POST {url}")) && message.contains("idempotent: true"), "{message}");
    let listed = &run["unknownEffects"];
    assert_eq!(pluck(listed.as_array().unwrap(), &["step", "method"]), json!([["pay", "POST"]]));
    assert!(text(&listed[0]["url"]).starts_with(&url), "{listed}");

    let found = until("the filter finds it", async || api.runs("unknownEffects=true").await.pop()).await;
    assert_eq!((id_of(&found), api.runs("unknownEffects=true").await.len()), (plan.id.clone(), 1));
    let metrics = api.text("/metrics").await;
    let counts = metrics.lines().filter(|line| line.starts_with("stepwell_unknown_effects_total"));
    assert_eq!(counts.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).sum::<f64>(), 1.0);

    plan.reset_or_rerun("reset", json!({ "step": "pay", "output": "paid" })).await;
    let run = plan.ends("completed").await;
    assert!(run["unknownEffects"].as_array().is_none_or(Vec::is_empty), "{run}");
    plan.assert_sent("pay");
}

#[tokio::test]
async fn an_executor_that_has_lost_its_claim_sends_nothing_that_was_waiting() {
    const CODE: &str = "import { workflow } from 'stepwell';
        export default workflow({ name: 'burst' }, ({ input, step }) => step.run('burst', async () => {
            const send = (_, n) => fetch(`${input}/${n}?do=gate`, { method: 'POST', body: '1' });
            await Promise.all(Array.from({ length: 600 }, send));
        }));";
    let (dev, ledger) = (dev_with_plan_workflow(&["--no-executor"]).await, Ledger::start().await);
    let api = &dev.api;
    api.deploy(&[("burst.ts", CODE)]).await;
    let mut frozen = dev.executor(&[]).await;
    let id = api.start("burst", json!(ledger.url)).await;
    until("a request has arrived", async || (ledger.paths() > 0).then_some(())).await;
    frozen.signal(Signal::STOP);

    let _other = dev.executor(&[]).await;
    let run = api.ended(&id).await;
    assert_eq!(run["error"]["code"], "OUTCOME_UNKNOWN");
    let arrived = ledger.counts();
    assert!(arrived.len() < 600, "some requests were still waiting to leave");

    // The responses free capacity for the requests that are waiting to be sent.
    ledger.open_gate();
    frozen.signal(Signal::CONT);
    frozen.signal(Signal::TERM);
    frozen.exit().await;
    settle(api).await;
    assert_eq!(ledger.counts(), arrived);

    let requests = api.list(&id, "egress").await;
    for listed in [&requests, run["unknownEffects"].as_array().unwrap()] {
        for path in arrived.keys() {
            let url = format!("{}{path}?do=gate", ledger.url);
            assert!(listed.iter().any(|request| request["url"] == url), "{url} is not among {}", listed.len());
        }
    }
}

async fn a_request_is_listed_while_it_is_under_way(api: &Api) {
    let plan = Plan::start(api, json!([{ "name": "pay", "do": "gate", "key": "none" }])).await;
    plan.has_sent("pay").await;
    let requests = async || pluck(&api.list(&plan.id, "egress").await, &["method", "status"]);
    assert_eq!(requests().await, json!([["POST", null]]));
    plan.ledger.open_gate();
    plan.ends("completed").await;
    assert_eq!(requests().await, json!([["POST", 200]]));
}

async fn a_gateway_error_is_not_repeated_by_an_undo_or_a_flow(api: &Api) {
    let steps = json!([{ "name": "pay", "key": "none", "undo": "504,200" }, { "name": "last", "do": "422" }]);
    let plan = Plan::start(api, steps).await;
    let run = plan.ends("failed").await;
    assert_eq!(pluck(run["unknownEffects"].as_array().unwrap(), &["step", "kind"]), json!([["pay", "undo"]]));
    plan.assert_sent("pay last undo-pay");

    let url = format!("{}/flow?do=502,200", plan.ledger.url);
    let flow = format!("steps: [{{ id: pay, retries: 3, http: {{ method: POST, url: '{url}' }} }}]");
    api.deploy(&[("gateway.flow.yaml", &flow)]).await;
    assert_eq!(api.run("gateway", Value::Null).await["error"]["code"], "OUTCOME_UNKNOWN");
    assert_eq!(plan.ledger.received("/flow").len(), 1);
}

async fn a_workflow_retry_stops_at_an_unknown_effect(api: &Api) {
    let options = json!({ "retry": { "initialInterval": "10ms" }, "runTimeout": "2s" });
    let steps = json!([{ "name": "pay", "do": "hang,200", "key": "none" }]);
    let timed_out = Plan::start_with(api, steps, options.clone()).await;
    let steps = json!([{ "name": "pay", "do": "drop,200", "key": "none" }]);
    let mut options = options;
    options["input"] = json!({ "after": "wrap" });
    let wrapped = Plan::start_with(api, steps, options).await;

    assert_eq!(timed_out.ends("timed_out").await["nextRunId"], Value::Null);
    assert_eq!(wrapped.ends("failed").await["nextRunId"], Value::Null);
    timed_out.assert_sent("pay");
    wrapped.assert_sent("pay clean-up");
}

async fn a_failed_step_with_a_side_effect_is_undone(api: &Api) {
    let threw = Plan::start(api, json!([{ "name": "pay", "key": "none", "throws": true, "undo": "200" }])).await;
    threw.ends("failed").await;
    threw.assert_sent("pay undo-pay");

    let steps = json!([{ "name": "pay", "do": "504", "undo": "200", "options": { "retries": 1 } }]);
    let gave_up = Plan::start(api, steps).await;
    gave_up.ends("failed").await;
    gave_up.assert_sent("pay pay undo-pay");

    let refused = Plan::start(api, json!([{ "name": "pay", "do": "422", "undo": "200" }])).await;
    refused.ends("failed").await;
    refused.assert_sent("pay");
}

async fn a_redirect_to_the_same_url_repeats_no_side_effect(api: &Api) {
    for status in [301, 302, 307, 308] {
        let ledger = Ledger::start().await;
        let request = json!({ "url": format!("{}/a?do={status}&to=", ledger.url), "method": "PATCH" });
        api.run("requests", json!([request])).await;
        let changes = ledger.received("/a").into_iter().filter(|request| request.method == "PATCH");
        assert_eq!(changes.count(), 1, "{status}");
    }
}

async fn only_one_of_two_concurrent_resets_succeeds(api: &Api) {
    let mut plan = Plan::start(api, json!([{ "name": "pay", "do": "422,200", "key": "none" }])).await;
    plan.ends("failed").await;
    let path = format!("/v1/runs/{}/reset", plan.id);
    let mut answers = future::join_all([api.post_json(&path, json!({})), api.post_json(&path, json!({}))]).await;
    answers.sort_by_key(|(status, _)| *status);
    let (new, (status, refusal)) = (id_of(&answers[0].1), &answers[1]);
    assert_eq!(json!([status, refusal["error"]["code"]]), json!([409, "ALREADY_RESET"]));
    assert!(refusal.to_string().contains(&new), "{refusal}");
    assert_eq!(plan.run().await["resetRunId"], new);

    plan.id = new;
    plan.ends("completed").await;
    plan.assert_sent("pay pay");
}

async fn a_child_and_its_parent_are_both_reset(api: &Api) {
    for child_first in [true, false] {
        let child = json!({ "steps": [{ "name": "pay", "do": "422,200", "key": "none" }] });
        let mut parent = Plan::start(api, json!([{ "name": "child", "child": child }])).await;
        parent.ends("failed").await;
        let child = text(&parent.steps(&["childRunId"]).await[0][0]).to_owned();
        if child_first {
            api.output(&id_of(&act(api, &child, "reset").await)).await;
        }
        parent.reset_or_rerun("reset", json!({})).await;
        assert_eq!(parent.ends("completed").await["output"], json!([["pay done"]]));
        let (_, refusal) = api.post_json(&format!("/v1/runs/{child}/reset"), json!({})).await;
        assert_eq!(refusal["error"]["code"], "ALREADY_RESET");
        parent.assert_sent("pay pay");
    }
}

async fn batches_repeat_no_side_effect(api: &Api) {
    let failed = async |id: &str, steps| {
        let plan = Plan::start_with(api, steps, json!({ "workflowId": id })).await;
        plan.ends("failed").await;
        until("it is listed", async || api.runs(&format!("workflowId={id}&status=failed")).await.pop()).await;
        plan
    };
    let run_batch = async |action, id| batch(api, json!({ "action": action, "filter": { "workflowId": id } })).await;

    let lost = failed("lost", json!([{ "name": "pay", "do": "drop,200", "key": "none" }])).await;
    assert_eq!([run_batch("rerun", "lost").await, run_batch("reset", "lost").await], [json!([0, 1]), json!([0, 1])]);
    lost.assert_sent("pay");

    let steps = json!([{ "name": "pay", "key": "none", "undo": "drop,200" }, { "name": "last", "do": "422" }]);
    let refunded = failed("refunded", steps).await;
    assert_eq!(run_batch("reset", "refunded").await, json!([0, 1]));
    refunded.assert_sent("pay last undo-pay");

    let child = json!({ "steps": [{ "name": "pay" }, { "name": "last", "do": "422,200" }] });
    let parent = failed("parent", json!([{ "name": "child", "child": child }])).await;
    assert_eq!(run_batch("reset", "parent").await, json!([1, 0]));
    api.output(text(&parent.run().await["resetRunId"])).await;
    parent.assert_sent("pay last last");
}
