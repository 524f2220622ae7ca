//! Checks that the cluster is configured not to lose the writes that it acknowledges.

use std::sync::Arc;

use anyhow::{Context as _, Result};
use scylla::cluster::Node;
use stepwell_model::messages::Finding;

use super::client::{Client, first_row};
use super::schema::{self, REPLICAS_ADVISED};

pub async fn findings(client: &Client) -> Result<Vec<Finding>> {
    let nodes = client.nodes();
    let checks = nodes
        .iter()
        .map(|node| async move { sync_finding(&node.address.to_string(), commitlog_sync(client, node).await) });
    let mut findings = futures_util::future::join_all(Vec::from_iter(checks)).await;
    let node = nodes.iter().find(|node| node.is_connected()).context("no node of the store is up")?;
    let settings = schema::replication(client, node).await?.context("the keyspace is gone")?;
    let replicas = node.datacenter.as_ref().and_then(|name| settings.get(name)).or(settings.get("replication_factor"));
    findings.push(replication_finding(replicas.map_or(Ok(0), |count| count.parse())?, nodes.len()));
    Ok(findings)
}

async fn commitlog_sync(client: &Client, node: &Arc<Node>) -> Result<String> {
    // Only ScyllaDB has shards. It returns its settings as JSON.
    let table = if node.sharder().is_some() { "system.config" } else { "system_views.settings" };
    let answer = client.query_node(node, &format!("SELECT value FROM {table} WHERE name = 'commitlog_sync'")).await?;
    let (mode,): (String,) = first_row(answer)?.context("the node does not list it")?;
    Ok(mode.trim_matches('"').into())
}

fn sync_finding(node: &str, mode: Result<String>) -> Finding {
    let (ok, found) = match mode.as_deref() {
        Ok(mode @ ("batch" | "group")) => (true, format!("is {mode}")),
        Ok(mode) => (false, format!("is {mode}, so a power cut can lose acknowledged writes; set it to batch")),
        Err(error) => {
            (false, format!("cannot be read ({error:#}); check that the node is up, and has it set to batch"))
        }
    };
    Finding { ok, message: format!("commitlog_sync on {node} {found}") }
}

fn replication_finding(replicas: usize, nodes: usize) -> Finding {
    let advised = nodes.min(REPLICAS_ADVISED);
    let ok = (advised..=nodes).contains(&replicas);
    let mut message =
        format!("the replication factor is {replicas}, on {nodes} node{}", if nodes == 1 { "" } else { "s" });
    if !ok {
        message.push_str(&format!("; set it to {advised} with ALTER KEYSPACE, and repair"));
    }
    Finding { ok, message }
}

#[test]
fn settings_that_can_lose_writes_are_not_ok() {
    assert_eq!(["batch", "group", "periodic"].map(|mode| sync_finding("n", Ok(mode.into())).ok), [true, true, false]);
    let results =
        [(1, 1), (3, 5), (5, 5), (1, 3), (3, 1)].map(|(replicas, nodes)| replication_finding(replicas, nodes).ok);
    assert_eq!(results, [true, true, true, false, false]);
}
