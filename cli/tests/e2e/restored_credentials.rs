//! Credentials from a backup wait for an admin's confirmation.

use reqwest::Method;
use serde_json::{Value, json};
use stepwell_testbed::{Api, Cluster, CommandOutput, nats_client};

use crate::checks::{connected, refusal, restart_from_the_store, text, webhook_url, with_role};
use crate::{SERVICES, cluster, dev, pluck};

const UNCONFIRMED: (u16, &str) = (401, "CREDENTIAL_UNCONFIRMED");
const CONFIRM: &str = "/v1/restored-credentials/confirm";
const HOOKED: &str = "triggers: [webhook: {}]\nsteps: []";

/// Returns `url` with the host and the port of `to`.
fn with_address_of(url: &str, to: &str) -> String {
    let (old, mut new): (url::Url, url::Url) = (url.parse().unwrap(), to.parse().unwrap());
    new.set_path(old.path());
    new.set_username(old.username()).and_then(|()| new.set_password(old.password())).unwrap();
    new.to_string()
}

async fn restored(file: &str, options: &[&str]) -> Cluster {
    let mut cluster = cluster(1, &["--shards", "2"]).await;
    cluster.run("recorder", &[&["restore", file], options].concat()).await.succeeded();
    cluster.start(&SERVICES).await;
    cluster
}

#[tokio::test]
async fn restored_credentials_work_only_once_an_admin_has_confirmed_them() {
    let mut dev = dev(&["--shards", "2"]).await;
    let made = dev.api.post_json("/v1/orgs", json!({ "name": "acme" })).await.1;
    let acme = Api::new(&dev.api.url, text(&made["apiKey"]));
    acme.deploy(&[("kept.flow.yaml", HOOKED), ("replaced.flow.yaml", HOOKED)]).await;
    let hooks = [webhook_url(&acme, "kept").await, webhook_url(&acme, "replaced").await];
    let (viewer, admin) = (with_role(&acme, "viewer").await, with_role(&dev.api, "admin").await);
    let file = dev.folder.path().join("backup");
    let file = file.to_str().unwrap();
    CommandOutput::of(dev.command(), &["backup", file]).await.succeeded();
    dev.process.kill();

    let deliver = async |cluster: &Cluster, hook: &str| {
        let api = cluster.api();
        Api::send(api.http.post(with_address_of(hook, &api.url))).await
    };
    let connects = async |cluster: &Cluster| {
        let url = with_address_of(text(&made["natsUrl"]), &cluster.access("default", "natsUrl"));
        nats_client(&url, Some(cluster.folder.path().join("admin/ca.pem"))).await.is_ok()
    };
    let cluster = restored(file, &[]).await;
    let url = cluster.api().url;
    let [old_platform, admin, acme, viewer] = [&dev.api, &admin, &acme, &viewer].map(|api| Api::new(&url, &api.key));
    for api in [&old_platform, &acme] {
        assert_eq!(refusal(&api.post_json(CONFIRM, json!({ "all": true })).await), UNCONFIRMED);
        let sign_in = api.http.post(format!("{url}/console/session")).json(&json!({ "apiKey": api.key }));
        assert_eq!(refusal(&Api::send(sign_in).await), UNCONFIRMED);
    }
    let refused = deliver(&cluster, &hooks[0]).await;
    assert!(refused.0 == 503 && text(&refused.1["error"]["message"]).contains("confirm webhook:kept"), "{refused:?}");
    assert!(!connects(&cluster).await);

    cluster.run("admin", &["credentials", "recover", "--organization", "acne"]).await.fails("no organization");
    let recovered = cluster.run("admin", &["credentials", "recover", "--json"]).await.json();
    let platform = Api::new(&url, text(&recovered["apiKey"]));
    let command = async |api: &Api, words: &[&str]| {
        let ran =
            CommandOutput::of(connected(cluster.command(), api), &[&["credentials", "--json"], words].concat()).await;
        ran.succeeded();
        ran.json()["credentials"].as_array().unwrap().clone()
    };
    let waiting = command(&platform, &[]).await;
    assert_eq!(waiting.len(), 7, "{waiting:?}");
    let id_of = |field: &str, value: Value| text(&waiting.iter().find(|it| it[field] == value).unwrap()["id"]);

    // Once the key of the organization's own admin is confirmed, that admin decides about the other credentials.
    command(&platform, &["confirm", text(&made["keyId"]), "--organization", "acme"]).await;
    assert_eq!(refusal(&viewer.read("/v1/runs").await), UNCONFIRMED);
    assert_eq!(
        refusal(&acme.post_json(CONFIRM, json!({ "organization": "default", "all": true })).await),
        (403, "FORBIDDEN")
    );
    assert_eq!(refusal(&acme.post_json(CONFIRM, json!({ "ids": ["nats", "nothing"] })).await), (404, "NOT_FOUND"));
    assert_eq!(refusal(&acme.post_json(CONFIRM, json!({})).await), (400, "INVALID_REQUEST"));
    Api::send(acme.request(Method::DELETE, &format!("/v1/keys/{}", id_of("role", json!("viewer"))))).await;
    acme.post_json("/v1/workflows/replaced/webhook-url", json!({})).await;
    assert_eq!(deliver(&cluster, &webhook_url(&acme, "replaced").await).await.0, 202);
    assert_eq!(pluck(&command(&acme, &["confirm", "--all"]).await, &["id"]), json!([["webhook:kept"], ["nats"]]));
    assert_eq!([deliver(&cluster, &hooks[0]).await.0, deliver(&cluster, &hooks[1]).await.0], [202, 404]);
    assert_eq!(refusal(&viewer.read("/v1/runs").await), (401, "UNAUTHENTICATED"));
    assert!(connects(&cluster).await);

    // An ordinary admin cannot confirm the key of a platform admin.
    command(&cluster.api(), &["confirm", id_of("owner", json!("admin"))]).await;
    let platform_key = json!({ "ids": [id_of("platformAdmin", json!(true))] });
    assert_eq!(refusal(&admin.post_json(CONFIRM, platform_key).await), (403, "FORBIDDEN"));
    assert!(command(&admin, &["confirm", "--all"]).await.is_empty());
    assert_eq!(command(&platform, &["confirm", "--all-organizations"]).await.len(), 1);
    old_platform.get("/v1/orgs").await;
    drop(cluster);

    let cluster = restored(file, &["--original-stopped"]).await;
    Api::new(&cluster.api().url, &viewer.key).get("/v1/runs").await;
    assert!(deliver(&cluster, &hooks[1]).await.0 == 202 && connects(&cluster).await);
}

#[tokio::test]
async fn dev_does_not_trust_its_own_key_after_a_restore() {
    // The test restores into a new store in the data folder, which is not possible with a CQL keyspace.
    if crate::store_url().is_some() {
        return;
    }
    let mut dev = dev(&[]).await;
    let (old_key, data) = (dev.api.key.clone(), dev.folder.path().join(".stepwell"));
    CommandOutput::of(dev.command(), &["backup", "backup"]).await.succeeded();
    dev.process.signal(stepwell_testbed::Signal::TERM);
    dev.process.exit().await;
    std::fs::remove_dir_all(&data).unwrap();
    CommandOutput::of(dev.command(), &["restore", "backup"]).await.succeeded();
    std::fs::write(data.join("api-key"), &old_key).unwrap();
    dev.restart().await;
    // The old key stays unconfirmed after a restart, although it was one of the initial keys.
    restart_from_the_store(&mut dev).await;
    let old = Api::new(&dev.api.url, &old_key);
    assert_eq!(refusal(&old.read("/v1/runs").await), UNCONFIRMED);
    CommandOutput::of(dev.command(), &["credentials", "confirm", "--all"]).await.succeeded();
    old.get("/v1/runs").await;
}
