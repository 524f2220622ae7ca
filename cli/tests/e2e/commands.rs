//! The command line.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::{Value, json};
use stepwell_testbed::{Process, Signal};

use crate::{BINARY, dev};

struct Ran {
    ok: bool,
    out: String,
    err: String,
}

fn ran(mut command: Command, arguments: &[&str]) -> Ran {
    let output = command.args(arguments).output().unwrap();
    Ran {
        ok: output.status.success(),
        out: String::from_utf8(output.stdout).unwrap(),
        err: String::from_utf8(output.stderr).unwrap(),
    }
}

impl Ran {
    #[track_caller]
    fn prints(&self, text: &str) {
        assert!(self.ok && self.out.contains(text), "{}{}", self.out, self.err);
    }

    #[track_caller]
    fn fails(&self, text: &str) {
        assert!(!self.ok && self.err.contains(text), "{}{}", self.out, self.err);
    }

    fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap()
    }
}

#[tokio::test]
async fn a_new_project_runs_at_once() {
    let folder = tempfile::tempdir().unwrap();
    let command = || {
        let mut command = Command::new(BINARY);
        command.current_dir(folder.path());
        command
    };
    ran(command(), &["runs"]).fails("stepwell dev");
    ran(command(), &["check"]).fails("stepwell init");
    assert!(ran(command(), &["init", "my flows"]).ok);
    ran(command(), &["check", "my flows"]).prints("hello");

    let mut dev = Process::spawn(command().args(["dev", "my flows", "--listen", "127.0.0.1:0", "--run", "hello"]));
    dev.logged(r#"{"greeting":"Hello, world!"}"#).await;
    let file = folder.path().join(".stepwell/dev.json");
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    ran(command(), &["dev", "--listen", "127.0.0.1:0"]).fails("another `stepwell dev` is using .stepwell");
    dev.signal(Signal::INT);
    assert!(dev.exit().await.success() && !file.exists());

    let hello = folder.path().join("my flows/hello.ts");
    std::fs::write(&hello, "import { workflow } from 'stepwell';\nworkflow(]").unwrap();
    assert_eq!(ran(command(), &["init", "my flows", "--json"]).json(), json!({ "written": ["stepwell.d.ts"] }));
    let checked = ran(command(), &["check", "my flows", "--json"]);
    checked.fails("hello.ts:2:10");
    assert_eq!(checked.json()["problems"][0]["line"], 2);
}

#[tokio::test]
async fn runs_can_be_started_and_read() {
    let dev = dev(&[]).await;
    let stepwell = |arguments: &[&str]| ran(dev.command(), arguments);
    stepwell(&["deploy", "."]).prints("Deployed hello");
    stepwell(&["workflows"]).prints("refund.requested");

    let hello = stepwell(&["run", "hello", "--input", r#"{"name": "Ada"}"#, "--id", "ada"]);
    assert_eq!((hello.ok, &*hello.out), (true, "{\"greeting\":\"Hello, Ada!\"}\n"));
    assert!(hello.err.contains("✓ greet") && hello.err.contains("✓ announce"), "{}", hello.err);
    stepwell(&["run", "flaky", "--input", r#"{"retries": 0}"#]).fails("try 1 failed [STEP_FAILED]\n    at ");
    stepwell(&["run", "ehco"]).fails("WORKFLOW_NOT_FOUND");
    stepwell(&["run", "echo", "--input", "{name: 1}"]).fails("--input is not JSON");
    stepwell(&["runs", "--status", "failed"]).prints("try 1 failed");
    assert_eq!(stepwell(&["runs", "--id", "ada", "--json"]).json()["runs"][0]["workflow"], "hello");

    dev.write("input.json", "\u{feff}[9007199254740993123]\r\n");
    let id = stepwell(&["run", "echo", "--input", "@input.json", "--json"]).json()["id"].as_str().unwrap().to_owned();
    assert_eq!(dev.api.text(&format!("/v1/runs/{id}/payload")).await, "[9007199254740993123]");

    let id = stepwell(&["run", "nap", "--input", "\"300ms\"", "--no-wait"]).out.trim().to_owned();
    let followed = stepwell(&["logs", &id, "-f"]);
    followed.prints("[work] inside \\u001b[2J");
    assert_eq!((followed.out.lines().count(), &followed.out), (3, &stepwell(&["logs", &id]).out));
    stepwell(&["show", &id]).prints("Status       completed");
    let shown = stepwell(&["show", &id, "--json"]).json();
    assert_eq!((&shown["status"], &shown["steps"][1]["name"]), (&json!("completed"), &json!("nap")));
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
    ran(dev.command(), &["workflows"]).fails("UNAUTHENTICATED");
    ran(with_key(&dev.api.key), &["workflows"]).prints("hello");
    ran(with_key("wrong"), &["workflows", "--api-key", &dev.api.key]).prints("hello");

    dev.write("other.toml", "executor-slot = 1");
    ran(dev.command(), &["workflows", "--config", "other.toml"]).fails("\"executor-slot\" is not a setting");
    dev.write("stepwell.toml", "egress_allow = [\"10.0.0.0/8\", \"nonsense\"]");
    ran(dev.command(), &["dev"]).fails("\"nonsense\" is not an address");
    dev.write("stepwell.toml", "");
    ran(dev.command(), &["runs", "--url", "http://127.0.0.1:1"]).fails("no API key for that URL");
    let wrong = dev.field("executorNatsUrl").replace('@', "x@");
    ran(dev.command(), &["serve", "executor", "--nats-url", &wrong]).fails("refused the user or password");
}
