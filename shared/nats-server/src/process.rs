//! Starts, watches and stops the nats-server process.

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncBufReadExt, BufReader, Split};
use tokio::process::{Child, ChildStderr, Command};

use crate::log::Log;
use crate::{config, orphan};

/// Marks a failure to start that another port would fix.
#[derive(Debug)]
pub struct PortTaken;

impl std::fmt::Display for PortTaken {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("nats-server cannot listen on its port")
    }
}

pub struct Process {
    binary: PathBuf,
    dir: PathBuf,
    lock: File,
    log: Log,
    running: Option<(Child, Split<BufReader<ChildStderr>>)>,
}

impl Process {
    pub fn new(binary: PathBuf, dir: PathBuf, lock: File) -> Process {
        Process { binary, log: Log::new(&dir), dir, lock, running: None }
    }

    /// Starts the server, and returns its port once it is ready. If `port` is `None`, the server picks a free port.
    ///
    /// There is no deadline, because loading a large store takes a long time.
    pub async fn launch(&mut self, port: Option<u16>) -> Result<u16> {
        self.spawn(port).with_context(|| format!("cannot run {}", self.binary.display()))?;
        self.log = Log::new(&self.dir);
        let mut bound_port = None;
        let mut port_taken = false;
        while let Some(line) = self.next_line().await {
            if line.contains("Listening for client connections on") {
                bound_port = line.rsplit(':').next().and_then(|port| port.parse().ok());
            } else if line.ends_with("Server is ready") {
                return bound_port
                    .with_context(|| format!("nats-server did not tell its port; {}", self.log.describe_tail()));
            }
            if line.contains("Error listening on port") {
                port_taken = true;
            }
        }
        let error = anyhow!("nats-server failed to start {}", self.wait_for_exit().await);
        Err(if port_taken { error.context(PortTaken) } else { error })
    }

    /// Waits until the server has exited, and returns a description of how it ended.
    pub async fn wait_for_exit(&mut self) -> String {
        while let Some(line) = self.next_line().await {
            // After one failed write, such as to a full disk, the server refuses all writes until it is restarted.
            if line.contains("ritical write error") || line.contains("will be DISABLED") {
                self.signal(Signal::KILL);
            }
        }
        let Some((child, _)) = &mut self.running else { return String::new() };
        let status = child.wait().await.map_or_else(|error| error.to_string(), |status| status.to_string());
        self.running = None;
        orphan::remove_pid_file(&self.dir);
        format!("({status}); {}", self.log.describe_tail())
    }

    /// Asks the server to shut down, and kills it if it still runs after `grace`.
    pub async fn stop(&mut self, grace: Duration) {
        if !grace.is_zero() {
            self.signal(Signal::TERM);
            if tokio::time::timeout(grace, self.wait_for_exit()).await.is_ok() {
                return;
            }
            tracing::warn!("nats-server did not shut down within {grace:?}; killing it");
        }
        self.signal(Signal::KILL);
        self.wait_for_exit().await;
    }

    fn signal(&self, signal: Signal) {
        if let Some(pid) = self.running.as_ref().and_then(|(child, _)| Pid::from_raw(child.id()? as i32)) {
            // The child has not been reaped yet, so this call fails only if the child is already dead.
            let _ = kill_process(pid, signal);
        }
    }

    async fn next_line(&mut self) -> Option<String> {
        let bytes = self.running.as_mut()?.1.next_segment().await.ok()??;
        let line = String::from_utf8_lossy(&bytes).into_owned();
        self.log.push(&line);
        Some(line)
    }

    fn spawn(&mut self, port: Option<u16>) -> io::Result<()> {
        let port = port.map_or(-1, i32::from).to_string();
        let mut command = Command::new(&self.binary);
        command
            .args(["--config", config::FILE, "--pid", orphan::PID_FILE, "--port", &port])
            .current_dir(&self.dir)
            .stdin(self.lock.try_clone()?)
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            // Ctrl-C must reach only the parent, which needs the server until it has shut down.
            .process_group(0)
            .kill_on_drop(true);
        stepwell_tools::die_with_this_thread(command.as_std_mut());
        let mut child = command.spawn()?;
        let output = BufReader::new(child.stderr.take().expect("stderr is piped")).split(b'\n');
        self.running = Some((child, output));
        Ok(())
    }
}
