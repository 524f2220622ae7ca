//! Finds a nats-server that is recent enough.

use std::env;
use std::ffi::OsStr;
use std::path::PathBuf;

use anyhow::{Context, Result};
use tokio::process::Command;

use crate::install::{BINARY, Installer, VERSION};

/// Earlier releases can lose acknowledged messages in a power cut, even when told to sync every write.
const MIN_VERSION: (u32, u32) = (2, 15);

/// Returns the nats-server on `PATH` if it is recent enough. Otherwise returns the binary in the user's cache, after
/// installing it there if necessary.
pub async fn locate() -> Result<PathBuf> {
    if let Some(binary) = search(&env::var_os("PATH").unwrap_or_default()).await {
        return Ok(binary);
    }
    let cache = stepwell_tools::user_cache()
        .context("there is no cache folder to install nats-server in; set HOME or XDG_CACHE_HOME")?;
    let dir = cache.join(format!("{BINARY}-{VERSION}"));
    Installer::OFFICIAL.ensure_installed(&dir).await.with_context(|| {
        let (major, minor) = MIN_VERSION;
        format!("cannot install nats-server in {}; put nats-server {major}.{minor} or newer on PATH", dir.display())
    })
}

pub async fn search(path: &OsStr) -> Option<PathBuf> {
    for binary in env::split_paths(path).filter(|dir| dir.is_absolute()).map(|dir| dir.join(BINARY)) {
        if binary.is_file()
            && let Ok(output) = Command::new(&binary).arg("--version").kill_on_drop(true).output().await
            && is_recent(&String::from_utf8_lossy(&output.stdout))
        {
            return Some(binary);
        }
    }
    None
}

fn is_recent(version_line: &str) -> bool {
    let mut numbers = version_line.trim().trim_start_matches("nats-server: v").split('.').map(str::parse);
    matches!((numbers.next(), numbers.next()), (Some(Ok(major)), Some(Ok(minor))) if (major, minor) >= MIN_VERSION)
}
