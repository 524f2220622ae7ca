//! `serve` in a NATS account that has another program's streams, or with wrong settings.

use async_nats::jetstream::{self, stream};
use futures_util::TryStreamExt;
use stepwell_testbed::{Cluster, CommandOutput, until};

use crate::cluster;

/// Connects to JetStream with the credentials of the recorder, which may create any stream.
async fn jetstream_of(cluster: &Cluster) -> jetstream::Context {
    let settings = std::fs::read_to_string(cluster.folder.path().join("recorder/stepwell.toml")).unwrap();
    let url: url::Url = settings.parse::<toml::Table>().unwrap()["nats-url"].as_str().unwrap().parse().unwrap();
    let options = async_nats::ConnectOptions::new()
        .custom_inbox_prefix("_STEPWELL.recorder")
        .add_root_certificates(cluster.folder.path().join("admin/ca.pem"))
        .user_and_password(url.username().into(), url.password().unwrap().into());
    jetstream::new(options.connect(url.as_str()).await.unwrap())
}

async fn make_work_queue(nats: &jetstream::Context, name: &str, subject: &str) {
    let config = stream::Config {
        name: name.into(),
        subjects: vec![subject.into()],
        retention: stream::RetentionPolicy::WorkQueue,
        ..Default::default()
    };
    until("the stream is made", async || nats.create_stream(config.clone()).await.ok()).await;
}

async fn names(nats: &jetstream::Context) -> Vec<String> {
    nats.stream_names().try_collect().await.unwrap()
}

async fn serve_all(cluster: &Cluster, arguments: &[&str]) -> CommandOutput {
    let usual = ["serve", "all", "--config", "admin/all.toml", "--listen", "127.0.0.1:0"];
    CommandOutput::of(cluster.command(), &[&usual, arguments].concat()).await
}

#[tokio::test]
async fn a_stream_with_a_conflicting_name_or_subject_is_refused_before_anything_is_created() {
    for (name, subject, cause) in [
        ("BLOBS", "uploads.>", "a stream named BLOBS that is not Stepwell's"),
        ("JOURNAL_0", "ledger", "a stream named JOURNAL_0"),
        ("TRIGGERS_default", "alarms", "a stream named TRIGGERS_default"),
        ("AUDIT", "stepwell.*.default.>", "the NATS stream AUDIT takes"),
    ] {
        let mut cluster = cluster(1, &[]).await;
        cluster.ready().await;
        let nats = jetstream_of(&cluster).await;
        make_work_queue(&nats, name, subject).await;
        serve_all(&cluster, &[]).await.fails(cause);
        assert_eq!(names(&nats).await, [name]);
    }
}

#[tokio::test]
async fn wrong_settings_leave_no_stream_and_unrelated_streams_are_no_obstacle() {
    let mut cluster = cluster(1, &[]).await;
    cluster.ready().await;
    let nats = jetstream_of(&cluster).await;
    make_work_queue(&nats, "RESULTS", "stepwell.finished.>").await;
    serve_all(&cluster, &["--secrets-key", "wrong"]).await.fails("STEPWELL_SECRETS_KEY");
    serve_all(&cluster, &["--nats-signing-key", "wrong"]).await.fails("STEPWELL_NATS_SIGNING_KEY");
    let settings = std::fs::read_to_string(cluster.folder.path().join("admin/all.toml")).unwrap();
    let urls =
        settings.parse::<toml::Table>().unwrap()["nats-url"].as_str().unwrap().replace("//ingress:", "//ingress:x");
    serve_all(&cluster, &["--nats-url", &urls]).await.fails("refused the user or password");
    assert_eq!(names(&nats).await, ["RESULTS"]);

    cluster.start(&["all"]).await;
    // After a restart, the server finds its own streams and must accept them.
    cluster.members[1].restart();
    cluster.ready().await;
}
