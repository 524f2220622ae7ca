//! The commands that act on runs, and that follow them.

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use stepwell_testbed::{CommandOutput, Dev, Process, Signal, until};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

const WORKFLOWS: &str = r#"
import { workflow } from "stepwell";

const FIXED = false;

export default [
  workflow({ name: "inbox" }, async ({ step, run }) => {
    let total = 0;
    run.onQuery("total", (plus) => total + (plus ?? 0));
    run.onUpdate("add", async (amount) => (total += amount), { validate: (amount) => amount !== 0 });
    console.log("listening");
    await step.run("book", () => 1, { undo: () => {} });
    const value = await step.waitForSignal("go");
    console.log("heard");
    return value;
  }),
  workflow({ name: "payment" }, ({ step }) => step.waitForEvent("paid", { event: "shop/order.paid" })),
  workflow({ name: "ask" }, ({ input, step }) =>
    Promise.all(input.map((name) => step.approval(name, { message: "Pay\n\u001b[2J?" }))),
  ),
  workflow({ name: "parent" }, ({ step }) => step.call("child", "echo", 1)),
  workflow({ name: "countdown" }, async ({ input, step, run }) => {
    console.log(`at ${input}`);
    if (input === 3) await step.waitForSignal("go");
    return input > 0 ? run.continueAsNew(input - 1) : "zero";
  }),
  workflow({ name: "order" }, async ({ step }) => {
    for (const _ of [1, 2]) await step.run("reserve", () => 1);
    return step.run("ship", () => { if (!FIXED) throw new Error("no stamps"); return "shipped"; }, { retries: 0 });
  }),
];
"#;
const DIGITS: &str = "9007199254740993123";

/// Runs CLI commands against a `stepwell dev` process.
struct Cli(Dev);

impl Cli {
    async fn start() -> Self {
        let dev = crate::dev(&[]).await;
        dev.api.deploy(&[("acting.ts", WORKFLOWS)]).await;
        Self(dev)
    }

    /// Runs the CLI. Its arguments are `line` split at spaces, followed by `rest` unchanged.
    async fn run_with(&self, line: &str, rest: &[&str]) -> CommandOutput {
        CommandOutput::of(self.0.command(), &[&line.split(' ').collect::<Vec<_>>(), rest].concat()).await
    }

    async fn run(&self, line: &str) -> CommandOutput {
        self.run_with(line, &[]).await
    }

    async fn json(&self, line: &str) -> Value {
        let ran = self.run_with(line, &["--json"]).await;
        ran.succeeded();
        ran.json()
    }

    /// Runs the command with `--no-wait` and returns the id that it prints.
    async fn run_no_wait(&self, line: &str, rest: &[&str]) -> String {
        let ran = self.run_with(&format!("{line} --no-wait"), rest).await;
        ran.succeeded();
        ran.out.trim().to_owned()
    }

    fn spawn(&self, line: &str) -> Process {
        Process::spawn(self.0.command().args(line.split(' ')))
    }

    async fn deploy_the_fix(&self) {
        self.0.api.deploy(&[("acting.ts", &WORKFLOWS.replace("FIXED = false", "FIXED = true"))]).await;
    }
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}

#[tokio::test]
async fn runs_receive_messages_and_can_be_stopped() {
    let cli = Cli::start().await;
    let api = &cli.0.api;

    let mut following = cli.spawn(&format!(r#"run inbox --id box --memo {{"n":{DIGITS}}}"#));
    following.logged("… go: waits for a signal").await;
    let id = cli.json("show box").await["id"].as_str().unwrap().to_owned();
    api.reaches(&id, "sleeping").await;
    cli.run("runs --state running").await.prints("go waits for a signal");
    cli.run("show box").await.prints(&format!(r#"Memo         {{"n":{DIGITS}}}"#));
    cli.run("run inbox --id box").await.fails(&format!("stepwell cancel {id}"));
    let joined = cli.run("run inbox --id box --conflict-policy use_existing --no-wait").await;
    assert_has(&joined.err, &[&format!("Joined the existing run {id}")]);

    assert_eq!(cli.run("update box add 5").await.out, "5\n");
    assert_eq!(cli.run("update box add -2").await.out, "3\n");
    cli.run("update box add --input 0").await.fails("UPDATE_REJECTED");
    assert_eq!(cli.json("query box total --input 10").await, 13);
    cli.run("query box sum").await.fails("QUERY_NOT_FOUND");
    cli.run("signal box go {a}").await.fails("the last argument is not JSON");
    cli.run("signal box go 1 --input 2").await.fails("cannot be used with");
    cli.run("signal box ..").await.fails("cannot be a name");

    cli.run("pause box").await.prints(&format!("stepwell resume {id}"));
    cli.run("show box").await.prints("paused, waits until someone resumes it");
    assert_ne!(cli.json("resume box").await["status"], "paused");
    cli.run("cancel box --reason enough").await.prints(&id);
    assert!(!following.exit().await.success());
    assert_has(&following.log(), &["✓ undo book", "the run was cancelled", "enough"]);
    cli.run("show box").await.prints("undo book");
    cli.run("signal box go").await.fails(&format!("[RUN_CLOSED]\nSee: stepwell show {id}"));

    let id = cli.run_no_wait("run inbox --delay 1h", &[]).await;
    cli.run("runs --status queued").await.prints("its start is delayed until");
    cli.run_with("terminate", &[&id]).await.prints("was terminated");
    cli.run("run inbox --id box --signal go --signal-input -7").await.prints("-7");
    cli.run("run inbox --id box --reuse-policy reject_duplicate").await.fails("WORKFLOW_ID_REUSED");
    cli.run("run inbox --run-timeout 50ms").await.fails("the run timed out");

    let id = cli.run_no_wait("run payment", &[]).await;
    api.reaches(&id, "sleeping").await;
    cli.run("emit shop/order.paid [1]").await.prints("triggered 0 runs and ended 1 wait");
    assert_eq!(api.ended(&id).await["output"], json!([1]));
    let id = cli.json(&format!("emit echo {DIGITS}")).await["runIds"][0].as_str().unwrap().to_owned();
    assert_eq!(api.text(&format!("/v1/runs/{id}/payload")).await, DIGITS);
    assert_eq!(cli.json("runs --origin trigger").await["runs"][0]["id"], id);

    let names = [".", "..", "a/../b c", "%2e%2e", "tab\tü?#\\ 🦀", "01b8b1c2-7e10-7c3a-9d52-6f0a4e8b2c11"];
    for name in names {
        let id = cli.run_no_wait("run inbox", &["--id", name]).await;
        cli.run_with("signal", &[name, "go"]).await.prints(&id);
        cli.run_with("logs -f", &[name]).await.prints("heard");
        cli.run_with("show", &[name]).await.prints(&format!("Run          {id}"));
    }
    for name in ["", "nobody", "01b8b1c2-7e10-7c3a-9d52-000000000000"] {
        cli.run_with("cancel", &[name]).await.fails("[RUN_NOT_FOUND]\nSee: stepwell runs");
    }
}

#[tokio::test]
async fn following_a_run_continues_through_approvals_chains_and_broken_connections() {
    let cli = Cli::start().await;
    let api = &cli.0.api;

    let mut following = cli.spawn(r#"run ask --id both --input ["legal","money"]"#);
    let offered = until("both approvals are offered", async || {
        let log = following.log();
        let ids = log.lines().filter_map(|line| line.trim().strip_prefix("stepwell approve ")?.split(' ').next());
        Some(ids.map(str::to_owned).collect::<Vec<_>>()).filter(|ids| ids.len() == 2)
    })
    .await;
    let other = cli.run_no_wait(r#"run ask --input ["other"]"#, &[]).await;
    api.reaches(&other, "held").await;
    cli.run_with("show", &[&other]).await.prints("held, other waits for a person's approval");
    cli.run("approvals").await.prints(r"other: Pay \u001b[2J?");
    assert_eq!(cli.json("approvals --run both").await["approvals"].as_array().unwrap().len(), 2);
    cli.run("approve both").await.fails("has 2 open approvals");
    cli.run_with("approve --comment fine", &[&offered[0]]).await.prints("is approved");
    cli.run_with("reject", &[&offered[0]]).await.fails("APPROVAL_DECIDED");
    assert_eq!(cli.json("reject both").await["id"], offered[1]);
    assert!(following.exit().await.success());
    assert_has(&following.log(), &[r"? legal: Pay \u001b[2J?", r#""comment":"fine""#, r#""decision":"rejected""#]);
    cli.run("show both").await.prints("Decision     rejected");
    cli.run("approve both").await.fails("has no open approval");
    cli.run("approve nobody").await.fails("stepwell approvals");
    cli.run_with("approve", &[&other]).await.prints("is approved");

    let counted = cli.run("run countdown --input 2 --id count").await;
    assert_eq!((&*counted.out, counted.err.matches("Continued as run").count()), ("\"zero\"\n", 2));
    assert_has(&cli.run("show count").await.out, &["First run", "Previous run", "ms in steps"]);
    cli.run_no_wait("run countdown --input 3 --id count", &[]).await;
    let mut logs = cli.spawn("logs count -f");
    logs.logged("at 3").await;
    cli.run("signal count go").await.succeeded();
    logs.logged("at 0").await;
    let retried = cli.run(r#"run order --id thrice --retry {"maximumAttempts":3,"initialInterval":"10ms"}"#).await;
    retried.fails("Attempt 2 failed: no stamps");
    cli.run("show thrice").await.prints("Attempt      3");
    // The command does not follow a cron run to its next tick, whether the run completes or fails.
    let tick = async |line| cli.run_with(line, &["--cron", "* * * * * *", "--timezone", "Asia/Tokyo"]).await;
    let (worked, failed) = tokio::join!(tick("run echo --input 4"), tick("run order"));
    worked.prints("4");
    failed.fails("Its next tick is run");

    let parent = cli.json("run parent --id elder --idempotency-key once").await["id"].as_str().unwrap().to_owned();
    assert_eq!(cli.run_no_wait("run parent --id elder --idempotency-key once", &[]).await, parent);
    let children = cli.json("runs --parent elder").await["runs"].as_array().unwrap().clone();
    assert_eq!(crate::pluck(&children, &["workflow", "parentRunId"]), json!([["echo", parent]]));
    cli.run_with("show", &[children[0]["id"].as_str().unwrap()]).await.prints(&format!("Parent       {parent}"));

    let relay = Relay::to(&api.url).await;
    let id = cli.run_no_wait("run inbox", &[]).await;
    let mut logs = cli.spawn(&format!("logs {id} -f --url {} --api-key {}", relay.url, api.key));
    logs.logged("listening").await;
    relay.cut();
    logs.logged("trying again").await;
    cli.run_with("signal", &[&id, "go"]).await.succeeded();
    assert!(logs.exit().await.success());
    assert_eq!(["listening", "heard"].map(|line| logs.log().matches(line).count()), [1, 1]);
}

#[tokio::test]
async fn runs_are_repeated_one_by_one_and_in_batches() {
    let cli = Cli::start().await;
    let api = &cli.0.api;

    cli.run("run order --id one").await.fails("no stamps");
    let again = cli.run("rerun one").await;
    again.fails("no stamps");
    assert!(!again.err.contains("(kept)"), "{}", again.err);
    let mut old_version = Value::Null;
    for _ in 0..3 {
        old_version = api.run("order", Value::Null).await["version"].clone();
    }
    cli.deploy_the_fix().await;
    cli.run("reset one").await.fails("no stamps");
    let reset = cli.run("reset one --version published").await;
    assert_eq!((&*reset.out, reset.err.matches("reserve (kept)").count()), ("\"shipped\"\n", 2));
    let reset = cli.run("reset one --step reserve --occurrence 2").await;
    assert_eq!((reset.ok, reset.err.matches("reserve (kept)").count()), (true, 1));
    cli.run("reset one --step nowhere").await.fails("STEP_NOT_FOUND");

    let failed = format!("--origin api --error-code STEP_FAILED --run-version {}", old_version.as_str().unwrap());
    assert_eq!(cli.json(&format!("runs {failed}")).await["runs"].as_array().unwrap().len(), 4);
    let dry = cli.run(&format!("batches reset {failed} --dry-run")).await;
    assert_has(&dry.out, &["Would reset 3 runs", "Would skip 1: "]);
    cli.run("batches cancel").await.fails("needs a filter");
    assert_eq!(cli.json("batches").await["batches"], json!([]));
    cli.run(&format!("batches reset {failed} --version published")).await.prints("completed, 3 done, 1 skipped");
    until("the three have shipped too", async || (api.runs("status=completed").await.len() == 5).then_some(())).await;

    for _ in 0..30 {
        api.start("inbox", Value::Null).await;
    }
    let mut slow = cli.spawn("batches cancel --workflow inbox --rate 1");
    let batch = slow.logged("Ctrl-C leaves it running").await.split(' ').nth(1).unwrap().to_owned();
    slow.signal(Signal::INT);
    assert!(!slow.exit().await.success());
    assert_has(&slow.log(), &[&format!("stepwell batches stop {batch}")]);
    cli.run_with("batches show", &[&batch]).await.prints("Status       running");
    cli.run_with("batches stop", &[&batch]).await.prints("Status       stopped");
    cli.run_with("batches stop", &[&batch]).await.fails("BATCH_ENDED");

    let query = r#"workflow = "inbox""#;
    let batch = cli.run_no_wait("batches terminate --reason tidy", &["--query", query]).await;
    until("it ends", async || (api.get(&format!("/v1/batches/{batch}")).await["status"] == "completed").then_some(()))
        .await;
    cli.run_with("runs --status terminated --query", &[query]).await.prints("tidy");
    assert_has(&cli.run("batches").await.out, &[&batch, query]);
}

/// A TCP proxy in front of the engine, whose connections a test can break.
struct Relay {
    url: String,
    connections: Arc<Mutex<JoinSet<()>>>,
}

impl Relay {
    async fn to(url: &str) -> Self {
        let (listener, engine) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), url.replace("http://", ""));
        let relay = Self { url: format!("http://{}", listener.local_addr().unwrap()), connections: Arc::default() };
        let connections = relay.connections.clone();
        tokio::spawn(async move {
            while let Ok((mut near, _)) = listener.accept().await {
                let mut far = TcpStream::connect(&engine).await.unwrap();
                let pass = async move { _ = tokio::io::copy_bidirectional(&mut near, &mut far).await };
                connections.lock().unwrap().spawn(pass);
            }
        });
        relay
    }

    fn cut(&self) {
        self.connections.lock().unwrap().abort_all();
    }
}
