//! Workers that wait for tasks.

use std::sync::Arc;

use parking_lot::Mutex;
use stepwell_ambient::HashMap;
use stepwell_model::task::{ReportTask, TakeTasks, TakenTask, TakenTasks, TaskReport};
use stepwell_model::{Name, Refusal};
use tokio::sync::{Notify, oneshot};
use tokio::time::Instant;

use crate::reads::{WATCH_AGAIN, patiently};
use crate::{Ingress, Tenant};

/// By organization and queue. Each bell wakes one poll, which rings for the next if it has left tasks behind.
#[derive(Default)]
pub(crate) struct Polls(Mutex<HashMap<(Name, Name), Arc<Notify>>>);

struct Poll<'a> {
    polls: &'a Polls,
    queue: (Name, Name),
    bell: Arc<Notify>,
}

impl Polls {
    pub fn ring(&self, queue: &(Name, Name)) {
        self.0.lock().get(queue).inspect(|bell| bell.notify_one());
    }

    fn join(&self, queue: (Name, Name)) -> Poll<'_> {
        Poll { polls: self, bell: self.0.lock().entry(queue.clone()).or_default().clone(), queue }
    }
}

impl Drop for Poll<'_> {
    fn drop(&mut self) {
        let mut bells = self.polls.0.lock();
        self.bell = Arc::default();
        if bells.get(&self.queue).is_some_and(|bell| Arc::strong_count(bell) == 1) {
            bells.remove(&self.queue);
        }
    }
}

/// Tasks that go back to their queue unless they are delivered.
pub(crate) struct Undelivered {
    pub tasks: Vec<TakenTask>,
    /// Nothing for a worker that can repeat its poll: it may have been given them by a repeat already.
    gives_back_to: Option<Tenant>,
}

impl Undelivered {
    pub fn deliver(mut self) {
        self.gives_back_to = None;
    }
}

impl Drop for Undelivered {
    fn drop(&mut self) {
        let Some(Tenant { organization, link }) = &self.gives_back_to else { return };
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
            // In a task of its own, which outlives a worker that hangs up.
            let (asked, (sender, answer)) = (tenant.link.send(take.clone()), oneshot::channel());
            let (gives_back_to, bell) = ((!is_repeatable).then(|| tenant.clone()), poll.bell.clone());
            tokio::spawn(async move {
                let taken = asked.await.map(|TakenTasks { tasks, more }| {
                    if more && !tasks.is_empty() {
                        bell.notify_one();
                    }
                    Undelivered { tasks, gives_back_to }
                });
                drop(bell);
                sender.send(taken).ok();
            });
            let taken = patiently(async { answer.await? }).await?;
            if !taken.tasks.is_empty() || take.count == 0 || Instant::now() >= until || self.stopping.is_cancelled() {
                return Ok(taken);
            }
            tokio::time::timeout_at(until.min(Instant::now() + WATCH_AGAIN), poll.bell.notified()).await.ok();
        }
    }
}
