//! Killed, frozen and stopped processes.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use futures_util::future;
use serde_json::{Value, json};
use stepwell_testbed::{Api, Ledger, Signal, until};

use crate::failover::{finishes_undisturbed, in_progress};
use crate::{dev, pluck};

#[tokio::test]
async fn a_killed_executor_repeats_only_what_is_safe() {
    let (dev, ledger) = (dev(&["--no-executor"]).await, Ledger::start().await);
    let mut doomed = dev.executor(&[]).await;
    let cases = [("get", "GET", false), ("post", "POST", false), ("keyed", "POST", true)];
    let mut ids = Vec::new();
    for (name, method, keyed) in cases {
        let earlier = json!({ "url": format!("{}/earlier-{name}", ledger.url), "method": "POST" });
        let cut = json!({ "url": format!("{}/{name}?do=hang,200", ledger.url), "method": method, "keyed": keyed });
        ids.push(dev.api.start("requests", json!([earlier, cut])).await);
        ledger.has_received(&format!("/{name}"), 1).await;
    }
    assert_eq!(pluck(&dev.api.list(&ids[1], "steps").await, &["status"]), json!([["completed"], ["running"]]));
    let _heir = dev.executor(&[]).await;
    doomed.kill();
    let killed = Instant::now();
    let runs = future::join_all(ids.iter().map(|id| dev.api.ended(id))).await;
    assert!(killed.elapsed() < Duration::from_secs(10), "recovery took {:?}", killed.elapsed());

    let expected = [("rerun", 2, 2), ("unknown", 1, 1), ("rerun", 2, 2)];
    for ((((name, ..), id), run), (recovery, received, run_attempt)) in cases.iter().zip(&ids).zip(&runs).zip(expected)
    {
        assert_eq!((&run["status"], &run["restarts"]), (&json!("completed"), &json!(1)), "{name}");
        let steps = pluck(&dev.api.list(id, "steps").await, &["recovery", "runAttempt"]);
        assert_eq!(steps, json!([["replayed", 1], [recovery, run_attempt]]), "{name}");
        assert_eq!(ledger.received(&format!("/{name}")).len(), received, "{name}");
        assert_eq!(ledger.received(&format!("/earlier-{name}")).len(), 1, "{name}");
    }
    assert_eq!(runs[1]["output"][1], "unknown");
    let keyed = ledger.received("/keyed");
    assert_eq!(keyed[0].header("idempotency-key").unwrap(), keyed[1].header("idempotency-key").unwrap());
    assert_eq!(dev.api.metric("stepwell_run_restarts_total").await, Some(3.0));
    assert_eq!(dev.api.metric("stepwell_unknown_outcomes_total").await, Some(1.0));
}

#[tokio::test]
async fn a_frozen_executor_is_fenced_out() {
    let (dev, ledger) = (dev(&["--no-executor"]).await, Ledger::start().await);
    let mut frozen = dev.executor(&[]).await;
    let (read, change) = (format!("{}/read?do=gate,200", ledger.url), format!("{}/change", ledger.url));
    let id = dev.api.start("requests", json!([{ "url": read }, { "url": change, "method": "POST" }])).await;
    ledger.has_received("/read", 1).await;
    frozen.signal(Signal::STOP);
    let _heir = dev.executor(&[]).await;
    let run = dev.api.ended(&id).await;

    ledger.open_gate();
    frozen.signal(Signal::CONT);
    // A graceful stop waits until the executor has dropped the run.
    frozen.signal(Signal::TERM);
    assert!(frozen.exit().await.success());
    assert_eq!(ledger.received("/change").len(), 1);
    assert_eq!(dev.api.ended(&id).await, run);
}

#[tokio::test]
async fn sigterm_finishes_the_step_and_counts_no_restart() {
    let (dev, ledger) = (dev(&["--no-executor"]).await, Ledger::start().await);
    let mut leaving = dev.executor(&[]).await;
    let id = in_progress(&dev.api, &ledger).await;
    leaving.signal(Signal::TERM);
    leaving.logged("takes no new work").await;
    let later = dev.api.start("echo", json!(1)).await;
    ledger.open_gate();
    assert!(leaving.exit().await.success());
    assert!(ledger.received("/second").is_empty());
    assert_eq!(dev.api.get(&format!("/v1/runs/{later}")).await["status"], "queued");

    let _heir = dev.executor(&[]).await;
    finishes_undisturbed(&dev.api, &ledger, &id).await;
    assert_eq!(pluck(&dev.api.list(&id, "steps").await, &["attempts", "recovery"]), json!([[1, null], [1, null]]));
    assert_eq!(dev.api.ended(&later).await["output"], 1);
}

#[tokio::test]
async fn a_run_that_keeps_stopping_executors_fails_alone() {
    let (dev, ledger) = (dev(&["--no-executor"]).await, Ledger::start().await);
    let start =
        async |path: &str| dev.api.start("requests", json!([{ "url": format!("{}/{path}", ledger.url) }])).await;
    let (poison, bystander) = (start("poison?do=hang").await, start("bystander?do=hang,hang,200").await);
    for stop in 1..=3 {
        let _doomed = dev.executor(&[]).await;
        ledger.has_received("/poison", stop).await;
        ledger.has_received("/bystander", stop.min(2)).await;
    }
    let _heir = dev.executor(&[]).await;
    let (poison, bystander) = (dev.api.ended(&poison).await, dev.api.ended(&bystander).await);
    assert_eq!((&poison["error"]["code"], &poison["restarts"]), (&json!("WORKER_STOPPED"), &json!(3)));
    assert_eq!(bystander["status"], "completed");
    assert_eq!(ledger.received("/poison").len(), 3);
}

#[tokio::test]
async fn killing_everything_under_load_loses_no_accepted_run() {
    let (mut dev, ledger) = (dev(&[]).await, Ledger::start().await);
    let (api, nats) = (dev.api.clone(), dev.publisher().await);
    let input = |name: &str| json!([{ "url": format!("{}/{name}", ledger.url), "method": "POST" }, { "url": format!("{}/", ledger.url) }]);
    // Each caller continues until its first failure, and returns the names of its accepted runs.
    let call = async |caller: usize| {
        let mut accepted = Vec::new();
        for name in (0..2000).map(|number| format!("{caller}-{number}")) {
            let ok = if caller < 8 {
                let request = api.post("/v1/workflows/requests/runs").json(&json!({ "input": input(&name) }));
                request.send().await.is_ok_and(|answer| answer.status() == 202)
            } else {
                let publish = async {
                    nats.publish("stepwell.trigger.default.requests", input(&name).to_string().into()).await?.await
                };
                publish.await.is_ok()
            };
            if !ok {
                break;
            }
            accepted.push(name);
        }
        accepted
    };
    let kill = async {
        ledger.has_received("/", 200).await;
        dev.kill_nats();
        dev.process.kill();
    };
    let (accepted, ()) = tokio::join!(future::join_all((0..10).map(call)), kill);
    assert!(accepted.iter().all(|names| (1..2000).contains(&names.len())), "the kill came in the middle");

    dev.restart().await;
    let mut names = HashSet::new();
    let mut seen = HashSet::new();
    until("every accepted run has ended", async || {
        for run in dev.api.runs("status=completed").await {
            let id = run["id"].as_str().unwrap().to_owned();
            if seen.insert(id.clone()) {
                let payload = dev.api.get(&format!("/v1/runs/{id}/payload")).await;
                let name = payload[0]["url"].as_str().unwrap().rsplit('/').next().unwrap().to_owned();
                let unknown = dev.api.ended(&id).await["output"][0] == "unknown";
                let received = ledger.received(&format!("/{name}")).len();
                assert!(received == 1 || (unknown && received == 0), "{name} was received {received} times");
                assert!(names.insert(name), "{payload} started two runs");
            }
        }
        accepted.iter().flatten().all(|name| names.contains(name)).then_some(())
    })
    .await;
    assert!(dev.api.metric("stepwell_run_restarts_total").await > Some(0.0), "runs were in progress");
}

#[tokio::test]
async fn a_run_sleeps_through_a_restart_and_a_redeploy() {
    let mut dev = dev(&[]).await;
    let code = |answer: &str| {
        format!(
            "import {{ workflow }} from 'stepwell';
             export default workflow({{ name: 'sleeper' }}, async ({{ input, step }}) => {{
                 const drawn = await step.run('draw', () => Math.random());
                 await step.sleep('nap', input);
                 return ['{answer}', drawn];
             }});"
        )
    };
    let version = async |api: &Api| {
        Api::send(api.request(reqwest::Method::GET, "/v1/workflows/sleeper")).await.1["version"].clone()
    };
    dev.write("sleeper.ts", &code("old"));
    let old = until("it is deployed", async || Some(version(&dev.api).await).filter(Value::is_string)).await;
    let id = dev.api.start("sleeper", json!("4s")).await;
    let asleep = dev.api.reaches(&id, "sleeping").await;
    assert_eq!((&asleep["waitingOn"], &asleep["state"]), (&json!("timer"), &json!("running")));
    let drawn = dev.api.list(&id, "steps").await[0]["output"].clone();

    dev.process.kill();
    dev.write("sleeper.ts", &code("new"));
    dev.restart().await;
    assert_ne!(version(&dev.api).await, old);
    assert_eq!(dev.api.run("sleeper", json!(0)).await["output"][0], "new");
    let run = dev.api.ended(&id).await;
    assert_eq!((&run["output"], &run["version"], &run["restarts"]), (&json!(["old", drawn]), &old, &json!(0)));
    assert!(run["finishedAt"].as_str() >= asleep["sleepingUntil"].as_str());

    dev.write("sleeper.ts", &code("old"));
    until("the same content gives the same version", async || (version(&dev.api).await == old).then_some(())).await;
}

#[tokio::test]
async fn runs_continue_when_nats_is_killed() {
    let (dev, ledger) = (dev(&["--no-executor"]).await, Ledger::start().await);
    let _executor = dev.executor(&["--executor-slots", "1"]).await;
    let running = in_progress(&dev.api, &ledger).await;
    // The dispatch of this run is only in NATS's memory, so the kill loses it.
    let queued = dev.api.start("echo", json!(1)).await;
    dev.kill_nats();
    finishes_undisturbed(&dev.api, &ledger, &running).await;
    assert_eq!(dev.api.ended(&queued).await["output"], 1);
}
