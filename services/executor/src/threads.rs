//! The threads that run JavaScript.
//!
//! There is one for each core. A thread that stays on one job is replaced and gets a low priority, and it ends with
//! that job. So code that is busy holds nothing else up.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};

use crate::host::Job;

/// Several turns' worth, so that a thread that was merely descheduled is seldom replaced.
const BUSY_AFTER: Duration = Duration::from_millis(25);

pub(crate) struct Threads {
    jobs: Sender<Job>,
    supervisor: std::thread::Thread,
}

#[derive(Default)]
struct Worker {
    /// Counts the beginnings and ends of jobs, so it is odd during one.
    progress: AtomicU64,
    replaced: AtomicBool,
    #[cfg(target_os = "linux")]
    thread: std::sync::OnceLock<rustix::process::Pid>,
}

impl Threads {
    pub fn start() -> Self {
        let (jobs, queue) = crossbeam_channel::unbounded();
        let supervisor = std::thread::spawn(move || supervise(&queue)).thread().clone();
        Self { jobs, supervisor }
    }

    pub fn submit(&self, job: Job) {
        self.jobs.send(job).expect("the supervisor holds the queue");
        self.supervisor.unpark();
    }
}

fn supervise(queue: &Receiver<Job>) {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let mut workers: Vec<(Arc<Worker>, u64)> =
        (0..cores).filter_map(|_| spawn(queue)).map(|worker| (worker, 0)).collect();
    loop {
        std::thread::sleep(BUSY_AFTER);
        let mut idle = queue.is_empty();
        for (worker, seen) in &mut workers {
            let progress = worker.progress.load(Relaxed);
            idle &= progress % 2 == 0;
            if progress % 2 == 1
                && std::mem::replace(seen, progress) == progress
                && let Some(replacement) = spawn(queue)
            {
                worker.retire();
                (*worker, *seen) = (replacement, 0);
            }
        }
        if idle {
            std::thread::park();
        }
    }
}

fn spawn(queue: &Receiver<Job>) -> Option<Arc<Worker>> {
    let (worker, queue) = (Arc::new(Worker::default()), queue.clone());
    let this = worker.clone();
    let builder = std::thread::Builder::new()
        .name(crate::JAVASCRIPT_THREAD.into())
        .stack_size(stepwell_sandbox::THREAD_STACK_BYTES);
    let spawned = builder.spawn(move || {
        #[cfg(target_os = "linux")]
        this.thread.get_or_init(rustix::thread::gettid);
        while !this.replaced.load(Relaxed)
            && let Ok(job) = queue.recv()
        {
            this.progress.fetch_add(1, Relaxed);
            catch_unwind(AssertUnwindSafe(job)).ok();
            this.progress.fetch_add(1, Relaxed);
        }
    });
    spawned.inspect_err(|error| tracing::warn!("cannot start a thread for JavaScript: {error}")).ok().map(|_| worker)
}

impl Worker {
    fn retire(&self) {
        // Elsewhere a priority belongs to the whole process.
        #[cfg(target_os = "linux")]
        if let Some(thread) = self.thread.get() {
            rustix::process::setpriority_process(Some(*thread), 10).ok();
        }
        self.replaced.store(true, Relaxed);
    }
}
