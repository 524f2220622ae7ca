//! Drafts, publishing and test runs, through the command line.

use serde_json::{Value, json};
use stepwell_testbed::{Api, CommandOutput, Dev, Ledger, Process};

use crate::checks::{ended_runs, fields, publish, refusal, restart_from_the_store, text, webhook_url};
use crate::{dev, pluck};

async fn cli(dev: &Dev, line: &str) -> CommandOutput {
    CommandOutput::of(dev.command(), &line.split(' ').collect::<Vec<_>>()).await
}

/// Deploys the file as a draft and returns the draft's version. The file goes into a hidden folder, which `dev` does
/// not deploy by itself.
async fn deploy_draft(dev: &Dev, name: &str, text: &str) -> String {
    dev.write(&format!(".{name}/{name}"), text);
    crate::checks::text(
        &cli(dev, &format!("deploy .{name} --draft --json")).await.json()["workflows"][0]["draftVersion"],
    )
    .to_owned()
}

#[tokio::test]
async fn a_draft_is_tried_published_and_rolled_back() {
    let mut dev = dev(&[]).await;
    let outputs = async |dev: &Dev| [cli(dev, "run w").await.json(), cli(dev, "run w --test").await.json()];
    let first = deploy_draft(&dev, "w.flow.yaml", "steps: []\noutput: 1").await;
    cli(&dev, "run w").await.fails("has only a draft");
    assert_eq!(
        fields(&dev.api.get("/v1/workflows/w").await, &["status", "version", "kind"]),
        json!(["off", null, "flow"])
    );
    cli(&dev, "publish").await.prints(&format!("Published w ({first}), which is live"));

    let second = deploy_draft(&dev, "w.flow.yaml", "steps: []\noutput: 2").await;
    assert_eq!(outputs(&dev).await, [1, 2]);
    cli(&dev, "publish w").await.prints(&second);
    assert_eq!(outputs(&dev).await, [2, 2]);
    cli(&dev, "publish w --version 0000").await.fails("has no version");
    cli(&dev, &format!("publish w --version {first}")).await.succeeded();
    restart_from_the_store(&mut dev).await;
    assert_eq!(outputs(&dev).await, [1, 2]);
    let versions = cli(&dev, "workflows versions w --json").await.json();
    assert_eq!(
        pluck(versions["versions"].as_array().unwrap(), &["version", "published", "draft"]),
        json!([[second, false, true], [first, true, false]])
    );

    for (query, count) in
        [("", 3), ("includeTest=true", 6), ("environment=test", 3), ("includeTest=false&state=worked", 3)]
    {
        assert_eq!(dev.api.runs(&format!("workflow=w&{query}")).await.len(), count, "{query}");
    }
    assert_eq!(cli(&dev, "runs --include-test --json").await.json()["runs"][0]["environment"], "test");
    let (_, operator) = dev.api.post_json("/v1/keys", json!({ "owner": "ada", "role": "operator" })).await;
    let trial = Api::new(&dev.api.url, text(&operator["apiKey"]))
        .post_json("/v1/workflows/w/runs", json!({ "test": true }))
        .await;
    assert_eq!(refusal(&trial), (403, "FORBIDDEN"));
}

const FLOW: &str = r#"
triggers: [webhook: {}, event: flow]
steps:
  - { id: charge, http: { method: POST, url: "${{ input }}" }, undo: { http: "${{ input }}" } }
  - { id: count, code: "return state.increment('n')" }
output: ["${{ steps.charge.body }}", "${{ steps.count }}", "${{ run.environment }}"]"#;

const CODE: &str = r#"import { workflow } from "stepwell";
    export default workflow({ name: "code", triggers: [{ webhook: {} }, { event: "code" }] }, async ({ input, step, state, run }) => {
      const charge = await step.run("charge", async () => ({ body: await (await fetch(input, { method: "POST" })).text() }));
      return [charge.body, await step.run("count", () => state.increment("n")), run.environment];
    });"#;

#[tokio::test]
async fn test_runs_use_pins_and_real_triggers_and_leave_production_alone() {
    let (dev, ledger) = (dev(&[]).await, Ledger::start().await);
    for (name, file, source) in [("flow", "flow.flow.yaml", FLOW), ("code", "code.ts", CODE)] {
        deploy_draft(&dev, file, source).await;
        let (api, input) = (&dev.api, json!(format!("{}/{name}", ledger.url)));
        let hook = async || Api::send(api.http.post(webhook_url(api, name).await + "?wait=30s").json(&input)).await;
        assert_eq!(refusal(&hook().await), (409, "WORKFLOW_OFF"));

        let mut listener = Process::spawn(dev.command().args(["listen", name]));
        listener.logged("Listening for the next trigger").await;
        let (_, heard) = hook().await;
        assert_eq!(heard["output"], json!(["1", 1, "test"]));
        assert!(listener.exit().await.success() && listener.log().contains(text(&heard["id"])));
        assert_eq!(refusal(&hook().await), (409, "WORKFLOW_OFF"));
        cli(&dev, &format!("listen {name} --timeout 1ms")).await.fails("no trigger started a run");

        let pinned = cli(&dev, &format!("pins {name} set charge --from {} --json", text(&heard["id"]))).await;
        assert_eq!(pinned.json()["pins"]["charge"]["body"], "1");
        cli(&dev, &format!("pins {name} set charge {{\"body\":\"pinned\"}}")).await.succeeded();
        let (_, listening) = api.post_json(&format!("/v1/workflows/{name}/listen"), json!({})).await;
        assert_eq!(publish(&dev, name, input.clone()).await, "started");
        assert_eq!(api.output(text(&listening["runId"])).await, json!(["pinned", 2, "test"]));
        assert_eq!(pluck(&api.list(text(&listening["runId"]), "steps").await, &["pinned"]), json!([[true], [null]]));
        assert_eq!(ledger.received(&format!("/{name}")).len(), 1);

        cli(&dev, &format!("publish {name}")).await.succeeded();
        cli(&dev, &format!("listen {name}")).await.fails("is live");
        assert_eq!(hook().await.1["output"], json!(["1", 1, "production"]));
        cli(&dev, &format!("pins {name} delete charge")).await.succeeded();
        assert_eq!(cli(&dev, &format!("run {name} --test --input {input}")).await.json(), json!(["1", 3, "test"]));

        cli(&dev, &format!("workflows off {name}")).await.prints("off");
        assert_eq!(publish(&dev, name, Value::Null).await, "dead_letter");
        ended_runs(api, &format!("workflow={name}"), 1).await;
    }
}

#[tokio::test]
async fn a_late_repeat_of_a_deploy_a_publish_or_a_pause_undoes_nothing() {
    let dev = dev(&[]).await;
    let project = |output| json!({ "files": { "w.flow.yaml": format!("steps: []\noutput: {output}") } });
    let (_, first) = dev.api.post_json_with_key("/v1/deployments", "a", project(1)).await;
    let requests = [
        ("/v1/deployments", project(1)),
        ("/v1/workflows/w/publish", json!({ "version": first["workflows"][0]["version"] })),
        ("/v1/workflows/w/pause", Value::Null),
    ];
    for round in 0..2 {
        for (path, body) in &requests {
            assert_eq!(dev.api.post_json_with_key(path, "a", body.clone()).await.0, 200, "{path}");
        }
        if round == 0 {
            dev.api.post_json("/v1/deployments", project(2)).await;
            dev.api.post_json("/v1/workflows/w/resume", Value::Null).await;
        }
    }
    assert_eq!(dev.api.run("w", Value::Null).await["output"], 2);
}
