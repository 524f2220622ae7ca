//! One list of scenarios for every SDK, each installed from its package. A driver in its language makes the calls.

use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};
use stepwell_testbed::{Api, CommandOutput, Dev, Process, Signal, free_port, until};
use tokio::io::AsyncReadExt;
use tokio::net::{TcpListener, TcpStream};

use crate::checks::{connected, fields, python, text, with_role};
use crate::{dev, pluck};

#[tokio::test]
async fn python_sdk() {
    scenarios("python").await
}

#[tokio::test]
async fn typescript_sdk() {
    scenarios("typescript").await
}

#[tokio::test]
async fn rust_sdk() {
    scenarios("rust").await
}

async fn scenarios(language: &str) {
    let driver = std::env::var_os("STEPWELL_TEST_SDKS").map(|folder| PathBuf::from(folder).join(language));
    let Some(driver) = driver.filter(|driver| driver.exists()) else {
        return stepwell_cql_node::skip("STEPWELL_TEST_SDKS has no such driver; `cargo xtask test` installs them");
    };
    let mut sdk = Sdk { driver, dev: dev(&["--listen", &format!("127.0.0.1:{}", free_port())]).await };
    sdk.starts_and_waits().await;
    sdk.acts_on_runs().await;
    sdk.starts_once_although_a_response_is_lost().await;
    sdk.fails_steps_and_keeps_running().await;
    sdk.takes_test_tasks_only_if_it_opts_in().await;
    sdk.keeps_its_lease_and_receives_a_cancel().await;
    sdk.finishes_its_tasks_before_it_stops().await;
    sdk.is_killed().await;
    sdk.outlasts_the_engine().await;
}

/// One language's driver program, and the engine that it calls.
struct Sdk {
    driver: PathBuf,
    dev: Dev,
}

impl Sdk {
    async fn call_at(&self, api: &Api, operation: &str, name: &str, value: Value) -> Value {
        let ran =
            CommandOutput::of(connected(Command::new(&self.driver), api), &[operation, name, &value.to_string()]).await;
        ran.succeeded();
        ran.json()
    }

    async fn call(&self, operation: &str, name: &str, value: Value) -> Value {
        self.call_at(&self.dev.api, operation, name, value).await
    }

    /// Starts a run that evaluates `source` through the SDK, and returns the run's id.
    async fn start(&self, workflow_id: &str, source: &str) -> String {
        text(&self.call("start", workflow_id, json!(source)).await["ok"]).to_owned()
    }

    /// Starts a worker that takes up to two tasks at once.
    async fn worker(&self) -> Process {
        Process::spawn(
            connected(Command::new(&self.driver), &with_role(&self.dev.api, "worker").await).args(["worker", "2"]),
        )
    }

    /// Starts a run whose only step is the task, and returns the run's id.
    async fn task(&self, name: &str, options: &str) -> String {
        self.dev
            .api
            .start("evaluate", json!(format!("return step.task('{name}', {{ queue: 'jobs', {options} }})")))
            .await
    }

    async fn step_has(&self, run: &str, field: &str, value: &str) {
        let has_it = async || self.dev.api.list(run, "steps").await.pop().filter(|step| step[field] == value);
        until(&format!("the step's {field} is {value}"), has_it).await;
    }

    async fn starts_and_waits(&self) {
        let value = json!({ "text": "é \"\u{1f600}\"", "list": [1.5, null] });
        assert_eq!(self.call("run", "echo", value.clone()).await, json!({ "ok": value }));
        assert_eq!(self.call("run", "evaluate", json!("throw new Error()")).await, json!({ "runFailed": "failed" }));
        assert_eq!(
            self.call("run", "evaluate", json!("await run.continueAsNew('return 5')")).await,
            json!({ "ok": 5 })
        );
        assert_eq!(self.call("run", "a/../b?c", Value::Null).await, json!({ "refused": "WORKFLOW_NOT_FOUND" }));
        let stranger = Api::new(&self.dev.api.url, "guess");
        assert_eq!(self.call_at(&stranger, "run", "echo", Value::Null).await, json!({ "refused": "UNAUTHENTICATED" }));
        CommandOutput::of(connected(Command::new(&self.driver), &stranger), &["worker", "1"])
            .await
            .fails("API key is not valid");
        let newest =
            Vec::from_iter(self.dev.api.runs("workflow=evaluate").await.into_iter().map(|run| run["id"].clone()));
        assert_eq!(self.call("list", "evaluate", json!(2)).await, json!({ "ok": newest[..2] }));
    }

    async fn acts_on_runs(&self) {
        let (api, id) = (&self.dev.api, "order 7/é?");
        let source = "const verdicts = [await step.approval('a'), await step.approval('b')];
                      return [await step.waitForSignal('go'), ...verdicts.map((it) => it.comment)]";
        let run = self.start(id, source).await;
        assert_eq!(self.call("start", id, json!("")).await, json!({ "alreadyStarted": run }));
        for (step, operation, status) in [("a", "approve", "approved"), ("b", "reject", "rejected")] {
            api.waits_in(&run, step).await;
            assert_eq!(self.call(operation, id, json!(step)).await, json!({ "ok": status }));
        }
        assert_eq!(self.call("signal", id, json!({ "n": 1 })).await, json!({ "ok": null }));
        assert_eq!(self.call("result", id, Value::Null).await, json!({ "ok": [{ "n": 1 }, "a", "b"] }));

        self.start(id, "await step.sleep('nap', '1h')").await;
        assert_eq!(self.call("cancel", id, json!("enough")).await, json!({ "ok": id }));
        assert_eq!(self.call("result", id, Value::Null).await, json!({ "runFailed": "cancelled" }));
    }

    async fn starts_once_although_a_response_is_lost(&self) {
        let (api, listener) = (&self.dev.api, TcpListener::bind("127.0.0.1:0").await.unwrap());
        let proxy = Api::new(&format!("http://{}", listener.local_addr().unwrap()), &api.key);
        let relay = async {
            for is_lost in [true, false] {
                let mut client = listener.accept().await.unwrap().0;
                let mut server = TcpStream::connect(api.url.trim_start_matches("http://")).await.unwrap();
                if is_lost {
                    let (mut answers, mut requests) = server.split();
                    tokio::select! {
                        _ = tokio::io::copy(&mut client, &mut requests) => panic!("the client gave up"),
                        byte = answers.read_u8() => byte.unwrap(),
                    };
                } else {
                    tokio::io::copy_bidirectional(&mut client, &mut server).await.ok();
                }
            }
        };
        let (answer, ()) = tokio::join!(self.call_at(&proxy, "start", "once", json!("")), relay);
        assert_eq!(pluck(&api.runs("workflowId=once").await, &["id"]), json!([[answer["ok"]]]));
    }

    async fn fails_steps_and_keeps_running(&self) {
        let (api, _worker) = (&self.dev.api, self.worker().await);
        for (name, attempts, message) in [
            ("throw", 2, "card declined"),
            ("refuse", 1, "no such user"),
            ("notJson", 1, "not JSON"),
            ("huge", 1, "maxStepOutputBytes"),
            ("toString", 2, "no function for the task"),
        ] {
            let run = self.task(name, "retries: 1, backoff: 1").await;
            let error = api.ended(&run).await["error"].take();
            assert!(text(&error["message"]).contains(message), "{name}: {error}");
            assert_eq!(api.list(&run, "steps").await[0]["attempts"], attempts, "{name}");
        }
        // The second attempt returns the progress of the first attempt, which is its idempotency key.
        assert_eq!(text(&api.output(&self.task("flaky", "backoff: '1h'").await).await).len(), 36);
        let many = "const echo = (input) => step.task('echo', { queue: 'jobs', input });
                    const inputs = [...Array(50).keys(), 'é'.repeat(100_000)];
                    return (await Promise.all(inputs.map(echo))).join() === inputs.join()";
        assert_eq!(api.output(&api.start("evaluate", json!(many)).await).await, true);
    }

    async fn takes_test_tasks_only_if_it_opts_in(&self) {
        let (api, _production) = (&self.dev.api, self.worker().await);
        let source = "return step.task('echo', { queue: 'jobs', input: 'test' })";
        let test = api.start_with("evaluate", json!({ "input": source, "test": true })).await;
        api.waits_in(&test, "echo").await;
        assert_eq!(api.output(&self.task("echo", "input: 1").await).await, 1);
        assert_eq!(api.list(&test, "steps").await[0]["status"], "waiting");
        let _test = Process::spawn(connected(Command::new(&self.driver), api).args(["worker", "1", "test"]));
        assert_eq!(api.output(&test).await, "test");
    }

    async fn keeps_its_lease_and_receives_a_cancel(&self) {
        let (api, mut worker) = (&self.dev.api, self.worker().await);
        let long = self.task("hold", "input: 4500, heartbeat: '3s'").await;
        let endless = self.task("hold", "input: 600_000, heartbeat: '3s'").await;
        self.step_has(&endless, "progress", "held").await;
        api.post_json(&format!("/v1/runs/{endless}/cancel"), json!({})).await;
        worker.logged(&format!("cancelled {endless}")).await;
        assert_eq!(
            (&api.ended(&endless).await["status"], api.output(&long).await),
            (&json!("cancelled"), json!("done"))
        );
    }

    async fn finishes_its_tasks_before_it_stops(&self) {
        let api = &self.dev.api;
        let hold = async || self.task("hold", "input: 4000, heartbeat: '3s'").await;
        let first = [hold().await, hold().await];
        for run in &first {
            self.step_has(run, "status", "waiting").await;
        }
        let (third, mut worker) = (self.task("echo", "input: 3").await, self.worker().await);
        // The test waits for progress, because the status is `running` before the worker has read the response to its
        // poll. A worker that was stopped then would release the tasks.
        self.step_has(&first[1], "progress", "held").await;
        worker.signal(Signal::TERM);
        assert!(worker.exit().await.success());
        assert_eq!([api.output(&first[0]).await, api.output(&first[1]).await], ["done", "done"]);
        // The worker had no free slot for the third task.
        assert_eq!(pluck(&api.list(&third, "steps").await, &["status", "attempts"]), json!([["waiting", 1]]));

        let mut idle = self.worker().await;
        assert_eq!(api.output(&third).await, 3);
        idle.signal(Signal::TERM);
        assert!(idle.exit().await.success());
    }

    async fn is_killed(&self) {
        let (api, mut doomed) = (&self.dev.api, self.worker().await);
        let safe = self.task("hold", "input: 600_000, heartbeat: '3s', idempotent: true").await;
        let changing = self.task("hold", "input: 600_000, heartbeat: '3s'").await;
        for run in [&safe, &changing] {
            self.step_has(run, "progress", "held").await;
        }
        doomed.kill();
        let _heir = self.worker().await;
        assert_eq!(api.output(&safe).await, "held");
        assert_eq!(api.ended(&changing).await["error"]["code"], "OUTCOME_UNKNOWN");
        assert_eq!(fields(&api.list(&changing, "steps").await[0], &["attempts", "recovery"]), json!([1, "unknown"]));
    }

    async fn outlasts_the_engine(&mut self) {
        let _worker = self.worker().await;
        let run = self.task("hold", "input: 1000").await;
        self.step_has(&run, "status", "running").await;
        self.dev.process.kill();
        self.dev.restart().await;
        assert_eq!(self.dev.api.output(&run).await, "done");
        assert_eq!(self.dev.api.output(&self.task("echo", "input: 1").await).await, 1);
    }
}

#[tokio::test]
async fn the_python_example_writes_to_a_database() {
    let (Some(mut worker), Some(reader)) = (python(), python()) else { return };
    let dev = dev(&[]).await;
    let (api, database) = (&dev.api, dev.folder.path().join("contacts.db"));
    api.deploy(&[("save.ts", include_str!("../../../examples/tasks/save-contacts.ts"))]).await;
    worker.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/tasks/worker.py")).arg(&database);
    let _worker = Process::spawn(&mut connected(worker, api));

    let contacts =
        Value::from_iter((0..2500).map(|n| json!({ "email": format!("{}@example.com", n % 2400), "name": "O'Brien" })));
    assert_eq!(api.run("save-contacts", contacts).await["output"], json!({ "saved": 2500 }));
    let faulty = api.run("save-contacts", json!([{ "name": "Ada" }])).await;
    assert!(text(&faulty["error"]["message"]).starts_with("each contact needs an email"), "{faulty}");
    let count =
        "import sqlite3, sys; print(*sqlite3.connect(sys.argv[1]).execute('SELECT count(*), max(name) FROM contacts'))";
    CommandOutput::of(reader, &["-c", count, database.to_str().unwrap()]).await.prints(r#"(2400, "O'Brien")"#);
}
