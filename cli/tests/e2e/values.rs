//! Values that are odd, large or many.

use serde_json::json;
use stepwell_testbed::{Api, until};

use crate::dev;

#[tokio::test]
async fn a_payload_keeps_every_byte() {
    let dev = dev(&[]).await;
    let input = r#"{ "id": 9007199254740993123, "text": "\u0000\ud800 😀", "same": 1, "same": 1.50e2 }"#;
    let body = format!(r#"{{"input": {input}, "workflowId": "'\u0000\n"}}"#);
    let answer =
        dev.api.post("/v1/workflows/echo/runs?wait=30s").body(body).send().await.unwrap().text().await.unwrap();
    assert!(answer.contains(r#""text":"\u0000\ud800 😀""#), "{answer}");
    let id = dev.api.runs("workflowId=%27%00%0A").await[0]["id"].as_str().unwrap().to_owned();
    assert_eq!(dev.api.text(&format!("/v1/runs/{id}/payload")).await, input);
    assert!(dev.api.text(&format!("/v1/runs/{id}/steps")).await.contains(r#""\u0000\ud800 😀""#));
}

#[tokio::test]
async fn a_value_of_sixteen_megabytes_survives_a_restart() {
    const LIMIT: usize = 16 << 20;
    let mut dev = dev(&[]).await;
    let value = json!("x".repeat(LIMIT - 2));
    let id = dev.api.start("large", json!({ "bytes": LIMIT, "sleep": "2s" })).await;
    until("the step has finished", async || {
        (dev.api.list(&id, "timeline").await.iter().any(|event| event["type"] == "suspended")).then_some(())
    })
    .await;
    dev.process.kill();
    dev.restart().await;
    assert!(dev.api.ended(&id).await["output"] == value);
    assert!(dev.api.list(&id, "steps").await[0]["output"] == value);

    let (status, run) = Api::send(dev.api.post("/v1/workflows/echo/runs").json(&json!({ "input": value }))).await;
    assert!(status == 202 && dev.api.ended(run["id"].as_str().unwrap()).await["output"] == value);
    assert_eq!(dev.api.run("large", json!({ "bytes": LIMIT + 1 })).await["error"]["code"], "VALUE_TOO_LARGE");
}

#[tokio::test]
async fn a_history_longer_than_a_message_is_replayed_and_shown() {
    let dev = dev(&[]).await;
    let id = dev.api.start("long", json!(6000)).await;
    assert_eq!(dev.api.ended(&id).await["output"], json!([5999 * 6000 / 2, true]));
    let steps = dev.api.list(&id, "steps").await;
    assert_eq!((steps.len(), &steps[5999]["occurrence"]), (12_001, &json!(6000)));
    assert!(steps.iter().all(|step| step["attempts"] == 1 && step["status"] == "completed"));
}
