//! Runs services in one process, and stops them in order.

use anyhow::Context as _;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::{Id, JoinSet};
use tokio_util::sync::CancellationToken;

/// Owns the tasks of the services in this process, and listens for SIGTERM and SIGINT.
pub struct Supervisor {
    tasks: JoinSet<anyhow::Result<()>>,
    /// The services in the order in which they started. A service depends only on the services before it.
    running: Vec<(Id, CancellationToken)>,
    signals: [Signal; 2],
}

impl Supervisor {
    pub fn new() -> anyhow::Result<Self> {
        // Each caller and each outbound request is a socket, and the usual soft limit is 1,024.
        let maximum = getrlimit(Resource::Nofile).maximum;
        setrlimit(Resource::Nofile, Rlimit { current: maximum.or(Some(10_240)), maximum }).ok();
        // A panic aborts the process. If only the task died, a live process could keep its claim on a run forever,
        // whereas the engine recovers from a dead process.
        let default_hook = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            default_hook(panic);
            if std::thread::current().name() != Some(stepwell_executor::JAVASCRIPT_THREAD) {
                std::process::abort();
            }
        }));
        let signals = [signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?];
        Ok(Self { tasks: JoinSet::new(), running: Vec::new(), signals })
    }

    pub fn start<F>(&mut self, name: &'static str, service: impl FnOnce(CancellationToken) -> F)
    where
        F: Future<Output = anyhow::Result<()>> + Send + 'static,
    {
        let stop = CancellationToken::new();
        let service = service(stop.clone());
        let task = self.tasks.spawn(async move { service.await.with_context(|| format!("the {name} stopped")) });
        self.running.push((task.id(), stop));
    }

    /// Runs `work` while watching the services. Returns `None` if a stop signal arrives first, and an error if a
    /// service ends.
    pub async fn run_until_stopped<T>(
        &mut self,
        work: impl Future<Output = anyhow::Result<T>>,
    ) -> anyhow::Result<Option<T>> {
        let [terminate, interrupt] = &mut self.signals;
        tokio::select! {
            biased;
            Some(ended) = self.tasks.join_next() => Err(ended?.err().unwrap_or_else(|| anyhow::anyhow!("a service stopped"))),
            _ = terminate.recv() => Ok(None),
            _ = interrupt.recv() => Ok(None),
            done = work => done.map(Some),
        }
    }

    /// Stops the services in the reverse order of their start. A further stop signal ends the wait with an error.
    pub async fn stop(mut self) -> anyhow::Result<()> {
        while let Some((id, stop)) = self.running.pop() {
            stop.cancel();
            let [terminate, interrupt] = &mut self.signals;
            loop {
                let ended = tokio::select! {
                    ended = self.tasks.join_next_with_id() => ended,
                    _ = terminate.recv() => None,
                    _ = interrupt.recv() => None,
                };
                let (ended, result) = ended.context("stopped without waiting for running steps")??;
                result?;
                if ended == id {
                    break;
                }
            }
        }
        Ok(())
    }
}
