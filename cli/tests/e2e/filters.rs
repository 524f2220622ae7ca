//! Trigger filters, input schemas, and the replay of dead letters.

use serde_json::{Value, json};
use stepwell_testbed::{Api, CommandOutput};

use crate::checks::{dev_with, ended_runs, fields, publish, refusal, restart_from_the_store, text};
use crate::pluck;

const WORKFLOWS: &str = r#"import { workflow } from "stepwell";
    const inputSchema = { required: ["lines"], properties: { lines: { items: { type: "integer" } } } };
    export const strict = workflow({ name: "strict", inputSchema, triggers: [{ event: "order" }] }, ({ input }) => input.lines);
    export const lax = workflow({ name: "lax", triggers: [{ event: "order" }] }, () => null);
    export const picky = workflow({ name: "picky", triggers: [{ event: "cart", if: "input.lines.includes(7)" }] }, () => 7);"#;

async fn dead_letters(api: &Api) -> Vec<Value> {
    api.get("/v1/dead-letters").await["deadLetters"].as_array().unwrap().clone()
}

#[tokio::test]
async fn filters_and_schemas_see_the_whole_value_on_every_path() {
    let dev = dev_with(WORKFLOWS).await;
    let api = &dev.api;
    // The larger body is too large to be sent inline, so it is passed by reference.
    for (round, padding) in [0, 100_000].into_iter().enumerate() {
        let body = |line: Value| json!({ "padding": "x".repeat(padding), "lines": [1, line] });
        let in_code =
            |call: &str, line: Value| format!("return step.{call}, {}).catch((error) => error.code)", body(line));

        assert_eq!(
            [publish(&dev, "cart", body(json!(7))).await, publish(&dev, "cart", body(json!(8))).await],
            ["started", "filtered"]
        );
        for (line, runs) in [(7, 1), (8, 0)] {
            assert_eq!(api.emit("cart", body(json!(line))).await["runIds"].as_array().unwrap().len(), runs);
            api.run("evaluate", json!(in_code("emit('e', 'cart'", json!(line)))).await;
        }
        ended_runs(api, "workflow=picky", 3 * (round + 1)).await;

        let refused = api.post_json("/v1/workflows/strict/runs", json!({ "input": body(json!("two")) })).await;
        assert!(
            refusal(&refused) == (400, "INVALID_INPUT") && refused.1.to_string().contains("input.lines.1"),
            "{refused:?}"
        );
        assert_eq!(api.run("strict", body(json!(2))).await["output"], json!([1, 2]));
        for (line, expected) in [(json!(2), json!([1, 2])), (json!("two"), json!("INVALID_INPUT"))] {
            assert_eq!(api.run("evaluate", json!(in_code("call('c', 'strict'", line))).await["output"], expected);
        }
        assert_eq!(publish(&dev, "order", body(json!("two"))).await, "dead_letter");
        api.emit("order", body(json!("two"))).await;
        assert_eq!(
            pluck(&dead_letters(api).await, &["event", "workflow"]),
            json!(vec![["order", "strict"]; 2 * (round + 1)])
        );
    }
}

#[tokio::test]
async fn a_dead_letter_is_replayed_once_and_only_to_workflows_that_missed_it() {
    let mut dev = dev_with(WORKFLOWS).await;
    for (event, body) in [("order", json!({ "lines": ["one"] })), ("later", json!(1)), ("later", json!(2))] {
        assert_eq!(publish(&dev, event, body).await, "dead_letter");
    }
    let ids: Vec<String> =
        dead_letters(&dev.api).await.iter().rev().map(|letter| text(&letter["id"]).to_owned()).collect();
    let replay = async |api: &Api, id: &str, body| api.post_json(&format!("/v1/dead-letters/{id}/replay"), body).await;
    assert_eq!(refusal(&replay(&dev.api, &ids[0], json!({})).await), (400, "INVALID_INPUT"));
    assert_eq!(refusal(&replay(&dev.api, &ids[1], json!({})).await), (409, "NO_WORKFLOW_TRIGGERED"));
    CommandOutput::of(dev.command(), &["dead-letters", "replay", "--all"]).await.fails("3 could not be replayed");

    let corrected = replay(&dev.api, &ids[0], json!({ "input": { "lines": [1] } })).await;
    dev.api
        .deploy(&[(
            "later.flow.yaml",
            "triggers: [event: later]\nsteps: []\noutput: ${{ [input, run.trigger.event] }}",
        )])
        .await;
    CommandOutput::of(dev.command(), &["dead-letters", "replay", "--event", "later"]).await.prints(&ids[2]);
    restart_from_the_store(&mut dev).await;
    assert_eq!(replay(&dev.api, &ids[0], json!({})).await, corrected);
    assert_eq!(dead_letters(&dev.api).await[2]["replayed"], corrected.1);

    assert_eq!(
        fields(&ended_runs(&dev.api, "workflow=strict", 1).await[0], &["output", "originRef"]),
        json!([[1], "order"])
    );
    assert_eq!(
        pluck(&ended_runs(&dev.api, "workflow=later", 2).await, &["output"]),
        json!([[[2, "later"]], [[1, "later"]]])
    );
    ended_runs(&dev.api, "workflow=lax", 1).await;
}
