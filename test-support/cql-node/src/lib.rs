//! A local Apache Cassandra node. It replaces ScyllaDB in tests, because Maven can fetch it and it needs only Java.

mod install;
mod node;
mod process;

use std::env;
use std::io::Write as _;

pub use install::available;
pub use node::{Node, Options};

/// Fetches the jars that a node needs, unless they are already cached.
pub fn install() -> anyhow::Result<()> {
    install::jars(&install::jdk()?).map(drop)
}

/// The environment variable that holds the URL of a server on which tests may create keyspaces.
pub const SERVER_VARIABLE: &str = "STEPWELL_TEST_SCYLLA";

/// Returns a URL with a new keyspace name on the test server. If there is no server, it calls [`skip`] and returns
/// `None`.
pub fn test_url() -> Option<String> {
    let Ok(server) = env::var(SERVER_VARIABLE) else {
        skip(&format!("{SERVER_VARIABLE} names no server; `cargo xtask test` starts one"));
        return None;
    };
    Some(with_keyspace(&server, &format!("test_{:016x}", rand::random::<u64>())))
}

/// Reports that the calling test is skipped. It writes directly to standard error, so that the line is visible even
/// though the test passes. In CI it panics instead.
pub fn skip(why: &str) {
    assert!(env::var_os("CI").is_none(), "CI must not skip this test: {why}");
    let line = format!("SKIPPED {}: {why}\n", std::thread::current().name().unwrap_or("a test"));
    let _ = std::io::stderr().write_all(line.as_bytes());
}

fn with_keyspace(url: &str, keyspace: &str) -> String {
    let (base, query) = url.split_at(url.find('?').unwrap_or(url.len()));
    let server: Vec<&str> = base.split('/').take(3).collect();
    format!("{}/{keyspace}{query}", server.join("/"))
}

#[test]
fn only_the_keyspace_of_a_url_is_replaced() {
    assert_eq!(with_keyspace("scylla://h:1", "new"), "scylla://h:1/new");
    assert_eq!(with_keyspace("scylla://u:p@h/old?ca=/a/b", "new"), "scylla://u:p@h/new?ca=/a/b");
}
