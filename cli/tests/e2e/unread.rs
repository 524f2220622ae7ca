//! Signals and updates that a run has not read when it ends or has no room for, and calls that deadlock.

use futures_util::future::join_all;
use serde_json::{Value, json};
use stepwell_testbed::{Api, CommandOutput, until};

use crate::checks::{dev_with, ended_runs, publish, refusal, restart_from_the_store, text};
use crate::pluck;

const WORKFLOWS: &str = r#"import { workflow } from "stepwell";
    const on = (name) => ({ name, workflowId: `${name}-{input.key}`, triggers: [{ event: name, signal: "item", start: true }] });
    const take = async (step, count) => {
      const items = [];
      while (items.length < count) items.push((await step.waitForSignal("item")).n);
      return items;
    };
    export const hundred = workflow(on("hundred"), ({ step }) => take(step, 100));
    export const gated = workflow(on("gated"), async ({ input, step, run }) => {
      const order = await step.waitForSignal("go");
      if (order.fail) throw new Error("as told");
      return { input: input.n, trigger: run.trigger?.event, items: await take(step, order.take) };
    });
    export const deaf = workflow(on("deaf"), () => null);
    export const busy = workflow(on("busy"), ({ step }) => step.emit("tell", "nobody"));
    export const once = workflow({ ...on("once"), reusePolicy: "reject_duplicate" }, ({ step }) => step.waitForSignal("go"));
    export const mended = workflow({ name: "mended" }, async ({ step }) => {
      await step.waitForSignal("go");
      await step.run("work", () => { if (BROKEN) throw new Error("broken"); }, { retries: 0 });
      return [await step.waitForSignal("item"), await step.waitForSignal("item", { timeout: 1 })];
    });
    export const obedient = workflow({ name: "obedient" }, async ({ input, step, run }) => {
      for (;;) {
        const item = await step.waitForSignal("item");
        if (item === "stop") return input;
        input.push(item);
        if (run.continueAsNewSuggested) await run.continueAsNew(input);
      }
    });
    const calling = (name, other) => workflow({ name, concurrency: 1 }, async ({ input, step, run }) => {
      if (!input) return "called";
      run.onUpdate("noop", () => null);
      await step.waitForSignal("go");
      return step.call("call", other).catch((error) => `${error.code}: ${error.message}`);
    });
    export const ping = calling("ping", "pong");
    export const pong = calling("pong", "ping");
    const BROKEN = true;"#;

/// Waits until the workflow id has at least `count` dead letters, and returns them, oldest first.
async fn dead_letters(api: &Api, workflow_id: &str, count: usize) -> Vec<Value> {
    let enough = async || {
        let all = api.get("/v1/dead-letters?limit=1000").await["deadLetters"].as_array().unwrap().clone();
        let own = Vec::from_iter(all.into_iter().rev().filter(|letter| letter["workflowId"] == workflow_id));
        (own.len() >= count).then_some(own)
    };
    let letters = until(&format!("{workflow_id} has {count} dead letters"), enough).await;
    assert_eq!(letters.len(), count, "{letters:?}");
    letters
}

async fn replay(api: &Api, letter: &Value) -> (u16, Value) {
    api.post_json(&format!("/v1/dead-letters/{}/replay", text(&letter["id"])), json!({})).await
}

async fn act(api: &Api, run: &str, verb: &str, body: Value) -> Value {
    let (status, answer) = api.post_json(&format!("/v1/runs/{run}/{verb}"), body).await;
    assert!(status < 300, "{verb}: {answer}");
    answer
}

/// Waits for the run that follows `old` under the workflow id, and returns its id.
async fn next_run(api: &Api, workflow_id: &str, old: &str) -> String {
    let other = async || {
        let run = api.get(&format!("/v1/workflow-ids/{workflow_id}")).await;
        (run["id"] != old).then(|| text(&run["id"]).to_owned())
    };
    until(&format!("a run follows {old}"), other).await
}

#[tokio::test]
async fn a_thousand_events_are_handled_once_each_and_in_order_by_runs_that_take_a_hundred() {
    let dev = dev_with(WORKFLOWS).await;
    let (nats, mut acknowledgements) = (dev.publisher().await, Vec::new());
    for n in 0..1000 {
        let body = json!({ "key": "k", "n": n }).to_string();
        acknowledgements.push(nats.publish("stepwell.trigger.default.hundred", body.into()).await.unwrap());
    }
    for acknowledgement in acknowledgements {
        acknowledgement.await.unwrap();
    }
    let runs = ended_runs(&dev.api, "workflow=hundred", 10).await;
    let handled = runs.iter().rev().flat_map(|run| run["output"].as_array().unwrap().clone());
    assert_eq!(Value::from_iter(handled), Value::from_iter(0..1000));
    assert_eq!(dev.api.get("/v1/dead-letters").await["deadLetters"], json!([]));
}

#[tokio::test]
async fn however_a_run_ends_its_unread_signals_start_the_next_run_or_become_dead_letters() {
    let mut dev = dev_with(WORKFLOWS).await;
    for end in ["complete", "fail", "time out", "cancel", "terminate", "replace", "terminate twice"] {
        let (api, id) = (&dev.api, format!("gated-{}", end.replace(' ', "-")));
        let item =
            |n: u32| json!({ "key": id["gated-".len()..], "n": n, "padding": "x".repeat(n as usize % 2 * 40_000) });
        let pause = async |verb: &str| api.post_json(&format!("/v1/workflows/gated/{verb}"), json!({})).await;
        if end == "terminate twice" {
            pause("pause").await;
        }
        let timeout = (end == "time out").then_some("2s");
        let old = api.start_with("gated", json!({ "input": item(0), "runTimeout": timeout })).await;
        for n in 1..=3 {
            api.emit("gated", item(n)).await;
            api.signal(&old, "note", json!(n)).await;
        }
        match end {
            "complete" => api.signal(&old, "go", json!({ "take": 0 })).await,
            "fail" => api.signal(&old, "go", json!({ "fail": true })).await,
            "time out" => {}
            "cancel" => drop(act(api, &old, "cancel", json!({})).await),
            "replace" => {
                api.start_with("gated", json!({ "input": item(0), "conflictPolicy": "terminate_existing" })).await;
            }
            _ => drop(act(api, &old, "terminate", json!({})).await),
        }
        let mut next = next_run(api, &id, &old).await;
        if end == "terminate twice" {
            // The next run has not copied any signal yet, because its workflow is paused.
            act(api, &next, "terminate", json!({})).await;
            next = next_run(api, &id, &next).await;
            pause("resume").await;
        }
        let notes = dead_letters(api, &id, 3).await;
        assert_eq!(pluck(&notes, &["signal", "body", "runId"]), json!(["1", "2", "3"].map(|n| ["note", n, &old])));
        assert_eq!(notes[0]["reason"]["code"], "SIGNAL_UNREAD");
        for _ in 0..2 {
            assert_eq!(replay(api, &notes[1]).await.1["runIds"], json!([next]), "{end}");
        }
        api.emit("gated", item(4)).await;
        api.signal(&next, "go", json!({ "take": 4 })).await;
        let (output, is_replaced) = (api.output(&next).await, end == "replace");
        assert_eq!(output["items"], json!([1, 2, 3, 4]), "{end}");
        assert!(is_replaced || (output["input"] == 1 && output["trigger"] == "gated"), "{end}: {output}");
        // The replayed note was not read this time either.
        assert_eq!(dead_letters(api, &id, 4).await[3]["runId"], json!(next));
    }
    restart_from_the_store(&mut dev).await;
    let unreplayed = dead_letters(&dev.api, "gated-fail", 4).await.remove(0);
    assert_eq!(refusal(&replay(&dev.api, &unreplayed).await), (409, "RUN_CLOSED"));
    CommandOutput::of(dev.command(), &["dead-letters"]).await.prints("note");
}

#[tokio::test]
async fn a_signal_that_no_run_will_read_becomes_a_dead_letter() {
    let dev = dev_with(WORKFLOWS).await;
    let api = &dev.api;
    // A run that has had a side effect (`busy`) is not started again with the same input.
    for (workflow, runs) in [("deaf", 2), ("busy", 1)] {
        assert_eq!(publish(&dev, workflow, json!({ "key": 1 })).await, "started");
        let letter = dead_letters(api, &format!("{workflow}-1"), 1).await.remove(0);
        assert!(text(&letter["reason"]["message"]).contains("no further run"), "{letter}");
        ended_runs(api, &format!("workflow={workflow}"), runs).await;
        assert_eq!(replay(api, &letter).await.0, 202);
        dead_letters(api, &format!("{workflow}-1"), 2).await;
        ended_runs(api, &format!("workflow={workflow}"), 2 * runs).await;
    }

    let run = text(&api.emit("once", json!({ "key": 1 })).await["runIds"][0]).to_owned();
    api.signal(&run, "go", json!(null)).await;
    assert_eq!(dead_letters(api, "once-1", 1).await[0]["reason"]["code"], "WORKFLOW_ID_REUSED");
}

#[tokio::test]
async fn an_unread_signal_goes_to_a_reset_or_to_a_replay_but_not_to_both() {
    let dev = dev_with(WORKFLOWS).await;
    let api = &dev.api;
    let mut failed = Vec::new();
    for id in ["reset first", "replay first"] {
        let run = api.start_with("mended", json!({ "workflowId": id })).await;
        api.signal(&run, "item", json!("unread")).await;
        api.signal(&run, "go", json!(null)).await;
        failed.push((run, dead_letters(api, id, 1).await.remove(0)));
    }
    api.deploy(&[("checks.ts", &WORKFLOWS.replace("BROKEN = true", "BROKEN = false"))]).await;
    let reset =
        async |run: &str| text(&act(api, run, "reset", json!({ "version": "published" })).await["id"]).to_owned();

    let (run, letter) = &failed[0];
    let new = reset(run).await;
    assert_eq!(api.output(&new).await, json!(["unread", null]));
    assert_eq!(dead_letters(api, "reset first", 1).await[0]["replayed"]["runIds"], json!([new]));
    assert_eq!(replay(api, letter).await.1["runIds"], json!([new]));

    let (run, letter) = &failed[1];
    let other = api.start_with("mended", json!({ "workflowId": "replay first" })).await;
    assert_eq!(replay(api, letter).await.0, 202);
    api.signal(&other, "go", json!(null)).await;
    assert_eq!(api.output(&other).await, json!(["unread", null]));
    let new = reset(run).await;
    api.signal(&new, "item", json!("later")).await;
    assert_eq!(api.output(&new).await, json!(["later", null]));
}

#[tokio::test]
async fn a_burst_past_the_limit_is_refused_and_what_was_accepted_is_read() {
    let dev = crate::dev(&["--signals-per-run", "20"]).await;
    let api = &dev.api;
    api.deploy(&[("checks.ts", WORKFLOWS)]).await;
    let first = api.start_with("obedient", json!({ "workflowId": "o", "input": [] })).await;
    act(api, &first, "pause", json!({})).await;
    let send = async |body: Value| api.post_json("/v1/workflow-ids/o/signals/item", body).await;
    let mut answers = join_all((0..30).map(|n| send(json!(n)))).await;
    assert_eq!(answers.iter().filter(|answer| refusal(answer) == (429, "SIGNAL_LIMIT")).count(), 10);
    act(api, &first, "resume", json!({})).await;
    for round in 1..5 {
        answers.extend(join_all((30 * round..30 * (round + 1)).map(|n| send(json!(n)))).await);
    }
    until("there is room for the last signal", async || (send(json!("stop")).await.0 == 202).then_some(())).await;
    let done = async || Some(api.get("/v1/workflow-ids/o?wait=5s").await).filter(|run| run["status"] == "completed");
    let mut read: Vec<usize> = serde_json::from_value(until("the chain ends", done).await["output"].take()).unwrap();
    read.sort_unstable();
    assert_eq!(read, Vec::from_iter((0..answers.len()).filter(|n| answers[*n].0 == 202)));
}

#[tokio::test]
async fn the_caller_of_an_update_that_a_run_never_reads_gets_an_error() {
    let dev = dev_with(WORKFLOWS).await;
    let api = &dev.api;
    let run = api.start("ping", json!(true)).await;
    api.waits_in(&run, "go").await;
    act(api, &run, "pause", json!({})).await;
    let update = async |wait: &str| {
        api.post_json_with_key(&format!("/v1/runs/{run}/updates/noop?wait={wait}"), "k", json!(1)).await
    };
    assert_eq!(update("10ms").await.0, 202);
    let (waiting, _) = tokio::join!(update("30s"), act(api, &run, "terminate", json!({})));
    for answer in [waiting, update("30s").await] {
        assert_eq!(refusal(&answer), (409, "RUN_CLOSED"));
        assert!(text(&answer.1["error"]["message"]).contains("before it took the update"), "{answer:?}");
    }
}

#[tokio::test]
async fn of_two_limited_workflows_that_call_each_other_the_second_call_fails() {
    let dev = dev_with(WORKFLOWS).await;
    let api = &dev.api;
    let (ping, pong) = (api.start("ping", json!(true)).await, api.start("pong", json!(true)).await);
    api.signal(&ping, "go", json!(null)).await;
    api.waits_in(&ping, "call").await;
    api.signal(&pong, "go", json!(null)).await;
    let error = api.output(&pong).await;
    assert!(
        ["DEADLOCK: ", &ping, &pong, "\"ping\"", "\"pong\""].iter().all(|part| text(&error).contains(part)),
        "{error}"
    );
    assert_eq!(api.output(&ping).await, "called");
}
