//! A repeat of a request with an idempotency key gets the first response. Any other request with that key is refused.

use aws_lc_rs::hmac;
use serde_json::{Value, json};
use stepwell_model::Timestamp;
use stepwell_testbed::{Api, Dev, until};

use crate::checks::{ended_runs, refusal, restart_from_the_store, side_by_side, text, webhook_url};
use crate::{dev, secrets};

const REUSED: (u16, &str) = (422, "IDEMPOTENCY_KEY_REUSED");
const INVALID: (u16, &str) = (400, "INVALID_REQUEST");

#[tokio::test]
async fn a_key_with_another_body_is_refused() {
    let mut dev = dev(&[]).await;
    side_by_side!(&dev => on_every_route, in_a_body_and_a_step, on_webhooks, a_signed_delivery_starts_one_run);
    let publish = async |dev: &Dev, body: &'static str| {
        // NATS itself drops a repeated Nats-Msg-Id for two minutes, so this test uses the id of a CloudEvent.
        let mut headers = async_nats::HeaderMap::new();
        for (name, value) in [("ce-specversion", "1.0"), ("ce-id", "1"), ("ce-source", "shop"), ("ce-type", "paid")] {
            headers.insert(name, value);
        }
        let publisher = dev.publisher().await;
        publisher
            .publish_with_headers("stepwell.trigger.default.paid", headers, body.into())
            .await
            .unwrap()
            .await
            .unwrap();
    };
    dev.api.deploy(&[("paid.flow.yaml", "triggers: [event: paid]\nsteps: []\noutput: '${{ input }}'")]).await;
    publish(&dev, r#"{"amount":10}"#).await;
    ended_runs(&dev.api, "workflow=paid", 1).await;

    restart_from_the_store(&mut dev).await;
    let api = &dev.api;
    assert_eq!(refusal(&api.post_json_with_key("/v1/workflows/echo/runs", "k", json!({ "input": 3 })).await), REUSED);
    publish(&dev, r#"{ "amount": 10 }"#).await;
    publish(&dev, r#"{"amount":9999}"#).await;
    let find_dead_letters =
        async || api.get("/v1/dead-letters").await["deadLetters"].as_array().filter(|all| !all.is_empty()).cloned();
    let letters = until("the other message is a dead letter", find_dead_letters).await;
    assert_eq!((letters.len(), text(&letters[0]["reason"]["code"])), (1, REUSED.1));
    let replay = format!("/v1/dead-letters/{}/replay", text(&letters[0]["id"]));
    assert_eq!(api.post_json(&replay, json!({})).await.0, 202);
    assert_eq!(ended_runs(api, "workflow=paid", 2).await[0]["output"]["amount"], 9999);
    assert_eq!(refusal(&api.post_json(&replay, json!({ "input": 1 })).await), REUSED);
}

async fn on_every_route(dev: &Dev) {
    let api = &dev.api;
    let source = "run.onUpdate('add', (n) => n); await step.task('t', { queue: 'q' }); await step.approval('a')";
    let open = api.start("evaluate", json!(source)).await;
    let task = api.post_json("/v1/tasks/poll?wait=30s", json!({ "queue": "q" })).await.1["tasks"][0]["id"].take();
    let mut failed = Vec::new();
    for _ in 0..2 {
        failed.push(text(&api.run("evaluate", json!("throw new Error()")).await["id"]).to_owned());
    }
    let batch = |workflow| json!({ "action": "cancel", "filter": { "workflow": workflow } });
    let files = |output| json!({ "files": { "keyed.flow.yaml": format!("steps: []\noutput: {output}") } });
    for (path, first, other) in [
        (
            "/v1/workflows/echo/runs".to_owned(),
            json!({ "input": { "amount": 10 } }),
            json!({ "input": { "amount": 9999 } }),
        ),
        ("/v1/tools/hello".to_owned(), json!({ "input": { "name": "a" } }), json!({ "input": { "name": "b" } })),
        ("/v1/events/nobody".to_owned(), json!({ "a": 1 }), json!({ "a": 2 })),
        (format!("/v1/runs/{open}/signals/go"), json!({}), Value::Null),
        (format!("/v1/runs/{open}/updates/add"), json!([1]), json!([2])),
        (format!("/v1/tasks/{}/complete", text(&task)), json!({ "output": [1] }), json!({ "output": [2] })),
        (format!("/v1/runs/{open}/pause"), json!({ "reason": "a" }), json!({ "reason": "b" })),
        (format!("/v1/runs/{}/reset", failed[0]), json!({ "version": "published" }), json!({})),
        (format!("/v1/runs/{}/rerun", failed[1]), json!({ "version": "published" }), json!({})),
        ("/v1/batches".to_owned(), batch("a"), batch("b")),
        ("/v1/deployments".to_owned(), files(1), files(2)),
        ("/v1/keys".to_owned(), json!({ "owner": "a", "role": "viewer" }), json!({ "owner": "a", "role": "admin" })),
        ("/v1/orgs".to_owned(), json!({ "name": "one" }), json!({ "name": "two" })),
    ] {
        assert_eq!(refusal(&api.post_json_with_key(&path, "", first.clone()).await), INVALID, "{path}");
        let (status, answer) = api.post_json_with_key(&path, "k", first.clone()).await;
        assert!(status < 300, "{path}: {answer}");
        assert_eq!(refusal(&api.post_json_with_key(&path, "k", other).await), REUSED, "{path}");
        let (status, again) =
            Api::send(api.post(&path).header("Idempotency-Key", "k").body(format!("{first:#}\n"))).await;
        assert!(status < 300, "{path}: {again}");
        assert_eq!([&again["id"], &again["apiKey"]], [&answer["id"], &answer["apiKey"]], "{path}");
    }
}

async fn in_a_body_and_a_step(dev: &Dev) {
    let (api, path) = (&dev.api, "/v1/workflows/echo/runs");
    let first = api.start_with("echo", json!({ "input": 1, "idempotencyKey": "b", "workflowId": null })).await;
    assert_eq!(api.post_json_with_key(path, "b", json!({ "input": 1 })).await.1["id"], first);
    // The key in the body counts even beside a new key in the header, because a client may add a header to every call.
    let other = api.post_json_with_key(path, "fresh", json!({ "input": 2, "idempotencyKey": "b" })).await;
    assert_eq!((refusal(&other), text(&other.1["error"]["runId"])), (REUSED, &*first));
    assert_eq!(refusal(&api.post_json(path, json!({ "idempotencyKey": "" })).await), INVALID);

    let source = "const call = (input, idempotencyKey) => step.call('c', 'echo', input, { idempotencyKey }).catch((e) => e.code);
                  return [await call(1, 'b'), await call(2, 'b'), await call(3, 's'), await call(4, 's'), await call(5, '')]";
    assert_eq!(api.run("evaluate", json!(source)).await["output"], json!([1, REUSED.1, 3, REUSED.1, INVALID.1]));
}

async fn webhook(api: &Api, name: &str, options: &str) -> String {
    api.deploy(&[(&format!("{name}.flow.yaml"), &format!("triggers: [webhook: {options}]\nsteps: []"))]).await;
    webhook_url(api, name).await
}

async fn deliver(api: &Api, url: &str, headers: &[(&str, &str)], body: &str) -> (u16, Value) {
    let mut request = api.http.post(url).header("content-type", "application/json").body(body.to_owned());
    for (name, value) in headers {
        request = request.header(*name, *value);
    }
    Api::send(request).await
}

async fn on_webhooks(dev: &Dev) {
    let (api, key) = (&dev.api, [("idempotency-key", "k")]);
    let url = webhook(api, "open", "{}").await;
    let first = deliver(api, &url, &key, "[1]").await.1;
    assert_eq!(deliver(api, &format!("{url}?wait=30s"), &key, "[ 1 ]").await.1["id"], text(&first["id"]));
    assert_eq!(refusal(&deliver(api, &url, &key, "[2]").await), REUSED);
    assert_eq!(refusal(&deliver(api, &format!("{url}?amount=2"), &key, "[1]").await), REUSED);
    assert_eq!(refusal(&deliver(api, &url, &[("idempotency-key", "")], "[1]").await), INVALID);
}

async fn a_signed_delivery_starts_one_run(dev: &Dev) {
    let api = &dev.api;
    secrets::set(api, "HOOK", "key").await;
    let sign = |text: &str| hex::encode(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, b"key"), text.as_bytes()));
    let now = Timestamp::now().millis() / 1000;
    let signature = |scheme: &str, body: &str| match scheme {
        "github" => ("x-hub-signature-256", format!("sha256={}", sign(body))),
        _ => ("stripe-signature", format!("t={now},v1={}", sign(&format!("{now}.{body}")))),
    };
    let cloud_event = [("ce-specversion", "1.0"), ("ce-id", "1"), ("ce-source", "a"), ("ce-type", "b")];
    for scheme in ["github", "stripe"] {
        let url = webhook(api, scheme, &format!("{{ signature: {{ scheme: {scheme}, secret: HOOK }} }}")).await;
        let send = async |unsigned: &[(&str, &str)], body: &str| {
            let (name, value) = signature(scheme, body);
            deliver(api, &url, &[&[(name, &*value)], unsigned].concat(), body).await
        };
        let first = send(&[("x-github-delivery", "1")], r#"{"n":1}"#).await.1;
        for unsigned in [&[("x-github-delivery", "2")][..], &[], &[("idempotency-key", "3")], &cloud_event] {
            assert_eq!(send(unsigned, r#"{"n":1}"#).await.1["id"], text(&first["id"]), "{scheme} {unsigned:?}");
        }
        // A replayed delivery does not use up its id, so it cannot block a real delivery with that id.
        assert_eq!(send(&[("x-github-delivery", "2")], r#"{"n":2}"#).await.1["created"], true);
        ended_runs(api, &format!("workflow={scheme}"), 2).await;
        if scheme == "stripe" {
            let event = send(&[], r#"{"id":"evt","n":1,"pending_webhooks":2}"#).await.1;
            assert_eq!(send(&[], r#"{"id":"evt","n":1,"pending_webhooks":1}"#).await.1["id"], text(&event["id"]));
            assert_eq!(refusal(&send(&[], r#"{"id":"evt","n":2}"#).await), REUSED);
        }
    }
}
