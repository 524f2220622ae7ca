//! The causes of an error reach the API and the command line, with secrets masked.

use serde_json::{Value, json};
use stepwell_testbed::CommandOutput;

use crate::checks::text;
use crate::{dev, secrets};

const WORKFLOWS: &str = r#"
import { workflow } from "stepwell";
export const child = workflow({ name: "child" }, ({ step, secrets }) =>
  step.run("s", async () => {
    const token = await secrets.get("TOKEN");
    Promise.reject(new Error(`forgotten ${token}`));
    const errors = [new TypeError(`inner ${token}`), { token }];
    throw new Error("outer", { cause: new AggregateError(errors, "both") });
  }, { retries: 0 }));
export const parent = workflow({ name: "parent" }, ({ step }) => step.call("c", child));
"#;

#[tokio::test]
async fn causes_and_unhandled_rejections_are_shown_and_masked() {
    let dev = dev(&[]).await;
    dev.api.deploy(&[("causes.ts", WORKFLOWS)]).await;
    secrets::set(&dev.api, "TOKEN", "hunter2hunter2").await;
    let parent = dev.api.run("parent", Value::Null).await;
    let cause = &parent["error"]["cause"];
    assert_eq!((&cause["name"], &cause["errors"][0]["message"]), (&json!("AggregateError"), &json!("inner ***")));
    assert_eq!(cause["errors"][1], json!({ "message": r#"{"token":"***"}"# }));
    assert!(text(&cause["errors"][0]["stack"]).contains("causes.ts:7:"), "{parent}");

    let shown = CommandOutput::of(dev.command(), &["show", text(&parent["id"])]).await;
    shown.prints("Caused by: AggregateError: both");
    shown.prints("Error 1: TypeError: inner ***");
    let child = &dev.api.runs("workflow=child").await[0];
    CommandOutput::of(dev.command(), &["logs", text(&child["id"])])
        .await
        .prints("Unhandled rejection: Error: forgotten ***");
}
