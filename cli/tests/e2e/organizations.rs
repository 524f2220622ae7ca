//! Organizations that are created while the engine runs, and their NATS credentials.

use std::path::PathBuf;
use std::time::Duration;

use async_nats::connection::State;
use async_nats::jetstream;
use futures_util::{FutureExt, StreamExt};
use reqwest::Method;
use serde_json::{Value, json};
use stepwell_testbed::{Api, CommandOutput, nats_client, until};

use crate::checks::{refusal, restart_from_the_store, text};
use crate::{FILES, SERVICES, cluster, dev};

/// Creates `acme` and `rival`, checks that their NATS credentials are isolated, and returns the final NATS URL of
/// `acme`. `bystanders` are other NATS URLs, starting with the URL of `default`.
async fn credentials_reach_only_their_own_organization(
    platform: &Api,
    bystanders: &[String],
    authority: Option<PathBuf>,
) -> String {
    let connect = async |url: &str| nats_client(url, authority.clone()).await;
    let (_, acme) = platform.post_json("/v1/orgs", json!({ "name": "acme" })).await;
    let (_, rival) = platform.post_json("/v1/orgs", json!({ "name": "rival" })).await;
    let (api, url) = (Api::new(&platform.url, text(&acme["apiKey"])), text(&acme["natsUrl"]));
    api.deploy(&FILES[..1]).await;

    let mut listeners = Vec::new();
    for url in bystanders.iter().map(String::as_str).chain([text(&rival["natsUrl"])]) {
        let client = connect(url).await.unwrap();
        for subject in ["_INBOX.>", "stepwell.finished.acme.>", "stepwell.>", ">"] {
            listeners.push((client.subscribe(subject).await.unwrap(), client.clone()));
        }
        client.flush().await.unwrap();
    }
    let nats = connect(url).await.unwrap();
    let mut announcements = nats.subscribe("stepwell.finished.acme.>").await.unwrap();
    let stream = jetstream::new(nats.clone());
    let acknowledged = stream.publish("stepwell.trigger.acme.trigger", "1".into()).await.unwrap().await.unwrap();
    assert_eq!(acknowledged.stream, "TRIGGERS_acme");
    let announced = tokio::time::timeout(Duration::from_secs(60), announcements.next()).await.unwrap().unwrap();
    let announced: Value = serde_json::from_slice(&announced.payload).unwrap();
    assert_eq!(announced["output"], json!({ "event": "trigger", "headers": {} }));
    assert!(listeners.iter_mut().all(|(subscription, _)| subscription.next().now_or_never().is_none()));

    // Another organization cannot trigger acme's workflows, either directly or through the reply to its own message.
    let rivals = listeners.pop().unwrap().1;
    rivals.publish("stepwell.trigger.acme.echo", "2".into()).await.unwrap();
    for (name, client) in [("rival", &rivals), ("default", &listeners[0].1)] {
        let subject = format!("stepwell.trigger.{name}.echo");
        client.publish_with_reply(subject, "stepwell.trigger.acme.echo", "3".into()).await.unwrap();
    }
    let dead_letter = async || api.get("/v1/dead-letters").await["deadLetters"].get(0).cloned();
    assert!(
        text(&until("the reply is a dead letter", dead_letter).await["reason"]["message"]).contains("acknowledgement")
    );
    assert_eq!(api.runs("").await.len(), 1);
    assert!(connect(&text(&rival["natsUrl"]).replace("org-rival", "org-acme")).await.is_err());

    let (status, replaced) = platform.post_json("/v1/orgs/acme/nats-credentials", Value::Null).await;
    assert_eq!(status, 200, "{replaced}");
    assert_ne!(nats.connection_state(), State::Connected);
    assert_eq!(rivals.statistics().connects.load(std::sync::atomic::Ordering::Relaxed), 1);
    assert!(connect(url).await.is_err());
    let stream = jetstream::new(connect(text(&replaced["natsUrl"])).await.unwrap());
    stream.publish("stepwell.trigger.acme.echo", "4".into()).await.unwrap().await.unwrap();
    text(&replaced["natsUrl"]).to_owned()
}

#[tokio::test]
async fn a_new_organization_of_dev_has_nats_to_itself() {
    let mut dev = dev(&[]).await;
    let url = credentials_reach_only_their_own_organization(&dev.api, &[dev.field("natsUrl").to_owned()], None).await;
    restart_from_the_store(&mut dev).await;
    nats_client(&url, None).await.unwrap();
}

#[tokio::test]
async fn a_new_organization_of_a_cluster_has_nats_to_itself_and_its_settings_on_its_shard() {
    let mut cluster = cluster(3, &["--shards", "3", "--organization", "early"]).await;
    cluster.start(&SERVICES).await;
    let (api, bystanders) = (cluster.api(), ["default", "early"].map(|name| cluster.access(name, "natsUrl")));
    assert_eq!(cluster.apis("early")[0].read("/v1/orgs").await.0, 403);
    credentials_reach_only_their_own_organization(&api, &bystanders, Some(cluster.folder.path().join("admin/ca.pem")))
        .await;

    let orgs = async |arguments: &[&str]| {
        CommandOutput::of(
            cluster.command(),
            &[&["orgs", "--json", "--url", &api.url, "--api-key", &api.key], arguments].concat(),
        )
        .await
    };
    orgs(&["set", "acme", "--concurrency", "5", "--pool", "own"]).await.succeeded();
    assert_eq!(
        orgs(&["show", "acme"]).await.json(),
        json!({ "name": "acme", "shard": 2, "concurrency": 5, "pool": "own" })
    );
    orgs(&["set", "acme", "--unset", "pool"]).await.succeeded();
    assert_eq!(orgs(&[]).await.json()["orgs"][0], json!({ "name": "acme", "shard": 2, "concurrency": 5 }));
    orgs(&["create", "a.b"]).await.fails("not an organization name");
    assert_eq!(refusal(&api.post_json("/v1/orgs", json!({ "name": "early" })).await), (409, "ORGANIZATION_EXISTS"));
    for (body, cause) in
        [(json!({ "concurrency": 0 }), "concurrency"), (json!({ "shard": 1 }), "unknown field `shard`")]
    {
        let (status, answer) = Api::send(api.request(Method::PATCH, "/v1/orgs/acme").json(&body)).await;
        assert!(status == 400 && text(&answer["error"]["message"]).contains(cause), "{answer}");
    }
}

#[tokio::test]
async fn an_organization_whose_stream_nats_refuses_blocks_no_other() {
    let dev = dev(&[]).await;
    let nats = async_nats::ConnectOptions::new().custom_inbox_prefix("_STEPWELL.ingress");
    let url: url::Url = dev.nats_url("ingress").parse().unwrap();
    let nats = nats.user_and_password(url.username().into(), url.password().unwrap().into());
    let nats = jetstream::new(nats.connect(url.as_str()).await.unwrap());
    let subjects = vec!["stepwell.trigger.acme.>".into()];
    nats.create_stream(jetstream::stream::Config { name: "IN_THE_WAY".into(), subjects, ..Default::default() })
        .await
        .unwrap();
    // `acme` sorts before `rival`, so it could block it. The response waits for acme's stream, so the test waits only
    // until the organization is listed.
    let refused = dev.api.post_json("/v1/orgs", json!({ "name": "acme" }));
    let listed = until("it is listed", async || (dev.api.read("/v1/orgs/acme").await.0 == 200).then_some(()));
    tokio::select! { _ = refused => {}, () = listed => {} }

    let (_, rival) = dev.api.post_json("/v1/orgs", json!({ "name": "rival" })).await;
    let api = Api::new(&dev.api.url, text(&rival["apiKey"]));
    api.deploy(&FILES[..1]).await;
    let stream = jetstream::new(nats_client(text(&rival["natsUrl"]), None).await.unwrap());
    stream.publish("stepwell.trigger.rival.echo", "1".into()).await.unwrap().await.unwrap();
    until("its trigger has run", async || api.runs("status=completed").await.pop()).await;
}
