//! The keyspace's version, and its migration.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use anyhow::{Context as _, Result, ensure};
use scylla::cluster::Node;
use scylla::errors::DbError;

use super::Address;
use super::client::{Client, first_row};
use super::patience::{Misconfigured, keep_trying, refusal};

/// The schema's version is the number of these that it has had in full.
const MIGRATIONS: &[&str] = &[include_str!("../../../../schemas/cql/001-records.cql")];
const LATEST: u32 = MIGRATIONS.len() as u32;

/// Enough to lose a node and keep a quorum.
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
    keep_trying(|| async {
        let client = Client::connect(address).await?;
        let node = coordinator(&client)?;
        let found = version(&client, &node).await?;
        let before = *before.get_or_init(|| found);
        if found == 0 {
            create_keyspace(&client, &node).await?;
            change(&client, &node, "CREATE TABLE IF NOT EXISTS $.migrations (version int PRIMARY KEY)").await?;
        }
        for (version, migration) in (1..).zip(MIGRATIONS).skip(found as usize) {
            for statement in statements(migration) {
                change(&client, &node, &statement).await?;
            }
            client.ask(&node, &format!("INSERT INTO $.migrations (version) VALUES ({version})")).await?;
        }
        Ok((before, LATEST))
    })
    .await
}

/// The same node for everyone: Cassandra makes two tables of one that is created on two nodes at once.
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
    if first_row::<(String,)>(client.ask(node, &table).await?)?.is_none() {
        return Ok(0);
    }
    let applied = client.ask(node, "SELECT version FROM $.migrations").await?.into_rows_result()?;
    let version =
        applied.rows::<(i32,)>()?.try_fold(0, |latest, row| row.map(|(version,)| latest.max(version as u32)))?;
    if version > LATEST {
        Err(Misconfigured(format!(
            "the keyspace {keyspace} has schema {version}, from a newer release; upgrade Stepwell"
        )))?;
    }
    Ok(version)
}

/// The keyspace's replication settings, if it exists.
pub async fn replication(client: &Client, node: &Arc<Node>) -> Result<Option<HashMap<String, String>>> {
    let select =
        format!("SELECT replication FROM system_schema.keyspaces WHERE keyspace_name = '{}'", client.address.keyspace);
    Ok(first_row(client.ask(node, &select).await?)?.map(|(settings,)| settings))
}

async fn create_keyspace(client: &Client, node: &Arc<Node>) -> Result<()> {
    // The user may have been given a keyspace, and no right to create one.
    if replication(client, node).await?.is_some() {
        return Ok(());
    }
    let nodes = client.nodes().len();
    let replicas = client.address.replication.map_or(nodes.min(REPLICAS_ADVISED), usize::from);
    ensure!(replicas <= nodes, "replication={replicas} needs as many nodes, and {nodes} have joined");
    let strategy = format!("{{'class': 'NetworkTopologyStrategy', 'replication_factor': {replicas}}}");
    change(client, node, &format!("CREATE KEYSPACE IF NOT EXISTS $ WITH replication = {strategy}")).await
}

async fn change(client: &Client, node: &Arc<Node>, statement: &str) -> Result<()> {
    client.ask(node, statement).await.map(drop).map_err(|error| match error.downcast_ref().and_then(refusal) {
        Some((DbError::Invalid | DbError::ConfigError | DbError::SyntaxError, why)) => {
            Misconfigured(format!("the store refused a change of its schema: {why}")).into()
        }
        _ => error,
    })
}

fn statements(migration: &str) -> Vec<String> {
    let code: Vec<&str> = migration.lines().filter(|line| !line.starts_with("--")).collect();
    code.join("\n").split_terminator(';').map(|statement| statement.trim().into()).collect()
}
