//! Prometheus, the dashboards, the compose file, traces and logs.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use stepwell_testbed::{Api, CommandOutput, Ledger, Process, free_port, until};

use crate::{FILES, SERVICES, cluster, dev};

fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

fn tool(name: &str) -> Option<Command> {
    let found = Command::new(name).arg("--version").output().is_ok();
    if !found {
        stepwell_cql_node::skip(&format!("{name} is not installed"));
    }
    found.then(|| Command::new(name))
}

#[tokio::test]
async fn the_deployment_files_pass_their_own_tools() {
    for (name, folder, arguments) in [
        ("promtool", "deploy/prometheus", &["check", "config", "prometheus.yml"][..]),
        ("promtool", "deploy/prometheus", &["test", "rules", "alerts.test.yml"]),
        ("docker-compose", ".", &["--profile", "admin", "config", "--quiet"]),
    ] {
        if let Some(mut command) = tool(name) {
            command.current_dir(repository(folder));
            CommandOutput::of(command, arguments).await.succeeded();
        }
    }
}

#[tokio::test]
async fn every_dashboard_query_finds_data_in_a_real_prometheus() {
    let Some(mut prometheus) = tool("prometheus") else { return };
    let mut cluster = cluster(1, &[]).await;
    cluster.start(&[SERVICES, SERVICES].concat()).await;
    let api = cluster.api();
    api.deploy(&FILES).await;
    api.start("evaluate", json!("await step.task('t', { queue: 'q' })")).await;
    let job = |name| {
        let targets: Vec<_> =
            cluster.all(name).iter().map(|index| cluster.members[*index].monitor.url.replace("http://", "")).collect();
        json!({ "job_name": name, "static_configs": [{ "targets": targets }] })
    };
    let rules = std::fs::read_to_string(repository("deploy/prometheus/alerts.yml")).unwrap();
    let settings = json!({
        "global": { "scrape_interval": "1s", "evaluation_interval": "1s" },
        "rule_files": [repository("deploy/prometheus/alerts.yml")],
        "scrape_configs": SERVICES.map(job),
    });
    std::fs::write(cluster.folder.path().join("prometheus.yml"), settings.to_string()).unwrap();
    let address = format!("127.0.0.1:{}", free_port());
    let mut process = Process::spawn(prometheus.current_dir(cluster.folder.path()).args([
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=prometheus",
        &format!("--web.listen-address={address}"),
    ]));
    process.logged("Server is ready").await;

    let mut queries = Vec::new();
    for file in std::fs::read_dir(repository("deploy/grafana/dashboards")).unwrap() {
        let dashboard: Value = serde_json::from_slice(&std::fs::read(file.unwrap().path()).unwrap()).unwrap();
        let targets =
            dashboard["panels"].as_array().unwrap().iter().filter_map(|panel| panel["targets"].as_array()).flatten();
        queries.extend(targets.map(|target| target["expr"].as_str().unwrap().replace("$__rate_interval", "1m")));
    }
    assert!(queries.len() > 20);
    // The metrics in the alert rules are queried too, because an alert on a metric that does not exist would never
    // fire.
    let words = rules.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    queries.extend(words.filter(|word| word.starts_with("stepwell_")).map(str::to_owned));
    let prometheus = Api::new(&format!("http://{address}"), "");
    let run_query = async |query: &str| {
        Api::send(prometheus.post("/api/v1/query").query(&[("query", query)])).await.1["data"]["result"].clone()
    };
    for query in queries {
        let found = async || {
            api.run("echo", json!(1)).await;
            run_query(&query).await.as_array()?.iter().any(|series| series["value"][1] != "NaN").then_some(())
        };
        until(&format!("{query} finds data"), found).await;
    }
    assert_eq!(run_query("ALERTS{alertstate=\"firing\"}").await, json!([]));
}

#[tokio::test]
async fn a_traceparent_reaches_requests_and_the_collector() {
    let ledger = Ledger::start().await;
    let dev = dev(&["--otlp-endpoint", &ledger.url]).await;
    let (over_http, over_nats, parent) = ("a".repeat(32), "b".repeat(32), "c".repeat(16));
    let input = |name: &str| json!([{ "url": format!("{}/{name}?do=500,200", ledger.url) }]);
    dev.api.run("requests", input("untraced")).await;
    assert_eq!(ledger.received("/untraced")[0].header("traceparent"), None);
    let request =
        dev.api.post("/v1/workflows/requests/runs").header("traceparent", format!("00-{over_http}-{parent}-01"));
    Api::send(request.json(&json!({ "input": input(&over_http) }))).await;
    let message = async_nats::jetstream::message::PublishMessage::build().payload(input(&over_nats).to_string().into());
    let message = message.header("Traceparent", format!("00-{over_nats}-{parent}-01"));
    dev.publisher().await.send_publish("stepwell.trigger.default.requests", message).await.unwrap().await.unwrap();

    let all_spans = async || {
        let bodies = ledger
            .received("/v1/traces")
            .into_iter()
            .map(|request| serde_json::from_slice::<Value>(&request.body).unwrap());
        let spans =
            bodies.flat_map(|body| body["resourceSpans"][0]["scopeSpans"][0]["spans"].as_array().unwrap().clone());
        Some(spans.collect::<Vec<_>>()).filter(|spans| spans.len() >= 6)
    };
    let all = until("the spans have come", all_spans).await;
    for trace in [over_http, over_nats] {
        let [failed, worked, run] =
            <[&Value; 3]>::try_from(all.iter().filter(|span| span["traceId"] == *trace).collect::<Vec<_>>()).unwrap();
        assert_eq!((&run["name"], &run["parentSpanId"]), (&json!("requests"), &json!(parent)));
        assert_eq!((&failed["status"]["code"], &worked["status"]["code"]), (&json!(2), &Value::Null));
        for (span, request) in [failed, worked].into_iter().zip(ledger.received(&format!("/{trace}"))) {
            assert_eq!(span["parentSpanId"], run["spanId"]);
            assert_eq!(
                request.header("traceparent").unwrap(),
                format!("00-{trace}-{}-01", span["spanId"].as_str().unwrap())
            );
        }
    }
}

#[tokio::test]
async fn logs_can_be_json_and_carry_the_run_id() {
    let mut dev = dev(&["--log-format", "json", "--log", "stepwell_scheduler=debug"]).await;
    let id = dev.api.start("echo", json!(1)).await;
    let line: Value = serde_json::from_str(&dev.process.logged("a run ended").await).unwrap();
    assert_eq!((&line["run_id"], &line["status"]), (&json!(id), &json!("completed")));
}
