//! Measures how throughput grows with the number of executors, when executor slots are the bottleneck.

use std::path::Path;
use std::time::Duration;

use stepwell_cql_node::Node;
use stepwell_load_tests::sample::{self, Load};
use stepwell_load_tests::{over_http, topology};
use stepwell_testbed::Ledger;

/// The slots are few enough that the runs of four executors do not saturate two cores.
const SLOTS: usize = 64;
const DELAY_MILLIS: u64 = 500;
const GROWTH_MIN: f64 = 3.5;

pub async fn run(data: &Path, node: Option<&Node>) -> anyhow::Result<()> {
    let mut cluster = topology(data, 3, node, &["recorder", "scheduler", "ingress"]).await?;
    let sink = Ledger::start().await;
    println!("Three POSTs of {DELAY_MILLIS} ms each, {SLOTS} slots an executor\nexecutors {}", sample::HEADER);
    let api = cluster.api();
    let mut rates = Vec::new();
    for executors in [1, 2, 4] {
        while cluster.all("executor").len() < executors {
            cluster.add("executor", &["--executor-slots", &SLOTS.to_string()]);
        }
        cluster.ready().await;
        let sink = Some((sink.url.clone(), DELAY_MILLIS));
        let load = Load {
            workflow: "http3".into(),
            adds: 3,
            sink,
            pad: String::new(),
            callers: 8 * SLOTS,
            ..Load::standard(Duration::from_secs(20))
        };
        let sample =
            sample::measure(&api, &cluster.members[cluster.leader(0).await].monitor, over_http::drive(&api, &load))
                .await?;
        println!("{executors:>9} {}", sample.row(&load, "HTTP"));
        rates.push(sample.timings.rate());
    }
    let growth = rates[2] / rates[0];
    println!("Four executors do {growth:.2} times as much as one.");
    anyhow::ensure!(growth >= GROWTH_MIN, "that is less than {GROWTH_MIN} times");
    Ok(())
}
