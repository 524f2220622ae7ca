//! Runs real Stepwell processes on loopback, for tests and benchmarks. The functions of this crate panic on failure.

mod api;
mod cluster;
mod dev;
mod ledger;
pub mod machine;
mod process;
mod usage;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use tempfile::TempDir;

pub use api::Api;
pub use cluster::{Cluster, ClusterOptions, Member, free_port};
pub use dev::{Dev, DevOptions};
pub use ledger::{Ledger, Received};
pub use process::{CommandOutput, Process};
pub use rustix::process::Signal;

/// This timeout is far longer than anything should take, even on a busy machine.
const TIMEOUT: Duration = Duration::from_secs(60);

/// Calls `poll` until it returns a value. Panics after a timeout, with `what` as the description of the condition.
pub async fn until<T>(what: &str, mut poll: impl AsyncFnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = poll().await {
            return found;
        }
        assert!(started.elapsed() < TIMEOUT, "gave up waiting until {what}");
        tokio::time::sleep((started.elapsed() / 10).clamp(Duration::from_millis(5), Duration::from_millis(200))).await;
    }
}

/// Returns the path of nats-server, and installs it if necessary. An installation can take longer than any test waits
/// for a process.
pub async fn nats_server() -> PathBuf {
    stepwell_nats_server::locate().await.expect("nats-server can be had")
}

/// Connects a plain NATS client. `urls` is a comma-separated list of servers.
pub async fn nats_client(
    urls: &str,
    authority: Option<PathBuf>,
) -> Result<async_nats::Client, async_nats::ConnectError> {
    let servers: Vec<async_nats::ServerAddr> =
        urls.split(',').map(|url| url.parse().expect("the URL is valid")).collect();
    let (user, password) = servers[0].username().zip(servers[0].password()).expect("the URL has credentials");
    let mut options = async_nats::ConnectOptions::with_user_and_password(user.to_owned(), password.to_owned());
    if let Some(authority) = authority {
        options = options.add_root_certificates(authority);
    }
    options.connect(&servers).await
}

async fn publisher(urls: &str, authority: Option<PathBuf>) -> async_nats::jetstream::Context {
    async_nats::jetstream::new(nats_client(urls, authority).await.expect("NATS takes the credentials"))
}

/// Creates a temporary folder in `parent`, or else in the system's temporary folder, which may be in memory.
fn folder(parent: Option<&Path>) -> TempDir {
    parent.map_or_else(TempDir::new, TempDir::new_in).expect("a folder can be made")
}

/// Returns a command that runs in `folder`, without any `STEPWELL_` variables of whoever runs the tests.
pub fn command(binary: &Path, folder: &Path) -> Command {
    let mut command = Command::new(binary);
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("STEPWELL_")) {
        command.env_remove(name);
    }
    command.current_dir(folder);
    command
}
