//! Long polls, in which workers wait for tasks.

use std::sync::Arc;

use parking_lot::Mutex;
use stepwell_ambient::HashMap;
use stepwell_model::messages::{ReportTask, TakeTasks, TakenTask, TakenTasks, TaskReport};
use stepwell_model::{Name, Refusal};
use tokio::sync::{Notify, oneshot};
use tokio::time::Instant;

use crate::reads::{WATCH_RENEWAL_INTERVAL, with_timeout};
use crate::{Ingress, Tenant};

/// The wakers of the open polls, by organization and queue. A notification wakes one poll, and that poll wakes the next
/// poll if it has left tasks in the queue.
#[derive(Default)]
pub(crate) struct Polls(Mutex<HashMap<(Name, Name), Arc<Notify>>>);

struct Poll<'a> {
    polls: &'a Polls,
    queue: (Name, Name),
    waker: Arc<Notify>,
}

impl Polls {
    pub fn wake(&self, queue: &(Name, Name)) {
        if let Some(waker) = self.0.lock().get(queue) {
            waker.notify_one();
        }
    }

    fn join(&self, queue: (Name, Name)) -> Poll<'_> {
        Poll { polls: self, waker: self.0.lock().entry(queue.clone()).or_default().clone(), queue }
    }
}

impl Drop for Poll<'_> {
    fn drop(&mut self) {
        let mut wakers = self.polls.0.lock();
        self.waker = Arc::default();
        if wakers.get(&self.queue).is_some_and(|waker| Arc::strong_count(waker) == 1) {
            wakers.remove(&self.queue);
        }
    }
}

/// Tasks that go back to their queue unless they are delivered.
pub(crate) struct Undelivered {
    pub tasks: Vec<TakenTask>,
    /// The tenant to which undelivered tasks are released. It is `None` if the worker can repeat its poll, because a
    /// repeated poll may already have delivered the same tasks.
    release_to: Option<Tenant>,
}

impl Undelivered {
    pub fn deliver(mut self) {
        self.release_to = None;
    }
}

impl Drop for Undelivered {
    fn drop(&mut self) {
        let Some(Tenant { organization, link }) = &self.release_to else { return };
        for TakenTask { id, .. } in &self.tasks {
            tokio::spawn(link.send(ReportTask {
                organization: organization.clone(),
                id: *id,
                report: TaskReport::Released,
            }));
        }
    }
}

impl Ingress {
    pub async fn poll(
        &self,
        tenant: &Tenant,
        take: TakeTasks,
        is_repeatable: bool,
        until: Instant,
    ) -> Result<Undelivered, Refusal> {
        let poll = self.polls.join((take.organization.clone(), take.queue.clone()));
        loop {
            // The reply is awaited in a separate Tokio task, so that the tasks are released even if the worker
            // disconnects.
            let reply = tenant.link.send(take.clone());
            let (sender, receiver) = oneshot::channel();
            let release_to = if is_repeatable { None } else { Some(tenant.clone()) };
            let waker = poll.waker.clone();
            tokio::spawn(async move {
                let taken = reply.await.map(|TakenTasks { tasks, more }| {
                    if more && !tasks.is_empty() {
                        waker.notify_one();
                    }
                    Undelivered { tasks, release_to }
                });
                drop(waker);
                sender.send(taken).ok();
            });
            let taken = with_timeout(async { receiver.await? }).await?;
            if !taken.tasks.is_empty() || take.count == 0 || Instant::now() >= until || self.stopping.is_cancelled() {
                return Ok(taken);
            }
            tokio::time::timeout_at(until.min(Instant::now() + WATCH_RENEWAL_INTERVAL), poll.waker.notified())
                .await
                .ok();
        }
    }
}
