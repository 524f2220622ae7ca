//! Runs that start from NATS.

use async_nats::jetstream::message::PublishMessage;
use async_nats::jetstream::{self, Context};
use serde_json::{Value, json};
use stepwell_bus::{Bus, Service};
use stepwell_model::messages::{Trigger, Triggered};
use stepwell_model::{DEFAULT_ORGANIZATION, Digest, TriggerMessage};
use stepwell_testbed::{Api, until};

use crate::{dev, pluck};

async fn publish(nats: &Context, event: &str, body: &[u8], id: Option<&str>) -> jetstream::publish::PublishAck {
    let message = PublishMessage::build().payload(body.to_vec().into()).header("X-Source", "shop");
    let message = id.into_iter().fold(message, PublishMessage::message_id);
    nats.send_publish(format!("stepwell.trigger.default.{event}"), message).await.unwrap().await.unwrap()
}

/// Waits until `count` runs of the workflow have finished, and returns them, oldest first.
async fn finished(api: &Api, workflow: &str, count: usize) -> Vec<Value> {
    let query = format!("workflow={workflow}");
    let runs =
        until("the runs have started", async || Some(api.runs(&query).await).filter(|runs| runs.len() >= count)).await;
    futures_util::future::join_all(runs.iter().rev().map(|run| api.ended(run["id"].as_str().unwrap()))).await
}

#[tokio::test]
async fn a_publish_starts_a_run() {
    let dev = dev(&[]).await;
    let nats = dev.publisher().await;
    publish(&nats, "hello", b"\xef\xbb\xbf{\"name\": \"Ada\"}\r\n", None).await;
    let expected = json!([[{ "greeting": "Hello, Ada!" }, "trigger", "hello"]]);
    assert_eq!(pluck(&finished(&dev.api, "hello", 1).await, &["output", "origin", "originRef"]), expected);

    publish(&nats, "trigger", b"", None).await;
    let trigger = json!({ "event": "trigger", "headers": { "x-source": "shop" } });
    assert_eq!(finished(&dev.api, "trigger", 1).await[0]["output"], trigger);

    let large = json!("x".repeat(3_000_000));
    publish(&nats, "echo", large.to_string().as_bytes(), None).await;
    assert!(finished(&dev.api, "echo", 1).await[0]["output"] == large);
}

#[tokio::test]
async fn an_unusable_message_becomes_a_dead_letter_and_blocks_nothing() {
    let dev = dev(&["--max-step-output-bytes", "100"]).await;
    let nats = dev.publisher().await;
    for (event, body) in
        [("echo", &b"{oops"[..]), ("echo", b"\"\xff\""), ("ehco", b"1"), ("echo", &[b'1'; 101]), ("echo", b"2")]
    {
        publish(&nats, event, body, None).await;
    }
    assert_eq!(pluck(&finished(&dev.api, "echo", 1).await, &["output"]), json!([[2]]));
    let letters = dev.api.get("/v1/dead-letters").await["deadLetters"].as_array().unwrap().clone();
    let codes: Vec<_> = letters.iter().rev().map(|letter| &letter["reason"]["code"]).collect();
    assert_eq!(codes, ["INVALID_JSON", "INVALID_JSON", "NO_WORKFLOW_TRIGGERED", "PAYLOAD_TOO_LARGE"]);
    assert_eq!(
        (&letters[3]["body"], &letters[2]["bodyHex"], &letters[1]["event"]),
        (&json!("{oops"), &json!("22ff22"), &json!("ehco"))
    );
}

#[tokio::test]
async fn a_message_id_starts_one_run_after_nats_has_forgotten_it() {
    let mut dev = dev(&[]).await;
    publish(&dev.publisher().await, "echo", b"1", Some("order-1")).await;
    finished(&dev.api, "echo", 1).await;
    until("the message has left NATS", async || {
        let bus = Bus::connect(&*dev.nats_url("ingress"), Service::Ingress).await.unwrap();
        (bus.nats.find_stream("TRIGGERS_default").await.unwrap().messages == 0).then_some(())
    })
    .await;
    dev.process.kill();
    dev.restart().await;

    let nats = dev.publisher().await;
    assert!(!publish(&nats, "echo", b"2", Some("order-1")).await.duplicate);
    publish(&nats, "echo", b"3", Some("order-2")).await;
    assert_eq!(pluck(&finished(&dev.api, "echo", 2).await, &["output"]), json!([[1], [3]]));
}

#[tokio::test]
async fn a_redelivered_trigger_starts_one_run() {
    let mut dev = dev(&[]).await;
    // The test acts as an ingress that commits the stream's first message and dies before it acknowledges the message.
    let bus = Bus::connect(&*dev.nats_url("ingress"), Service::Ingress).await.unwrap();
    let (_, stream) = stepwell_bus::triggers::create(&bus, "default").await.unwrap();
    let trigger = Trigger {
        organization: DEFAULT_ORGANIZATION,
        message: TriggerMessage { stream, sequence: 1 },
        published_at: stream,
        event: "echo".into(),
        body: stepwell_model::Document::new("1".into()),
        trigger: stepwell_model::Value::null(),
        key: None,
        lookup_result: Default::default(),
        trace: None,
        fault: None,
        fingerprint: None,
    };
    assert_eq!(stepwell_bus::link::Links::new(&bus).to(0).send(trigger).await.unwrap(), Ok(Triggered::Delivered));
    finished(&dev.api, "echo", 1).await;
    dev.process.kill();
    dev.restart().await;

    let nats = dev.publisher().await;
    assert_eq!(publish(&nats, "echo", b"1", None).await.sequence, 1);
    publish(&nats, "echo", b"2", None).await;
    assert_eq!(pluck(&finished(&dev.api, "echo", 2).await, &["output"]), json!([[1], [2]]));
    assert_eq!(dev.api.metric("stepwell_triggers_total{outcome=\"duplicate\"}").await, Some(1.0));
}

#[tokio::test]
async fn triggers_wait_in_nats_while_the_engine_is_full() {
    let dev = dev(&["--no-executor", "--max-queued-runs", "2"]).await;
    let nats = dev.publisher().await;
    for number in 0..5 {
        publish(&nats, "echo", number.to_string().as_bytes(), None).await;
    }
    until("two runs are queued", async || (dev.api.runs("status=queued").await.len() == 2).then_some(())).await;
    let (status, answer) = Api::send(dev.api.post("/v1/workflows/echo/runs")).await;
    assert_eq!((status, &answer["error"]["code"]), (429, &json!("OVERLOADED")));

    let _executor = dev.executor(&[]).await;
    let mut outputs: Vec<_> =
        finished(&dev.api, "echo", 5).await.iter().map(|run| run["output"].as_u64().unwrap()).collect();
    outputs.sort_unstable();
    assert_eq!(outputs, [0, 1, 2, 3, 4]);
}

#[tokio::test]
async fn nats_credentials_give_only_what_their_holder_needs() {
    let dev = dev(&[]).await;
    let address = dev.field("natsUrl").rsplit('@').next().unwrap();
    assert!(async_nats::connect(address).await.is_err());

    let publisher = dev.publisher().await;
    let (executor, server) = Bus::connect_with_server(dev.field("executorNatsUrl"), Service::Executor).await.unwrap();
    let link = stepwell_bus::link::Links::new(&executor).to(0);
    let key = stepwell_model::ApiKey::new(Digest::random(), DEFAULT_ORGANIZATION, stepwell_model::Role::Admin);
    let (journal, other, triggers, added) = tokio::join!(
        publisher.get_stream("JOURNAL_0"),
        async { publisher.publish("stepwell.blob.default.x.0", "1".into()).await?.await },
        async { server.jetstream.publish("stepwell.trigger.default.echo", "1".into()).await?.await },
        link.send(stepwell_model::messages::AddKey(key)),
    );
    assert!(journal.is_err() && other.is_err() && triggers.is_err() && added.is_err());
}

#[tokio::test]
async fn headers_that_the_client_cannot_read_block_nothing() {
    use tokio::io::AsyncWriteExt;

    let dev = dev(&[]).await;
    let url: reqwest::Url = dev.field("natsUrl").parse().unwrap();
    let mut socket = tokio::net::TcpStream::connect(("127.0.0.1", url.port().unwrap())).await.unwrap();
    let hello = json!({ "user": url.username(), "pass": url.password(), "headers": true });
    socket.write_all(format!("CONNECT {hello}\r\n").as_bytes()).await.unwrap();
    for (number, header) in [&b"City: K\xf6ln"[..], b"Two words: x", b"no colon", b"Sound: yes"].into_iter().enumerate()
    {
        let block = [b"NATS/1.0\r\n", header, b"\r\n\r\n"].concat();
        let line = format!("HPUB stepwell.trigger.default.echo {} {}\r\n", block.len(), block.len() + 1);
        socket.write_all(&[line.as_bytes(), &block, format!("{number}\r\n").as_bytes()].concat()).await.unwrap();
    }
    let mut runs = finished(&dev.api, "echo", 4).await;
    runs.sort_by_key(|run| run["output"].as_u64());
    assert_eq!(pluck(&runs, &["output"]), json!([[0], [1], [2], [3]]));
    let is_empty = async || (dev.api.metric("stepwell_triggers_pending").await == Some(0.0)).then_some(());
    until("they have left NATS", is_empty).await;
}
