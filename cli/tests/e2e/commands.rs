//! The command line.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;
use stepwell_testbed::{CommandOutput, Process, Signal};

use crate::{BINARY, dev};

#[tokio::test]
async fn a_new_project_runs_at_once() {
    stepwell_testbed::nats_server().await;
    let folder = tempfile::tempdir().unwrap();
    let command = || stepwell_testbed::command(BINARY.as_ref(), folder.path());
    CommandOutput::of(command(), &["runs"]).await.fails("stepwell dev");
    CommandOutput::of(command(), &["check"]).await.fails("stepwell init");
    assert!(CommandOutput::of(command(), &["init", "my flows"]).await.ok);
    CommandOutput::of(command(), &["check", "my flows"]).await.prints("hello");

    let mut dev = Process::spawn(command().args(["dev", "my flows", "--listen", "127.0.0.1:0", "--run", "hello"]));
    dev.logged(r#"{"greeting":"Hello, world!"}"#).await;
    let file = folder.path().join(".stepwell/dev.json");
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    CommandOutput::of(command(), &["dev", "--listen", "127.0.0.1:0"])
        .await
        .fails("another `stepwell dev` is using .stepwell");
    let flow = folder.path().join("my flows/brief.flow.yaml");
    std::fs::write(&flow, "steps: [set: 1]").unwrap();
    dev.logged("Deployed brief").await;
    std::fs::remove_file(flow).unwrap();
    dev.logged("stepwell workflows off brief").await;
    dev.signal(Signal::INT);
    assert!(dev.exit().await.success() && !file.exists());

    let hello = folder.path().join("my flows/hello.ts");
    std::fs::write(&hello, "import { workflow } from 'stepwell';\nworkflow(]").unwrap();
    assert_eq!(
        CommandOutput::of(command(), &["init", "my flows", "--json"]).await.json(),
        json!({ "written": ["stepwell.d.ts", "flow.schema.json"] })
    );
    let checked = CommandOutput::of(command(), &["check", "my flows", "--json"]).await;
    checked.fails("hello.ts:2:10");
    assert_eq!(checked.json()["problems"][0]["line"], 2);
}

#[tokio::test]
async fn runs_can_be_started_and_read() {
    let dev = dev(&[]).await;
    let stepwell = async |arguments: &[&str]| CommandOutput::of(dev.command(), arguments).await;
    stepwell(&["deploy", "."]).await.prints("Deployed hello");
    stepwell(&["workflows"]).await.prints("refund.requested");

    let hello = stepwell(&["run", "hello", "--input", r#"{"name": "Ada"}"#, "--id", "ada"]).await;
    assert_eq!((hello.ok, &*hello.out), (true, "{\"greeting\":\"Hello, Ada!\"}\n"));
    assert!(hello.err.contains("✓ greet") && hello.err.contains("✓ announce"), "{}", hello.err);
    stepwell(&["run", "flaky", "--input", r#"{"retries": 0}"#]).await.fails("try 1 failed [STEP_FAILED]\n    at ");
    stepwell(&["run", "ehco"])
        .await
        .fails("[WORKFLOW_NOT_FOUND]\nSee: stepwell workflows\nDid you mean: stepwell run echo");
    stepwell(&["run", "echo", "--input", "{name: 1}"]).await.fails("--input is not JSON");
    stepwell(&["runs", "--status", "failed"]).await.prints("try 1 failed");
    let counts = stepwell(&["runs", "--count", "--since", "1h", "--error-code", "step_failed", "--json"]).await.json();
    assert_eq!(
        counts["counts"],
        json!([{ "workflow": "flaky", "status": "failed", "errorCode": "STEP_FAILED", "runs": 1 }])
    );
    assert_eq!(stepwell(&["runs", "--until", "1h", "--json"]).await.json()["runs"], json!([]));
    assert_eq!(stepwell(&["runs", "--id", "ada", "--json"]).await.json()["runs"][0]["workflow"], "hello");

    dev.write("input.json", "\u{feff}[9007199254740993123]\r\n");
    let id =
        stepwell(&["run", "echo", "--input", "@input.json", "--json"]).await.json()["id"].as_str().unwrap().to_owned();
    assert_eq!(dev.api.text(&format!("/v1/runs/{id}/payload")).await, "[9007199254740993123]");

    let id = stepwell(&["run", "nap", "--input", "\"300ms\"", "--no-wait"]).await.out.trim().to_owned();
    let followed = stepwell(&["logs", &id, "-f"]).await;
    followed.prints("[work] inside \\u001b[2J");
    assert_eq!((followed.out.lines().count(), &followed.out), (3, &stepwell(&["logs", &id]).await.out));
    stepwell(&["show", &id]).await.prints("Status       completed");
    let shown = stepwell(&["show", &id, "--json"]).await.json();
    assert_eq!((&shown["status"], &shown["steps"][1]["name"]), (&json!("completed"), &json!("nap")));
}

#[tokio::test]
async fn a_shell_gets_completions_and_variables_and_only_a_terminal_gets_colour() {
    let dev = dev(&[]).await;
    dev.api.run("hello", json!(null)).await;
    let shell = async |script: &str| {
        let mut bash = stepwell_testbed::command("bash".as_ref(), dev.folder.path());
        bash.env("SW", BINARY).env("TERM", "xterm").env_remove("NO_COLOR");
        CommandOutput::of(bash, &["-c", script]).await
    };
    let complete = "COMP_WORDS=(stepwell appro); COMP_CWORD=1; _stepwell stepwell appro stepwell; echo ${COMPREPLY[@]}";
    shell(&format!("source <($SW completions bash); {complete}")).await.prints("approvals approve");
    shell("eval $($SW env); echo $STEPWELL_URL $STEPWELL_API_KEY")
        .await
        .prints(&format!("{} {}", dev.api.url, dev.api.key));
    assert!(!shell("$SW runs").await.out.contains('\x1b'));
    if cfg!(target_os = "linux") {
        let shown = shell("script -qec 'stty cols 60 rows 20; $SW runs' /dev/null < /dev/null").await.out;
        assert!(shown.contains("\x1b[32mcompleted"), "{shown}");
        assert!(shown.lines().all(|line| console::measure_text_width(line) <= 60), "{shown}");
    }
}

#[tokio::test]
async fn a_deploy_says_which_secret_a_webhook_lacks() {
    let dev = dev(&[]).await;
    dev.write(".own/hook.flow.yaml", "triggers: [webhook: { signature: { scheme: github, secret: HUB } }]\nsteps: []");
    let warns =
        async || CommandOutput::of(dev.command(), &["deploy", ".own"]).await.err.contains("stepwell secrets set HUB");
    assert!(warns().await);
    crate::secrets::set(&dev.api, "HUB", "key").await;
    assert!(!warns().await);
}

#[tokio::test]
async fn settings_come_from_flags_then_variables_then_the_file() {
    let dev = dev(&[]).await;
    let with_key = |key: &str| {
        let mut command = dev.command();
        command.env("STEPWELL_API_KEY", key);
        command
    };
    dev.write("stepwell.toml", "\u{feff}api-key = \"wrong\"\r\n");
    CommandOutput::of(dev.command(), &["workflows"]).await.fails("UNAUTHENTICATED");
    CommandOutput::of(with_key(&dev.api.key), &["workflows"]).await.prints("hello");
    CommandOutput::of(with_key("wrong"), &["workflows", "--api-key", &dev.api.key]).await.prints("hello");

    dev.write("other.toml", "executor-slot = 1");
    CommandOutput::of(dev.command(), &["workflows", "--config", "other.toml"])
        .await
        .fails("\"executor-slot\" is not a setting");
    dev.write("stepwell.toml", "egress_allow = [\"10.0.0.0/8\", \"nonsense\"]");
    CommandOutput::of(dev.command(), &["dev"]).await.fails("\"nonsense\" is not an address");
    dev.write("stepwell.toml", "");
    CommandOutput::of(dev.command(), &["runs", "--url", "http://127.0.0.1:1"]).await.fails("no API key for that URL");
    let wrong = dev.field("executorNatsUrl").replace('@', "x@");
    CommandOutput::of(dev.command(), &["serve", "executor", "--nats-url", &wrong])
        .await
        .fails("refused the user or password");
}

#[tokio::test]
async fn test_runs_a_projects_tests_and_shows_what_fails() {
    let folder = tempfile::tempdir().unwrap();
    let stepwell = async |arguments: &[&str]| {
        CommandOutput::of(stepwell_testbed::command(crate::BINARY.as_ref(), folder.path()), arguments).await
    };
    let examples = stepwell(&["test", concat!(env!("CARGO_MANIFEST_DIR"), "/../examples"), "--json"]).await;
    examples.succeeded();
    assert_eq!(examples.json()["tests"].as_array().unwrap().len(), 5);

    stepwell(&["test"]).await.fails("no test was found");
    stepwell(&["init"]).await.succeeded();
    stepwell(&["test"]).await.prints("ok   hello.test.ts: it greets by name");
    let test = include_str!("../../../examples/hello.test.ts").replace("Hello,", "Bye,");
    std::fs::write(folder.path().join("bye.test.ts"), test).unwrap();
    let failed = stepwell(&["test"]).await;
    failed.fails("1 of 2 failed");
    assert!(failed.out.contains("hello: Hello, Ada!") && failed.out.contains("bye.test.ts:7:"), "{}", failed.out);
    stepwell(&["test", "--only", "hello"]).await.succeeded();
    std::fs::write(folder.path().join("bye.test.ts"), "import { test } from 'stepwell/test';\ntest(").unwrap();
    stepwell(&["test"]).await.fails("bye.test.ts:2:");
}
