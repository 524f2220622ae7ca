//! What the benchmarks and the drills share.

pub mod over_http;
pub mod sample;

use std::path::{Path, PathBuf};

use stepwell_cql_node::{Node, Options};
use stepwell_testbed::{Cluster, ClusterOptions};

pub const WORKLOADS: [(&str, &str); 3] = [
    ("workloads.ts", include_str!("../workflows/workloads.ts")),
    ("flow3.flow.yaml", include_str!("../workflows/flow3.flow.yaml")),
    ("each.flow.yaml", include_str!("../workflows/each.flow.yaml")),
];

/// For a `dev`.
pub fn workload_files() -> Vec<(String, String)> {
    WORKLOADS.map(|(name, text)| (name.to_owned(), text.to_owned())).into()
}

/// The engine, which is built beside these programs.
pub fn binary() -> anyhow::Result<PathBuf> {
    Ok(std::env::current_exe()?.with_file_name("stepwell"))
}

pub fn cql_node(data: &Path) -> anyhow::Result<Node> {
    Node::start(Options { parent: Some(data.to_owned()), ..Options::default() })
}

/// Three NATS servers, and these services on the CQL node, with the workloads deployed.
pub async fn topology(data: &Path, node: &Node, services: &[&str]) -> anyhow::Result<Cluster> {
    let (store_url, parent) = (Some(node.url("stepwell")), Some(data.to_owned()));
    let mut cluster = Cluster::prepare(ClusterOptions {
        binary: binary()?,
        nats_servers: 3,
        store_url,
        parent,
        arguments: Vec::new(),
    })
    .await;
    cluster.start(services).await;
    cluster.api().deploy(&WORKLOADS).await;
    Ok(cluster)
}

/// As the compose file has them, with a second ingress.
pub const TWO_OF_EACH: [&str; 8] =
    ["recorder", "recorder", "scheduler", "scheduler", "executor", "executor", "ingress", "ingress"];
