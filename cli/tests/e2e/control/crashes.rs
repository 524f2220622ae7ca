//! Control of runs whose executor freezes, drains or dies.

use super::*;

#[tokio::test]
async fn a_late_report_neither_revives_nor_retries_a_run() {
    let dev = dev_with_plan_workflow(&["--no-executor"]).await;
    let mut executor = dev.executor(&[]).await;
    let mut plans = Vec::new();
    for (action, status) in [("cancel", "cancelled"), ("terminate", "terminated")] {
        for throws in [false, true] {
            let step = json!({ "name": "a", "do": "gate", "throws": throws, "options": { "backoff": "1s" } });
            let steps = json!([step, { "name": "nap", "sleep": "1s" }, { "name": "never" }]);
            plans.push((Plan::start_with(&dev.api, steps, json!({ "retry": {} })).await, action, status));
        }
    }
    // This run has only one step, so the executor's late report would complete the run.
    plans.push((Plan::start(&dev.api, json!([{ "name": "a", "do": "gate" }])).await, "terminate", "terminated"));
    future::join_all(plans.iter().map(|(plan, ..)| plan.has_sent("a"))).await;

    // The executor is frozen so that the ledger's responses reach it before the notification of the cancel or
    // terminate.
    executor.signal(Signal::STOP);
    for (plan, ..) in &plans {
        plan.ledger.open_gate();
    }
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
async fn cancels_and_pauses_outlive_an_executor_and_a_run_that_stops_three_executors_is_not_undone() {
    let dev = dev_with_plan_workflow(&["--no-executor"]).await;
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
            api.post_json("/v1/batches", json!({ "action": "reset", "filter": filter, "dryRun": true })).await;
        assert_eq!(pluck(&[preview], &["count", "skipped"]), json!([[count, 1 - count]]));
    }
}

#[tokio::test]
async fn a_cached_run_continues_identically_after_its_executor_is_drained_or_killed() {
    const ROUNDS_EACH: usize = 6;
    let dev = dev_with_plan_workflow(&["--no-executor"]).await;
    let (api, mut executor) = (&dev.api, dev.executor(&[]).await);
    let mut runs = Vec::new();
    for _ in 0..2 {
        let ledger = Ledger::start().await;
        runs.push((api.start("rounds", json!(ledger.url)).await, ledger));
    }
    // Advances both runs to the wait of each round, and returns how many steps each has executed since its last replay.
    let run_rounds = async |rounds: std::ops::RangeInclusive<usize>| {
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
        assert_eq!(run_rounds(round + 1..=round + 1).await, [1, 1]);
        let cached = run_rounds(round + 2..=round + ROUNDS_EACH).await;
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
    // The output comes from a full replay, whereas most rounds sent their values from the cached run.
    let (output, sent) = (ended[0]["output"].as_array().unwrap(), quiet.received("/round"));
    assert_eq!((sent.len(), undone.received("/round").len()), (round, round));
    for (index, request) in sent.iter().enumerate() {
        assert_eq!(body(request)["seen"], json!(output[..=2 * index]), "round {}", index + 1);
    }
    assert!(quiet.received("/undo").is_empty());
    assert_eq!(undone.received("/undo").iter().map(body).collect::<Value>(), (1..=round).rev().collect::<Value>());
}
