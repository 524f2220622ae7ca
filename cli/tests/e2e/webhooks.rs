//! Webhooks and CloudEvents.

use std::process::Command;

use aws_lc_rs::hmac;
use serde_json::{Value, json};
use stepwell_model::WEBHOOK_BYTES_MAX;
use stepwell_testbed::{Api, CommandOutput, Dev};

use crate::checks::{ended_runs, fields, refusal, side_by_side, text, webhook_url};
use crate::{SERVICES, cluster, dev, pluck, secrets};

const MIRROR: &str = "steps: []\noutput: { input: '${{ input }}', trigger: '${{ run.trigger }}' }";

/// Deploys a flow whose output is its input and its trigger, and returns the URL of its webhook.
async fn mirror(api: &Api, name: &str, webhook: &str) -> String {
    api.deploy(&[(&format!("{name}.flow.yaml"), &format!("triggers: [webhook: {webhook}]\n{MIRROR}"))]).await;
    webhook_url(api, name).await
}

fn from_github(api: &Api, url: &str, secret: &str, body: &str) -> reqwest::RequestBuilder {
    let signature = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()), body.as_bytes());
    api.http
        .post(url)
        .header("content-type", "application/json")
        .header("x-hub-signature-256", format!("sha256={}", hex::encode(signature)))
        .body(body.to_owned())
}

const GITHUB: &str = "{ wait: 30s, signature: { scheme: github, secret: HUB } }";

#[tokio::test]
async fn webhooks_accept_what_senders_send() {
    let dev = dev(&[]).await;
    side_by_side!(&dev => curl_sends_forms_and_files, python_libraries_are_understood, refusals_start_no_run, a_run_responds_early);
}

async fn curl_sends_forms_and_files(dev: &Dev) {
    let (url, file) = (mirror(&dev.api, "curl", "{}").await + "?wait=30s&a=1&a=2", dev.folder.path().join(".upload"));
    std::fs::write(&file, b"\r\n--\0\xff\r\n").unwrap();
    let curl = async |arguments: &[&str]| {
        let mut command = Command::new("curl");
        command.args(["--silent", "--noproxy", "*", "--user", "name:password", &url]);
        CommandOutput::of(command, arguments).await.json()["output"].take()
    };
    let form = curl(&["--data-urlencode", "name=Ada & é", "-d", "n=1"]).await;
    assert_eq!(form["input"], json!({ "name": "Ada & é", "n": "1" }));
    assert_eq!(fields(&form["trigger"], &["method", "query"]), json!(["POST", { "a": ["1", "2"] }]));
    assert_eq!(
        (form["trigger"]["headers"]["user-agent"].is_string(), &form["trigger"]["headers"]["authorization"]),
        (true, &Value::Null)
    );
    let upload = format!("file=@{};filename=é.bin;type=image/png", file.display());
    let bytes = json!({ "filename": "é.bin", "contentType": "image/png", "size": 8, "base64": "DQotLQD/DQo=" });
    assert_eq!(curl(&["-F", "title=é", "-F", &upload]).await["input"], json!({ "title": "é", "file": bytes }));
    assert_eq!(curl(&["-X", "PUT", "-d", r#"{"a": "b&c"}"#]).await["input"], json!({ "a": "b&c" }));

    std::fs::write(&file, vec![0xff; WEBHOOK_BYTES_MAX]).unwrap();
    let largest =
        curl(&["-H", "Content-Type: application/pdf", "--data-binary", &format!("@{}", file.display())]).await;
    assert_eq!(largest["input"]["size"], WEBHOOK_BYTES_MAX);
}

async fn python_libraries_are_understood(dev: &Dev) {
    let Some(python) = crate::checks::python() else { return };
    let api = &dev.api;
    secrets::set(api, "STANDARD", "whsec_c2VjcmV0IGtleQ==").await;
    api.deploy(&[("pings.flow.yaml", &format!("triggers: [event: com.example.ping]\n{MIRROR}"))]).await;
    let signed = mirror(api, "standard", "{ wait: 30s, signature: { scheme: standard, secret: STANDARD } }").await;
    let (open, events) = (mirror(api, "clouds", "{ wait: 30s }").await, format!("{}/v1/events", api.url));
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/senders.py");
    let sent = CommandOutput::of(python, &[script, &signed, &open, &events, &api.key]).await.json();
    assert_eq!(sent["signed"]["output"]["input"], json!({ "text": "é" }));

    let seen = |runs: &[Value]| {
        Value::from_iter(
            runs.iter().map(|run| json!([run["output"]["input"], run["output"]["trigger"]["cloudEvent"]["subject"]])),
        )
    };
    let [object, bytes] =
        [json!({ "n": 1 }), json!({ "contentType": "application/octet-stream", "size": 2, "base64": "AP8=" })]
            .map(|input| json!([input, "é 1%"]));
    assert_eq!(seen(sent["webhook"].as_array().unwrap()), json!([object, bytes, object, bytes]));
    let publisher = dev.publisher().await;
    for message in sent["nats"].as_array().unwrap().iter().flat_map(|message| [message; 2]) {
        let mut headers = async_nats::HeaderMap::new();
        let cloud_event_headers =
            message["headers"].as_object().unwrap().iter().filter(|(name, _)| name.starts_with("ce-"));
        for (name, value) in cloud_event_headers {
            headers.insert(name.as_str(), text(value));
        }
        let body = text(&message["body"]).to_owned().into();
        publisher
            .publish_with_headers("stepwell.trigger.default.com.example.ping", headers, body)
            .await
            .unwrap()
            .await
            .unwrap();
    }
    let repeats =
        async || api.metric("stepwell_triggers_total{outcome=\"duplicate\"}").await.filter(|count| *count == 2.0);
    stepwell_testbed::until("the repeats are counted", repeats).await;
    let [over_http, over_nats] = [2, 3].map(|n| json!([{ "n": n }, "é 1%"]));
    assert_eq!(seen(&ended_runs(api, "workflow=pings", 4).await), json!([over_nats, over_nats, over_http, over_http]));
}

async fn refusals_start_no_run(dev: &Dev) {
    let (api, url) = (&dev.api, mirror(&dev.api, "signed", GITHUB).await);
    assert_eq!(refusal(&Api::send(from_github(api, &url, "key", "1")).await), (503, "UNAVAILABLE"));
    secrets::set(api, "HUB", "key").await;
    let guessed = format!("{}{}", &url[..url.len() - 32], "0".repeat(32));
    let endless = futures_util::stream::iter((0..100).map(|_| Ok::<_, std::io::Error>(vec![0; 65_536])));
    for (request, expected) in [
        (from_github(api, &guessed, "key", "1"), (404, "NOT_FOUND")),
        (from_github(api, &url.replace("/default/", "/nobody/"), "key", "1"), (404, "NOT_FOUND")),
        (api.http.post(&url).body("1"), (401, "INVALID_SIGNATURE")),
        // The signature is checked before the body is parsed, and covers the raw bytes.
        (from_github(api, &url, "other", "{broken"), (401, "INVALID_SIGNATURE")),
        (from_github(api, &url, "key", "{broken"), (400, "INVALID_JSON")),
        (api.http.post(&url).body(vec![0; WEBHOOK_BYTES_MAX + 1]), (413, "PAYLOAD_TOO_LARGE")),
        (api.http.post(&url).body(reqwest::Body::wrap_stream(endless)), (413, "PAYLOAD_TOO_LARGE")),
        (api.http.get(&url), (405, "METHOD_NOT_ALLOWED")),
    ] {
        assert_eq!(refusal(&Api::send(request).await), expected);
    }
    assert_eq!(api.runs("workflow=signed").await, [(); 0].map(|()| Value::Null));
    let (status, run) = Api::send(from_github(api, &url, "key", "{ \"a\" :\t1.0 }\n")).await;
    assert_eq!((status, &run["output"]["input"], &run["originRef"]), (200, &json!({ "a": 1.0 }), &Value::Null));

    let (_, viewer) = api.post_json("/v1/keys", json!({ "owner": "ada", "role": "viewer" })).await;
    assert!(!Api::new(&api.url, text(&viewer["apiKey"])).text("/v1/workflows").await.contains("/hooks/"));
}

async fn a_run_responds_early(dev: &Dev) {
    let source = r#"import { workflow } from "stepwell";
        export default workflow({ name: "page", triggers: [{ webhook: {} }] }, async ({ input, step }) => {
          await step.respond("first", input);
          await step.respond("second", { body: "too late" });
          return step.waitForSignal("go");
        });"#;
    dev.api.deploy(&[("page.ts", source)]).await;
    let (api, url) = (&dev.api, webhook_url(&dev.api, "page").await);
    let post = |query: &str, input: Value| api.http.post(format!("{url}{query}")).json(&input);
    let page = json!({ "status": 201, "headers": { "Content-Type": "text/html" }, "body": "<p>é" });
    let answer = post("?wait=30s", page.clone()).send().await.unwrap();
    let headers =
        ["content-type", "content-security-policy"].map(|name| answer.headers()[name].to_str().unwrap().to_owned());
    assert_eq!(
        (answer.status().as_u16(), headers[0].as_str(), answer.text().await.unwrap().as_str()),
        (201, "text/html", "<p>é")
    );
    assert!(headers[1].starts_with("sandbox") && !headers[1].contains("same-origin"));

    let (status, run) = api.post_json("/v1/workflows/page/runs?wait=30s", json!({ "input": page })).await;
    assert_eq!((status, &run["response"]), (202, &page));
    let (status, run) = Api::send(post("", page)).await;
    assert_eq!((status, &run["status"]), (202, &json!("queued")));
    let (status, run) = Api::send(post("?wait=30s", json!({ "headers": { "set-cookie": "a=b" } }))).await;
    assert!(
        status == 200 && text(&run["error"]["message"]).contains("cannot set") && run["error"]["stack"].is_null(),
        "{run}"
    );
}

#[tokio::test]
async fn a_caller_that_cannot_wait_gets_the_id_and_a_full_queue_refuses() {
    let dev = dev(&["--max-waiting-callers", "1", "--runs-waiting-per-workflow", "2"]).await;
    dev.api
        .deploy(&[("slow.flow.yaml", "triggers: [webhook: {}]\nconcurrency: 1\nsteps: [waitForSignal: go]\noutput: 1")])
        .await;
    let (api, url) = (&dev.api, webhook_url(&dev.api, "slow").await);
    let post = |wait: &str| Api::send(api.http.post(format!("{url}?wait={wait}")));
    let (status, first) = post("20ms").await;
    assert_eq!((status, &first["state"] != "worked"), (202, true));
    let others = async {
        let second = stepwell_testbed::until("the second waits", async || api.runs("status=queued").await.pop()).await;
        let answers = [post("30s").await, post("30s").await];
        for run in [&first, &second] {
            api.signal(text(&run["id"]), "go", Value::Null).await;
        }
        answers
    };
    api.reaches(text(&first["id"]), "sleeping").await;
    let ((status, second), [third, fourth]) = tokio::join!(post("30s"), others);
    assert_eq!((status, third.0, refusal(&fourth)), (200, 202, (429, "RUNS_WAITING_LIMIT")));
    assert_eq!(pluck(&[second, third.1], &["status", "output"]), json!([["completed", 1], ["queued", null]]));
}

#[tokio::test]
async fn a_change_to_a_webhook_applies_at_once_at_every_ingress() {
    let mut cluster = cluster(1, &[]).await;
    cluster.start(&[&SERVICES[..], &["ingress"]].concat()).await;
    let [api, elsewhere] = <[Api; 2]>::try_from(cluster.apis("default")).ok().unwrap();
    let url = mirror(&api, "hook", "{ wait: 30s }").await.replace(&api.url, &elsewhere.url);
    let statuses = async |url: &str| {
        let mut statuses = Vec::new();
        for secret in ["old", "new"] {
            // Each body is new, because a repeated body would get the same response as the first time.
            let body = format!("\"{}\"", stepwell_model::Digest::random());
            statuses.push(Api::send(from_github(&api, url, secret, &body)).await.0);
        }
        statuses
    };
    assert_eq!(statuses(&url).await, [200, 200]);
    secrets::set(&api, "HUB", "new").await;
    mirror(&api, "hook", GITHUB).await;
    assert_eq!(statuses(&url).await, [401, 200]);
    secrets::set(&api, "HUB", "old").await;
    assert_eq!(statuses(&url).await, [200, 401]);
    api.post_json("/v1/workflows/hook/off", json!({})).await;
    assert_eq!(statuses(&url).await, [409, 401]);
    api.post_json("/v1/workflows/hook/on", json!({})).await;
    let (_, replaced) = api.post_json("/v1/workflows/hook/webhook-url", json!({})).await;
    assert_eq!([statuses(&url).await, statuses(text(&replaced["webhookUrl"])).await], [[404, 404], [200, 401]]);
}

#[tokio::test]
async fn a_delivery_that_a_policy_refuses_is_acknowledged_and_counted() {
    let dev = dev(&[]).await;
    let flow = "triggers: [webhook: {}]\nworkflowId: 'o-{input.id}'\nreusePolicy: reject_duplicate\nsteps: []";
    dev.api.deploy(&[("once.flow.yaml", flow)]).await;
    let url = webhook_url(&dev.api, "once").await + "?wait=30s";
    let deliver = async || Api::send(dev.api.http.post(&url).json(&json!({ "id": 1 }))).await;
    let (_, first) = deliver().await;
    assert_eq!(deliver().await, (200, json!({ "id": first["id"], "created": false, "duplicate": true })));
    assert_eq!(dev.api.metric("stepwell_triggers_total{outcome=\"duplicate\"}").await, Some(1.0));
}
