//! The keyspace's version, and its migration.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use anyhow::{Context as _, Result, ensure};
use scylla::cluster::Node;
use scylla::errors::DbError;

use super::Address;
use super::client::{Client, first_row};
use super::retry::{Misconfigured, retry_transient_failures, server_error};

/// The schema's version is the number of migrations that have been applied in full.
const MIGRATIONS: &[&str] = &[include_str!("../../../../schemas/cql/001-records.cql")];
const LATEST: u32 = MIGRATIONS.len() as u32;

/// This many replicas are enough to lose a node and keep a quorum.
pub const REPLICAS_ADVISED: usize = 3;

pub async fn check(client: &Client) -> Result<()> {
    let found = match version(client, &coordinator(client)?).await? {
        LATEST => return Ok(()),
        0 => "has no schema".into(),
        old => format!("has schema {old}, and this release needs {LATEST}"),
    };
    Err(Misconfigured(format!("the keyspace {} {found}; run `stepwell migrate`", client.address.keyspace)).into())
}

pub async fn migrate(address: &Address) -> Result<(u32, u32)> {
    let before = OnceLock::new();
    retry_transient_failures(|| async {
        let client = Client::connect(address).await?;
        let node = coordinator(&client)?;
        let found = version(&client, &node).await?;
        let before = *before.get_or_init(|| found);
        if found == 0 {
            create_keyspace(&client, &node).await?;
            change_schema(&client, &node, "CREATE TABLE IF NOT EXISTS $.migrations (version int PRIMARY KEY)").await?;
        }
        for (version, migration) in (1..).zip(MIGRATIONS).skip(found as usize) {
            for statement in statements(migration) {
                change_schema(&client, &node, &statement).await?;
            }
            client.query_node(&node, &format!("INSERT INTO $.migrations (version) VALUES ({version})")).await?;
        }
        Ok((before, LATEST))
    })
    .await
}

/// Returns the node that coordinates schema changes. Every client picks the same node, because Cassandra ends up with
/// two tables if a table is created on two nodes at once.
fn coordinator(client: &Client) -> Result<Arc<Node>> {
    client
        .nodes()
        .into_iter()
        .filter(|node| node.is_connected())
        .min_by_key(|node| node.host_id)
        .context("no node is up")
}

async fn version(client: &Client, node: &Arc<Node>) -> Result<u32> {
    let keyspace = &client.address.keyspace;
    let table = format!(
        "SELECT table_name FROM system_schema.tables WHERE keyspace_name = '{keyspace}' AND table_name = 'migrations'"
    );
    if first_row::<(String,)>(client.query_node(node, &table).await?)?.is_none() {
        return Ok(0);
    }
    let applied = client.query_node(node, "SELECT version FROM $.migrations").await?.into_rows_result()?;
    let version =
        applied.rows::<(i32,)>()?.try_fold(0, |latest, row| row.map(|(version,)| latest.max(version as u32)))?;
    if version > LATEST {
        Err(Misconfigured(format!(
            "the keyspace {keyspace} has schema {version}, from a newer release; upgrade Stepwell"
        )))?;
    }
    Ok(version)
}

/// Returns the keyspace's replication settings, or `None` if the keyspace does not exist.
pub async fn replication(client: &Client, node: &Arc<Node>) -> Result<Option<HashMap<String, String>>> {
    let select =
        format!("SELECT replication FROM system_schema.keyspaces WHERE keyspace_name = '{}'", client.address.keyspace);
    Ok(first_row(client.query_node(node, &select).await?)?.map(|(settings,)| settings))
}

async fn create_keyspace(client: &Client, node: &Arc<Node>) -> Result<()> {
    // The user may have been given a keyspace but no permission to create keyspaces.
    if replication(client, node).await?.is_some() {
        return Ok(());
    }
    let nodes = client.nodes().len();
    let replicas = client.address.replication.map_or(nodes.min(REPLICAS_ADVISED), usize::from);
    ensure!(replicas <= nodes, "replication={replicas} needs as many nodes, and {nodes} have joined");
    let strategy = format!("{{'class': 'NetworkTopologyStrategy', 'replication_factor': {replicas}}}");
    change_schema(client, node, &format!("CREATE KEYSPACE IF NOT EXISTS $ WITH replication = {strategy}")).await
}

async fn change_schema(client: &Client, node: &Arc<Node>, statement: &str) -> Result<()> {
    client.query_node(node, statement).await.map(drop).map_err(|error| {
        match error.downcast_ref().and_then(server_error) {
            Some((DbError::Invalid | DbError::ConfigError | DbError::SyntaxError, why)) => {
                Misconfigured(format!("the store refused a change of its schema: {why}")).into()
            }
            _ => error,
        }
    })
}

fn statements(migration: &str) -> Vec<String> {
    let code: Vec<&str> = migration.lines().filter(|line| !line.starts_with("--")).collect();
    code.join("\n").split_terminator(';').map(|statement| statement.trim().into()).collect()
}
