//! Flows on the whole engine. The interpreter's own tests are in the sandbox crate.

use aws_lc_rs::hmac;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures_util::future;
use serde_json::{Value, json};
use stepwell_model::Timestamp;
use stepwell_testbed::{Api, CommandOutput, Dev, Ledger};

use crate::checks::{ended_runs, fields, publish, side_by_side, text, webhook_url};
use crate::{dev, pluck, secrets};

macro_rules! examples {
    ($($name:literal),*) => {
        [$((concat!($name, ".flow.yaml"), include_str!(concat!("../../../examples/flows/", $name, ".flow.yaml")))),*]
    };
}

#[tokio::test]
async fn the_examples_work() {
    let (dev, ledger) = (dev(&[]).await, Ledger::start().await);
    dev.api
        .deploy(&examples!["payment-received", "send-receipt", "expense", "import-contacts", "report-failure"])
        .await;
    for (name, value) in
        [("SERVICES_URL", &*ledger.url), ("MAIL_TOKEN", "mail-token"), ("PAYMENT_WEBHOOK_SECRET", "whsec_a2V5")]
    {
        secrets::set(&dev.api, name, value).await;
    }
    side_by_side!((&dev, &ledger) => a_payment_gets_its_receipt_or_is_reported, an_expense_needs_approval, all_pages_are_imported);
}

async fn a_payment_gets_its_receipt_or_is_reported((dev, ledger): (&Dev, &Ledger)) {
    let (api, url) = (&dev.api, webhook_url(&dev.api, "payment-received").await);
    let deliver = async |id: &str, kind: &str, email: &str| {
        let (body, time) =
            (json!({ "type": kind, "data": { "email": email, "amount": 1250 } }), Timestamp::now().millis() / 1000);
        let signature =
            hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, b"key"), format!("{id}.{time}.{body}").as_bytes());
        let request = api.http.post(&url).json(&body).header("webhook-id", id).header("webhook-timestamp", time);
        Api::send(request.header("webhook-signature", format!("v1,{}", BASE64_STANDARD.encode(signature)))).await
    };
    ledger.script("/mail", "gate", r#"{"id": "m1"}"#);
    for _ in 0..2 {
        assert_eq!(deliver("1", "payment.succeeded", "ada@example.com").await, (202, json!({ "received": true })));
    }
    assert_eq!(deliver("2", "payment.created", "ada@example.com").await, (200, json!({ "filtered": true })));
    ledger.open_gate();
    assert_eq!(ended_runs(api, "workflow=payment-received", 1).await[0]["output"], json!({ "mailId": "m1" }));
    let [mail] = <[_; 1]>::try_from(ledger.received("/mail")).unwrap();
    assert_eq!(mail.header("authorization"), Some("Bearer mail-token"));
    assert_eq!(mail.body, r#"{"to":"ada@example.com","text":"Thank you for your 12.50 euros."}"#);

    deliver("3", "payment.succeeded", "nobody").await;
    let report = ended_runs(api, "workflow=report-failure", 1).await.remove(0);
    assert_eq!(fields(&report, &["status", "origin", "originRef"]), json!(["completed", "trigger", "error"]));
    let chat_message = String::from_utf8(ledger.received("/chat").remove(0).body.into()).unwrap();
    assert!(
        chat_message.contains("payment-received failed in run") && chat_message.contains("at input.email"),
        "{chat_message}"
    );
}

async fn an_expense_needs_approval((dev, ledger): (&Dev, &Ledger)) {
    let api = &dev.api;
    ledger.script("/transfers", "200", r#"{"id": "t1"}"#);
    let mut outputs = Vec::new();
    for (id, amount, decision) in [(1, 500, None), (2, 20_000, Some("approve")), (3, 20_000, Some("reject"))] {
        assert_eq!(
            publish(dev, "expense.submitted", json!({ "id": id, "amount": amount, "employee": "Ada" })).await,
            "started"
        );
        let run = text(&api.get(&format!("/v1/workflow-ids/expense-{id}")).await["id"]).to_owned();
        if let Some(decision) = decision {
            api.reaches(&run, "held").await;
            assert_eq!(
                api.get(&format!("/v1/approvals?runId={run}")).await["approvals"][0]["message"],
                "Pay 200 euros to Ada?"
            );
            CommandOutput::of(dev.command(), &[decision, &run]).await.succeeded();
        }
        outputs.push(api.output(&run).await);
    }
    assert_eq!(pluck(&outputs, &["transferId", "decision"]), json!([["t1", null], ["t1", null], [null, "rejected"]]));
    assert_eq!((ledger.received("/transfers").len(), outputs[1]["approvedBy"].is_string()), (2, true));
}

async fn all_pages_are_imported((dev, ledger): (&Dev, &Ledger)) {
    let page = |ids: std::ops::Range<u32>, next: Value| {
        json!({ "contacts": Vec::from_iter(ids.map(|id| json!({ "id": id }))), "next": next }).to_string()
    };
    ledger.script("/contacts/first", "200", &page(0..12, json!("second")));
    ledger.script("/contacts/second", "200", &page(12..15, Value::Null));
    assert_eq!(dev.api.run("import-contacts", Value::Null).await["output"], json!({ "imported": 15 }));
    assert!((0..15).all(|id| ledger.received(&format!("/crm/{id}")).len() == 1));
}

const REQUEST: &str = r#"
steps:
  - { id: before, http: { method: POST, url: "${{ input.url }}/before-${{ input.name }}" } }
  - id: cut
    http:
      method: ${{ input.method }}
      url: ${{ input.url }}/${{ input.name }}?do=hang,200
      headers: { Idempotency-Key: "${{ input.name == 'keyed' ? idempotencyKey : '' }}" }
    retries: 3
    onError:
      - { if: "input.name == 'stops'", fail: "${{ error.code }}" }
output: ${{ steps.cut.status ?? steps.cut.error.code }}"#;

#[tokio::test]
async fn a_killed_executor_repeats_only_the_steps_that_are_safe() {
    let (dev, ledger) = (dev(&["--no-executor"]).await, Ledger::start().await);
    let (api, mut doomed, mut ids) = (&dev.api, dev.executor(&[]).await, Vec::new());
    api.deploy(&[("request.flow.yaml", REQUEST)]).await;
    let cases = [("get", "GET"), ("keyed", "POST"), ("continues", "POST"), ("stops", "POST")];
    for (name, method) in cases {
        ids.push(api.start("request", json!({ "url": ledger.url, "name": name, "method": method })).await);
        ledger.has_received(&format!("/{name}"), 1).await;
    }
    let _heir = dev.executor(&[]).await;
    doomed.kill();
    let outcomes = cases.iter().zip(&ids).map(async |((name, _), id)| {
        let (run, steps) = (api.ended(id).await, api.list(id, "steps").await);
        let sent = [format!("/before-{name}"), format!("/{name}")].map(|path| ledger.received(&path).len());
        json!([run["output"], run["error"]["message"], steps[0]["recovery"], steps[1]["recovery"], sent])
    });
    assert_eq!(
        future::join_all(outcomes).await,
        [
            json!([200, null, "replayed", "rerun", [1, 2]]),
            json!([200, null, "replayed", "rerun", [1, 2]]),
            json!(["OUTCOME_UNKNOWN", null, "replayed", "unknown", [1, 1]]),
            json!([null, "OUTCOME_UNKNOWN", "replayed", "unknown", [1, 1]]),
        ]
    );
}

#[tokio::test]
async fn flows_use_the_rest_of_the_engine() {
    let (dev, ledger) = (dev(&[]).await, Ledger::start().await);
    side_by_side!((&dev, &ledger) => secrets_are_masked, a_sub_flow_queues_only_if_it_opts_in, large_values_pass, faults_are_shown);
}

async fn secrets_are_masked((dev, ledger): (&Dev, &Ledger)) {
    let flow = r#"
steps:
  - { id: a, http: "${{ input }}/echo?do=401&body=${{ secrets.KEY }}", onError: continue }
  - id: b
    code: console.log(secrets.KEY); await state.increment("n"); throw new Error(await secrets.get("KEY"))
    onError: continue
  - { id: c, set: "${{ JSON.parse(secrets.KEY) }}", onError: continue }
  - http: ${{ input }}/${{ secrets.UNSET }}"#;
    dev.api.deploy(&[("masked.flow.yaml", flow)]).await;
    secrets::set(&dev.api, "KEY", "open sesame/1").await;
    let run = dev.api.run("masked", json!(ledger.url)).await;
    assert!(text(&run["error"]["message"]).contains("stepwell secrets set UNSET"), "{run}");
    for list in ["steps", "logs", "egress", "timeline"] {
        let shown = dev.api.text(&format!("/v1/runs/{}/{list}", text(&run["id"]))).await;
        assert!(shown.contains("***") && !shown.contains("sesame"), "{shown}");
    }
}

async fn a_sub_flow_queues_only_if_it_opts_in((dev, _): (&Dev, &Ledger)) {
    let parent = "steps: [call: single, { id: queued, call: { workflow: single, queue: true } }]";
    dev.api
        .deploy(&[
            ("parent.flow.yaml", parent),
            ("single.flow.yaml", "concurrency: 1\nsteps: [{ if: input, waitForSignal: go }]"),
        ])
        .await;
    let holder = dev.api.start("single", json!(true)).await;
    let parent = dev.api.start("parent", Value::Null).await;
    dev.api.waits_in(&parent, "queued").await;
    assert_eq!(
        pluck(&dev.api.runs("workflow=single").await[..2], &["status", "linePosition"]),
        json!([["queued", 1], ["completed", null]])
    );
    dev.api.signal(&holder, "go", Value::Null).await;
    dev.api.output(&parent).await;
}

async fn large_values_pass((dev, ledger): (&Dev, &Ledger)) {
    let flow = r#"
steps:
  - { id: a, http: "${{ input }}/large?bytes=3000000" }
  - delay: 1ms
  - { id: b, http: "${{ input }}/large?bytes=17000000", onError: continue }
output: ${{ [steps.a.body.length, steps.b.error.name] }}"#;
    dev.api.deploy(&[("large.flow.yaml", flow)]).await;
    assert_eq!(dev.api.run("large", json!(ledger.url)).await["output"], json!([3_000_000, "LimitError"]));
}

async fn faults_are_shown((dev, _): (&Dev, &Ledger)) {
    // The folder is hidden, so that `dev` does not deploy it.
    dev.write(".faulty/a.flow.yaml", "steps:\n  - id: one\n    set: 1\n  - set: ${{ steps.on }}\n");
    for command in ["check", "deploy"] {
        CommandOutput::of(dev.command(), &[command, ".faulty"])
            .await
            .fails("a.flow.yaml:4:14: there is no step `on`; did you mean `one`?\n    4 |   - set: ${{ steps.on }}");
    }
    let nested = format!("steps: [set: '${{{{ {}1{} }}}}']", "(".repeat(200_000), ")".repeat(200_000));
    for (files, cause) in [
        (
            json!({ "a.flow.json": r#"{"name": "twin", "steps": []}"#, "twin.flow.yml": "steps: []" }),
            "another workflow named",
        ),
        (json!({ "a.flow.yaml": nested }), "nested too deeply"),
    ] {
        let (status, answer) = dev.api.post_json("/v1/deployments", json!({ "files": files })).await;
        assert!(status == 400 && text(&answer["error"]["message"]).contains(cause), "{answer}");
    }
}
