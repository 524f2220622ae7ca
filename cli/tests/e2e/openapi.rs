//! The API is checked against its OpenAPI document, with requests that `schemathesis` generates.

use serde_json::json;

use crate::checks::{python, text};
use crate::dev;

#[tokio::test]
async fn no_response_is_a_server_error_or_differs_from_the_document() {
    let Some(mut python) = python() else { return };
    let dev = dev(&[]).await;
    let api = &dev.api;
    let source = "import { workflow } from 'stepwell';
        export default workflow({ name: 'sample', concurrency: 99, triggers: [{ name: 'a', every: '365d' }, { event: 'sample' }] },
          async ({ step }) => { console.log(1); await step.approval('a', { timeout: 1 }); await step.run('b', () => 1); });";
    api.deploy(&[("sample.ts", source)]).await;
    let run = api.start_with("sample", json!({ "workflowId": "mine" })).await;
    api.ended(&run).await;
    let approval = api.list(&run, "steps").await[0]["approvalId"].take();
    let batch =
        api.post_json("/v1/batches", json!({ "action": "cancel", "filter": { "workflow": "nap" } })).await.1["id"]
            .take();
    crate::checks::publish(&dev, "unheard", json!(1)).await;

    // The path parameters name things that exist, so that successful responses are checked too.
    let mut settings = format!("[parameters]\n'path.run' = '{run}'\n'path.workflow_id' = 'mine'\n'path.part' = 'a'\n");
    let names = [
        ("workflows|schedules|tools", "sample"),
        ("approvals", text(&approval)),
        ("batches", text(&batch)),
        ("orgs", "default"),
    ];
    for (collections, name) in names {
        settings += &format!(
            "[[operations]]\ninclude-path-regex = '^/v1/({collections})/'\nparameters = {{ 'path.name' = '{name}' }}\n"
        );
    }
    std::fs::write(dev.folder.path().join("schemathesis.toml"), settings).unwrap();

    let checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance";
    let examples = std::env::var("STEPWELL_TEST_EXAMPLES").unwrap_or("5".to_owned());
    python.current_dir(dev.folder.path()).env("NO_PROXY", "*");
    python.args(["-m", "schemathesis.cli", "run", &format!("{}/openapi.json", api.url), "--checks", checks]);
    python.args(["--header", &format!("Authorization: Bearer {}", api.key), "--phases", "fuzzing", "--seed", "1"]);
    let output = python.args(["--max-examples", &examples, "--suppress-health-check", "all"]).output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && report.contains(" passed"), "{report}");
}
