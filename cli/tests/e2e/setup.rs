//! `bootstrap`, `doctor`, and services that are set up wrongly or started in any order.

use std::os::unix::fs::PermissionsExt;

use serde_json::Value;
use stepwell_testbed::{CommandOutput, Signal};

use crate::{FILES, SERVICES, cluster, dev};

#[tokio::test]
async fn a_wrong_setting_stops_a_service_and_says_what_to_fix() {
    let mut cluster = cluster(1, &[]).await;
    cluster.ready().await;
    let elsewhere = "elsewhere/admin/ca.pem";
    CommandOutput::of(cluster.command(), &["bootstrap", "elsewhere"]).await.succeeded();
    let settings = std::fs::read_to_string(cluster.folder.path().join("executor/stepwell.toml")).unwrap();
    let wrong_password = settings.parse::<toml::Table>().unwrap()["nats-url"].as_str().unwrap().replace('@', "x@");
    for (settings, arguments, remedy) in [
        ("executor", &["executor", "--nats-url", "not a url"][..], "is not like nats://"),
        ("executor", &["executor", "--nats-url", &wrong_password], "refused the user or password"),
        ("executor", &["executor", "--nats-ca", elsewhere], "STEPWELL_NATS_CA"),
        ("executor", &["executor", "--nats-ca", "missing.pem"], "cannot read the certificate"),
        ("executor", &["scheduler"], "this needs the one for scheduler"),
        ("recorder", &["recorder", "--store-url", "postgres://host/db"], "the store URL must be like"),
    ] {
        cluster.run(settings, &[&["serve"], arguments].concat()).await.fails(remedy);
    }
    CommandOutput::of(cluster.command(), &["serve", "scheduler"]).await.fails("STEPWELL_NATS_URL");
    if let Some(url) = stepwell_cql_node::test_url() {
        cluster.run("recorder", &["serve", "recorder", "--store-url", &url]).await.fails("stepwell migrate");
    }
}

#[tokio::test]
async fn services_wait_for_what_they_need_and_stop_cleanly() {
    let mut cluster = cluster(1, &[]).await;
    cluster.members[0].process.kill();
    for service in SERVICES.into_iter().rev() {
        let index = cluster.add(service, &[]);
        cluster.members[index].process.logged("will keep trying").await;
        assert!(!cluster.members[index].is_ready().await);
    }
    cluster.members[0].restart();
    cluster.ready().await;
    cluster.api().deploy(&FILES).await;
    assert_eq!(cluster.api().run("hello", Value::Null).await["status"], "completed");
    for member in &mut cluster.members[1..] {
        member.process.signal(Signal::TERM);
        assert!(member.process.exit().await.success(), "{}", member.kind);
    }
}

#[tokio::test]
async fn bootstrap_keeps_its_secrets_and_shares_none() {
    let cluster = cluster(1, &[]).await;
    let read = |path: &str| std::fs::read_to_string(cluster.folder.path().join(path)).unwrap();
    let before = ["admin/default.json", "executor/ca.pem", "grafana/admin-password"].map(read);
    let server = cluster.access("default", "natsUrl").rsplit('@').next().unwrap().to_owned();
    CommandOutput::of(cluster.command(), &["bootstrap", ".", "--organization", "more", "--nats-servers", &server])
        .await
        .succeeded();
    assert_eq!(["admin/default.json", "executor/ca.pem", "grafana/admin-password"].map(read), before);
    assert_ne!(cluster.access("more", "apiKey"), cluster.access("default", "apiKey"));
    CommandOutput::of(cluster.command(), &["bootstrap", ".", "--organization", "a.b"])
        .await
        .fails("not an organization name");

    for service in SERVICES {
        let path = format!("{service}/stepwell.toml");
        assert_eq!(cluster.folder.path().join(&path).metadata().unwrap().permissions().mode() & 0o777, 0o600);
        assert!(!read(&path).contains(&cluster.access("default", "apiKey")));
        for other in SERVICES {
            assert_eq!(read(&path).contains(read(&format!("admin/secrets/{other}.password")).trim()), other == service);
        }
    }
}

#[tokio::test]
async fn the_doctor_passes_dev_and_finds_a_server_that_does_not_sync() {
    let dev = dev(&[]).await;
    CommandOutput::of(dev.command(), &["doctor"]).await.prints("syncs every write");

    let mut cluster = cluster(1, &[]).await;
    let settings = cluster.folder.path().join("nats/nats-1.conf");
    std::fs::write(&settings, std::fs::read_to_string(&settings).unwrap().replace("\"always\"", "\"2m\"")).unwrap();
    cluster.members[0].restart();
    cluster.start(&["recorder", "scheduler"]).await;
    let doctor = cluster.run("admin", &["doctor"]).await;
    doctor.fails("2 of");
    assert!(
        doctor.out.contains("set `sync_interval: always`") && doctor.out.contains("no executor takes work"),
        "{}",
        doctor.out
    );
}
