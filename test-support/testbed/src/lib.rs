//! Real Stepwell processes on loopback, for tests and benchmarks. What goes wrong here panics.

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
pub use process::{Process, Ran};
pub use rustix::process::Signal;

/// Far longer than anything should take, even on a busy machine.
const PATIENCE: Duration = Duration::from_secs(60);

/// Asks until `look` finds something.
pub async fn until<T>(what: &str, mut look: impl AsyncFnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = look().await {
            return found;
        }
        assert!(began.elapsed() < PATIENCE, "gave up waiting until {what}");
        tokio::time::sleep((began.elapsed() / 10).clamp(Duration::from_millis(5), Duration::from_millis(200))).await;
    }
}

/// Installs it if need be, which can take longer than any test waits for a process.
pub async fn nats_server() -> PathBuf {
    stepwell_nats_server::locate().await.expect("nats-server can be had")
}

/// A stock NATS client. `urls` has commas between servers.
pub async fn nats_client(
    urls: &str,
    authority: Option<PathBuf>,
) -> Result<async_nats::Client, async_nats::ConnectError> {
    let servers: Vec<async_nats::ServerAddr> =
        urls.split(',').map(|url| url.parse().expect("the URL is valid")).collect();
    let (user, password) = servers[0].username().zip(servers[0].password()).expect("the URL has credentials");
    let options = async_nats::ConnectOptions::with_user_and_password(user.to_owned(), password.to_owned());
    let options = authority.into_iter().fold(options, async_nats::ConnectOptions::add_root_certificates);
    options.connect(&servers).await
}

async fn publisher(urls: &str, authority: Option<PathBuf>) -> async_nats::jetstream::Context {
    async_nats::jetstream::new(nats_client(urls, authority).await.expect("NATS takes the credentials"))
}

/// Among temporary files, which may be in memory, unless `parent` is given.
fn folder(parent: Option<&Path>) -> TempDir {
    parent.map_or_else(TempDir::new, TempDir::new_in).expect("a folder can be made")
}

/// With none of the settings of whoever runs the tests.
pub fn command(binary: &Path, folder: &Path) -> Command {
    let mut command = Command::new(binary);
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("STEPWELL_")) {
        command.env_remove(name);
    }
    command.current_dir(folder);
    command
}
