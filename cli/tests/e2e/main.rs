//! End-to-end tests, which use the product from outside: real processes, a real NATS server, and a ledger. The ledger
//! is an HTTP server that records every request that workflows send to it.

mod access;
mod acting;
mod agents;
mod api;
mod backups;
mod batches;
mod causes;
mod checks;
mod children;
mod commands;
mod concurrency;
mod console;
mod control;
mod crashes;
mod docs;
mod drafts;
mod egress;
mod encodings;
mod examples;
mod failover;
mod filters;
mod flows;
mod foreign_streams;
mod idempotency;
mod identity;
mod monitoring;
mod openapi;
mod organizations;
mod outages;
mod redeploys;
mod restored_credentials;
mod retention;
mod runaway;
mod schedules;
mod sdks;
mod secrets;
mod setup;
mod state;
mod tasks;
mod triggers;
mod unread;
mod values;
mod waits;
mod webhooks;

use stepwell_testbed::{Cluster, ClusterOptions, Dev, DevOptions};

const BINARY: &str = env!("CARGO_BIN_EXE_stepwell");

const FILES: [(&str, &str); 3] = [
    ("workflows.ts", include_str!("workflows.ts")),
    ("hello.ts", include_str!("../../../examples/hello.ts")),
    ("refund.ts", include_str!("../../../examples/refund.ts")),
];
const SERVICES: [&str; 4] = ["recorder", "scheduler", "executor", "ingress"];

/// Returns the URL of a new keyspace if `STEPWELL_TEST_STORE` is `cql`. Otherwise the tests run on SQLite.
fn store_url() -> Option<String> {
    let on_cql = std::env::var("STEPWELL_TEST_STORE").is_ok_and(|store| store == "cql");
    on_cql.then(|| stepwell_cql_node::test_url().expect("STEPWELL_TEST_SCYLLA names a server"))
}

fn owned(words: &[&str]) -> Vec<String> {
    words.iter().map(|word| (*word).to_owned()).collect()
}

/// Prepares a cluster in which no service is running yet. `arguments` are passed to `stepwell bootstrap`.
async fn cluster(nats_servers: usize, arguments: &[&str]) -> Cluster {
    Cluster::prepare(ClusterOptions {
        binary: BINARY.into(),
        nats_servers,
        store_url: store_url(),
        arguments: owned(arguments),
        parent: None,
    })
    .await
}

/// Starts `stepwell dev` with [`FILES`] deployed.
async fn dev(arguments: &[&str]) -> Dev {
    Dev::start(DevOptions {
        binary: BINARY.into(),
        files: FILES.map(|(name, text)| (name.to_owned(), text.to_owned())).into(),
        arguments: owned(arguments),
        store_url: store_url(),
        parent: None,
    })
    .await
}

/// Returns a JSON array with one row for each object, which holds the values of the named fields.
fn pluck(objects: &[serde_json::Value], fields: &[&str]) -> serde_json::Value {
    objects
        .iter()
        .map(|object| fields.iter().map(|field| object[field].clone()).collect::<serde_json::Value>())
        .collect()
}
