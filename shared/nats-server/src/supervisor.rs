//! Keeps the server running.
//!
//! The supervisor has its own thread, because Linux sends the parent-death signal when the spawning thread ends, and a
//! runtime's threads may come and go.

use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::sync::oneshot;

use crate::process::{PortTaken, Process};

const GRACE: Duration = Duration::from_secs(10);
const MIN_BACKOFF: Duration = Duration::from_millis(200);
const MAX_BACKOFF: Duration = Duration::from_secs(5);

pub struct Supervisor {
    /// Sending a message requests a graceful shutdown. Dropping the sender kills the server immediately.
    stop: Option<oneshot::Sender<()>>,
    thread: Option<JoinHandle<()>>,
}

impl Supervisor {
    /// Starts the server, and returns the supervisor and the actual port, which differs from `port` if that is taken.
    pub async fn start(mut process: Process, port: Option<u16>) -> Result<(Supervisor, u16)> {
        let (stop, stopped) = oneshot::channel();
        let (report, reported) = oneshot::channel();
        let supervise = async move {
            let graceful = tokio::select! {
                () = keep_running(&mut process, port, report) => false,
                request = stopped => request.is_ok(),
            };
            process.stop(if graceful { GRACE } else { Duration::ZERO }).await;
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let thread = thread::Builder::new().name("nats-server".into()).spawn(move || runtime.block_on(supervise))?;
        let supervisor = Supervisor { stop: Some(stop), thread: Some(thread) };
        Ok((supervisor, reported.await.context("the supervisor of nats-server panicked")??))
    }

    pub async fn stop(mut self) {
        if let Some(stop) = self.stop.take() {
            let _ = stop.send(());
        }
        let _ = tokio::task::spawn_blocking(move || drop(self)).await;
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        self.stop = None;
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

/// Starts the server, and restarts it whenever it exits. Returns only if the first start fails.
async fn keep_running(process: &mut Process, port: Option<u16>, report: oneshot::Sender<Result<u16>>) {
    let launched = match (process.launch(port).await, port) {
        (Err(error), Some(port)) if error.is::<PortTaken>() => {
            tracing::warn!("port {port} is taken; nats-server moves to a free one");
            process.launch(None).await
        }
        (launched, _) => launched,
    };
    let port = launched.as_ref().ok().copied();
    let _ = report.send(launched);
    if port.is_none() {
        return;
    }

    let mut backoff = MIN_BACKOFF;
    loop {
        let ready_at = Instant::now();
        let mut cause = format!("nats-server ended {}", process.wait_for_exit().await);
        if ready_at.elapsed() > MAX_BACKOFF {
            backoff = MIN_BACKOFF;
        }
        loop {
            tracing::warn!("starting nats-server again in {backoff:?}: {cause}");
            tokio::time::sleep(backoff).await;
            backoff = MAX_BACKOFF.min(backoff * 2);
            match process.launch(port).await {
                Ok(_) => break,
                Err(error) => cause = format!("{error:#}"),
            }
        }
    }
}
