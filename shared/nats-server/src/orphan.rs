//! Kills a server that outlived its parent.
//!
//! The server inherits a locked file. While the lock is held, the recorded pid still belongs to that server, and cannot
//! have been reused by another process.

use std::fs::{self, File, TryLockError};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};

pub const PID_FILE: &str = "nats-server.pid";
const LOCK_TIMEOUT: Duration = Duration::from_secs(30);

/// Locks `dir`, killing any orphaned server that holds the lock. Returns the locked file, for the next server to
/// inherit.
pub async fn acquire_lock(dir: &Path) -> Result<File> {
    let path = dir.join("nats-server.lock");
    let cannot_lock = || format!("cannot lock {}", path.display());
    let lock = File::options().create(true).read(true).append(true).open(&path).with_context(cannot_lock)?;
    let deadline = Instant::now() + LOCK_TIMEOUT;
    let mut killed = false;
    loop {
        match lock.try_lock() {
            Ok(()) => break,
            Err(TryLockError::WouldBlock) => {}
            Err(TryLockError::Error(error)) => return Err(error).with_context(cannot_lock),
        }
        ensure!(Instant::now() < deadline, "another process holds {}; stop it and try again", path.display());
        // An orphan that is still starting has yet to write its pid.
        if !killed && let Some(pid) = recorded_pid(dir) {
            tracing::warn!("ending the nats-server that an earlier run left behind (pid {})", pid.as_raw_pid());
            // Killing the server is safe, because everything that it acknowledged is on disk. An error is ignored,
            // because the server may have just exited by itself.
            let _ = kill_process(pid, Signal::KILL);
            killed = true;
        }
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    remove_pid_file(dir);
    Ok(lock)
}

pub fn recorded_pid(dir: &Path) -> Option<Pid> {
    let pid = fs::read_to_string(dir.join(PID_FILE)).ok()?.trim().parse().ok();
    Pid::from_raw(pid.filter(|pid| *pid > 1)?)
}

pub fn remove_pid_file(dir: &Path) {
    // The file does not exist before the first start, or if the server failed early.
    let _ = fs::remove_file(dir.join(PID_FILE));
}
