//! Code that the benchmarks and the drills share.

pub mod over_http;
pub mod sample;

use std::path::{Path, PathBuf};

use stepwell_cql_node::{Node, Options};
use stepwell_testbed::{Cluster, ClusterOptions, Dev, DevOptions};

pub const WORKLOADS: [(&str, &str); 4] = [
    ("workloads.ts", include_str!("../workflows/workloads.ts")),
    ("drills.ts", include_str!("../workflows/drills.ts")),
    ("flow3.flow.yaml", include_str!("../workflows/flow3.flow.yaml")),
    ("each.flow.yaml", include_str!("../workflows/each.flow.yaml")),
];

/// Starts `stepwell dev` with the workloads, in a folder under `data`.
pub async fn dev(data: &Path, store_url: Option<String>, arguments: &[String]) -> anyhow::Result<Dev> {
    let files = WORKLOADS.map(|(name, text)| (name.to_owned(), text.to_owned())).into();
    let arguments = arguments.to_vec();
    let parent = Some(data.to_owned());
    Ok(Dev::start(DevOptions { binary: binary()?, files, arguments, store_url, parent }).await)
}

/// Returns the path of the engine's binary, which is built beside these programs.
pub fn binary() -> anyhow::Result<PathBuf> {
    Ok(std::env::current_exe()?.with_file_name("stepwell"))
}

pub fn cql_node(data: &Path) -> anyhow::Result<Node> {
    Node::start(Options { parent: Some(data.to_owned()), ..Options::default() })
}

/// Starts the NATS servers and `services`, and deploys the workloads. The store is `node`, or SQLite if there is no
/// node.
pub async fn topology(
    data: &Path,
    nats_servers: usize,
    node: Option<&Node>,
    services: &[&str],
) -> anyhow::Result<Cluster> {
    let store_url = node.map(|node| node.url("stepwell"));
    let parent = Some(data.to_owned());
    let mut cluster =
        Cluster::prepare(ClusterOptions { binary: binary()?, nats_servers, store_url, parent, arguments: Vec::new() })
            .await;
    cluster.start(services).await;
    cluster.api().deploy(&WORKLOADS).await;
    Ok(cluster)
}

/// The services of the compose file, with a second ingress.
pub const TWO_OF_EACH: [&str; 8] =
    ["recorder", "recorder", "scheduler", "scheduler", "executor", "executor", "ingress", "ingress"];
