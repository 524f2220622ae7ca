//! Workflows as tools of agents, and an agent as a workflow.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use axum::body::Body;
use axum::{Json, Router};
use futures_util::StreamExt;
use serde_json::{Value, json};
use stepwell_testbed::{CommandOutput, Ledger};

use crate::checks::{connected, fields, python, refusal, text, with_role};
use crate::{BINARY, dev, pluck, secrets};

#[tokio::test]
async fn the_official_mcp_client_runs_workflows_under_its_keys_role() {
    let dev = dev(&[]).await;
    let [operator, viewer] = [with_role(&dev.api, "operator").await, with_role(&dev.api, "viewer").await];
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/mcp_client.py");
    for (transport, api) in [("http", &operator), ("stdio", &operator), ("http", &viewer), ("stdio", &viewer)] {
        let Some(python) = python() else { return };
        let ran = CommandOutput::of(connected(python, api), &[script, transport, BINARY]).await;
        ran.succeeded();
        let seen = ran.json();
        assert_eq!(fields(&seen["tools"], &["get_run", "run_workflow"]), json!([true, false]));
        assert!(seen["workflows"]["tools"].as_array().unwrap().iter().any(|tool| tool["workflow"] == "hello"));
        assert!(text(&seen["faulty"]["toolError"]).contains("unknown field `name`"), "{}", seen["faulty"]);
        if api.key == viewer.key {
            assert!(text(&seen["hello"]["toolError"]).contains("the role operator"), "{}", seen["hello"]);
            continue;
        }
        assert_eq!(
            fields(&seen["hello"], &["output", "origin", "originRef"]),
            json!([{ "greeting": "Hello, Ada!" }, "mcp", "operator"])
        );
        assert_eq!(
            [&seen["cancelled"]["status"], &seen["steps"]["steps"][0]["output"]],
            [&json!("cancelled"), &json!(7)]
        );
        assert_eq!(pluck(seen["listed"]["runs"].as_array().unwrap(), &["id"]), json!([[seen["cancelled"]["id"]]]));
    }
}

#[tokio::test]
async fn a_workflow_is_a_tool_whose_calls_name_their_agent() {
    let dev = dev(&[]).await;
    let api = with_role(&dev.api, "operator").await;
    let schema = json!({ "type": "object", "properties": { "n": { "type": "number" } }, "required": ["n"] });
    let source = format!(
        "import {{ workflow }} from 'stepwell';
         export const a = workflow({{ name: 'a.double', description: 'Doubles', inputSchema: {schema} }}, ({{ input }}) => 2 * input.n);
         export const b = workflow({{ name: 'a-list', inputSchema: {{ type: 'array' }} }}, () => 1);
         export const c = workflow({{ name: 'a-off' }}, () => 1);"
    );
    dev.api.deploy(&[("tools.ts", &source)]).await;
    api.post_json("/v1/workflows/a-off/off", json!({})).await;

    let first = async |format: &str| api.get(&format!("/v1/tools?format={format}")).await["tools"][0].take();
    let name = text(&first("").await["name"]).to_owned();
    assert!(name.starts_with("a_double_"), "{name}");
    assert_eq!(first("anthropic").await, json!({ "name": name, "description": "Doubles", "input_schema": schema }));
    let function = json!({ "name": name, "description": "Doubles", "parameters": schema });
    assert_eq!(first("openai").await, json!({ "type": "function", "function": function }));

    let (path, call) =
        (format!("/v1/tools/{name}"), json!({ "input": { "n": 4 }, "agent": "helper", "conversation": "c1" }));
    let run = api.post_json_with_key(&path, "call 1", call.clone()).await.1;
    assert_eq!(fields(&run, &["output", "origin", "originRef"]), json!([8, "agent", "helper/c1 (operator)"]));
    assert_eq!(api.post_json_with_key(&path, "call 1", call).await.1["id"], run["id"]);
    assert_eq!(refusal(&api.post_json(&path, json!({ "input": {} })).await), (400, "INVALID_INPUT"));
}

/// Returns the response of a fake model, which looks up an order, refunds it, and then reports the tools' results. Each
/// response is streamed in chunks of five bytes.
fn model_response(messages: &[Value]) -> Body {
    let call = |name: &str| {
        let piece = |function: Value| json!({ "tool_calls": [{ "index": 0, "id": name, "function": function }] });
        vec![piece(json!({ "name": name, "arguments": "{\"ord" })), piece(json!({ "arguments": "er\": 7}" }))]
    };
    let results = messages.iter().filter(|message| message["role"] == "tool");
    let deltas = match results.clone().count() {
        0 => call("get_order"),
        1 => call("refund_order"),
        _ => results.map(|result| json!({ "content": result["content"] })).collect(),
    };
    let events = String::from_iter(
        deltas.iter().map(|delta| format!("data: {}\n\n", json!({ "choices": [{ "delta": delta }] }))),
    );
    let pieces = Vec::from_iter((events + "data: [DONE]\n\n").as_bytes().chunks(5).map(<[u8]>::to_vec));
    Body::from_stream(futures_util::stream::iter(pieces).then(async |piece| {
        tokio::time::sleep(std::time::Duration::from_millis(1)).await;
        Ok::<_, Infallible>(piece)
    }))
}

#[tokio::test]
async fn the_agent_example_continues_after_a_crash_without_asking_the_model_again() {
    let (mut dev, shop, asked) = (dev(&[]).await, Ledger::start().await, Arc::new(Mutex::new(0)));
    let (listener, count) = (tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap(), asked.clone());
    let model_api = format!("http://{}", listener.local_addr().unwrap());
    let answer = async move |Json(request): Json<Value>| {
        *count.lock().unwrap() += 1;
        model_response(request["messages"].as_array().unwrap())
    };
    tokio::spawn(
        axum::serve(listener, Router::new().route("/chat/completions", axum::routing::post(answer))).into_future(),
    );
    shop.script("/orders/7", "200", r#"{"item":"café €"}"#);
    shop.script("/refunds", "200", r#"{"id":"r1"}"#);
    let files = [
        ("agent.ts", include_str!("../../../examples/agent.ts")),
        ("service.ts", include_str!("../../../examples/service.ts")),
    ];
    dev.api.deploy(&files).await;
    secrets::set(&dev.api, "MODEL_KEY", "key of the model").await;

    let run = dev
        .api
        .start("agent", json!({ "modelApi": model_api, "model": "m", "api": shop.url, "text": "Refund order 7" }))
        .await;
    dev.api.waits_in(&run, "allow").await;
    assert_eq!(shop.received("/refunds").len(), 0);
    dev.process.kill();
    dev.restart().await;
    CommandOutput::of(dev.command(), &["approve", &run]).await.succeeded();
    assert_eq!(dev.api.output(&run).await, r#"{"item":"café €"}{"id":"r1"}"#);
    assert_eq!((*asked.lock().unwrap(), shop.received("/refunds").len()), (3, 1));
}
