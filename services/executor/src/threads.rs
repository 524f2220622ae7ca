//! The threads that run JavaScript.
//!
//! There is one for each core. A thread that stays on one job is replaced and gets a low priority, and it ends with
//! that job. So code that is busy holds nothing else up.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};
use parking_lot::Mutex;

use crate::host::Job;

/// The name of the threads on which a panic fails one run and nothing else.
pub const JAVASCRIPT_THREAD: &str = "javascript";

/// This is several time slices long, so that a thread that was merely descheduled is seldom replaced.
const BUSY_AFTER: Duration = Duration::from_millis(25);

pub(crate) struct Threads {
    jobs: Arc<Mutex<Jobs>>,
    /// One for each job.
    tokens: Sender<()>,
    supervisor: std::thread::Thread,
}

/// New runs and those that have started are served round robin. In a single queue, a run would wait behind all the new
/// ones after every time slice, holding its sandbox, and they would all end together.
#[derive(Default)]
struct Jobs {
    queues: [VecDeque<Job>; 2],
    current: usize,
}

#[derive(Clone)]
struct Queue {
    jobs: Arc<Mutex<Jobs>>,
    tokens: Receiver<()>,
}

impl Jobs {
    fn pop(&mut self) -> Option<Job> {
        self.current = if self.queues[1 - self.current].is_empty() { self.current } else { 1 - self.current };
        self.queues[self.current].pop_front()
    }
}

impl Queue {
    fn next(&self) -> Option<Job> {
        self.tokens.recv().ok().and_then(|()| self.jobs.lock().pop())
    }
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
        let (jobs, (tokens, taken)) = (Arc::<Mutex<Jobs>>::default(), crossbeam_channel::unbounded());
        let queue = Queue { jobs: jobs.clone(), tokens: taken };
        let supervisor = std::thread::spawn(move || supervise(&queue)).thread().clone();
        Self { jobs, tokens, supervisor }
    }

    pub fn submit(&self, job: Job, has_begun: bool) {
        self.jobs.lock().queues[usize::from(has_begun)].push_back(job);
        self.tokens.send(()).expect("the supervisor holds the queue");
        self.supervisor.unpark();
    }
}

fn supervise(queue: &Queue) {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let mut workers: Vec<(Arc<Worker>, u64)> =
        (0..cores).filter_map(|_| spawn(queue)).map(|worker| (worker, 0)).collect();
    loop {
        std::thread::sleep(BUSY_AFTER);
        let mut idle = queue.tokens.is_empty();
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

fn spawn(queue: &Queue) -> Option<Arc<Worker>> {
    let (worker, queue) = (Arc::new(Worker::default()), queue.clone());
    let this = worker.clone();
    let builder =
        std::thread::Builder::new().name(JAVASCRIPT_THREAD.into()).stack_size(stepwell_sandbox::THREAD_STACK_BYTES);
    let spawned = builder.spawn(move || {
        #[cfg(target_os = "linux")]
        this.thread.get_or_init(rustix::thread::gettid);
        while !this.replaced.load(Relaxed)
            && let Some(job) = queue.next()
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

#[test]
fn new_runs_and_started_runs_alternate() {
    let (mut jobs, (sender, order)) = (Jobs::default(), crossbeam_channel::unbounded());
    for (queue_index, name) in [(0, 'a'), (0, 'b'), (0, 'c'), (0, 'd'), (1, 'X'), (1, 'Y')] {
        let sender = sender.clone();
        jobs.queues[queue_index].push_back(Box::new(move || sender.send(name).unwrap()));
    }
    std::iter::from_fn(|| jobs.pop()).for_each(|job| job());
    assert_eq!(String::from_iter(order.try_iter()), "XaYbcd");
}
