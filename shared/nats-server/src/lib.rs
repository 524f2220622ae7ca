//! Finds or installs nats-server, and supervises it for local development. Unix only.

mod config;
mod install;
mod locate;
mod log;
mod orphan;
mod process;
mod supervisor;
mod tenants;
#[cfg(test)]
mod tests;

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{self, Path};

use anyhow::{Context, Result};

use config::Access;
pub use config::{User, settings};
pub use locate::locate;
use supervisor::Supervisor;
pub use tenants::Tenants;

/// A nats-server on the loopback interface that is restarted whenever it dies. Dropping this value kills the server.
pub struct Server {
    access: Access,
    port: u16,
    supervisor: Supervisor,
}

impl Server {
    /// Starts the server, and returns when JetStream is ready. Only one `Server` at a time, in any process, may use
    /// `dir`.
    ///
    /// The server reuses the passwords of the last start in `dir`. It also reuses the port, unless that port is taken.
    pub async fn start(binary: &Path, dir: &Path, users: &[User], tenants: Option<&Tenants>) -> Result<Server> {
        fs::create_dir_all(dir)
            .and_then(|()| fs::set_permissions(dir, Permissions::from_mode(0o700)))
            .with_context(|| format!("cannot make {} a private folder for nats-server", dir.display()))?;
        let lock = orphan::acquire_lock(dir).await?;
        let mut access = Access::load(dir, users)?;
        config::write(dir, users, tenants, &access)?;

        let process = process::Process::new(path::absolute(binary)?, path::absolute(dir)?, lock);
        let (supervisor, port) = Supervisor::start(process, access.port).await?;
        access.port = Some(port);
        access.save(dir)?;
        Ok(Server { access, port, supervisor })
    }

    /// Returns `nats://user:password@127.0.0.1:port`. Panics unless `user` was passed to `start`.
    pub fn url(&self, user: &str) -> String {
        format!("nats://{user}:{}@{}:{}", self.access.password(user), config::HOST, self.port)
    }

    /// Asks the server to shut down, and kills it if that takes too long.
    pub async fn stop(self) {
        self.supervisor.stop().await;
    }
}
