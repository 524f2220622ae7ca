//! Tracks the callers that wait for a run to end or change, and dispatches the scheduler's notifications.

use std::sync::Arc;

use futures_util::StreamExt;
use parking_lot::Mutex;
use stepwell_ambient::HashMap;
use stepwell_model::messages::{IngressNotification, Watch};
use stepwell_model::{Run, RunId, codec};
use tokio::sync::{Semaphore, SemaphorePermit, oneshot};

use crate::Ingress;

type Sender = oneshot::Sender<Box<Run>>;

pub(crate) struct Waiters {
    by_run: Mutex<HashMap<RunId, Vec<(Watch, Sender)>>>,
    permits: Semaphore,
}

pub(crate) struct Waiter<'a> {
    pub receiver: oneshot::Receiver<Box<Run>>,
    pub watch: Watch,
    run: RunId,
    waiters: &'a Waiters,
    _permit: SemaphorePermit<'a>,
}

impl Waiters {
    pub fn new(capacity: usize) -> Self {
        Self { by_run: Mutex::default(), permits: Semaphore::new(capacity) }
    }

    /// Registers a waiter, or returns `None` if there are too many. Call this method before asking the scheduler to
    /// watch the run, or the notification could arrive first and be missed.
    pub fn add(&self, run: RunId, watch: Watch) -> Option<Waiter<'_>> {
        let permit = self.permits.try_acquire().ok()?;
        let (sender, receiver) = oneshot::channel();
        self.by_run.lock().entry(run).or_default().push((watch, sender));
        Some(Waiter { receiver, watch, run, waiters: self, _permit: permit })
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.receiver.close();
        let mut by_run = self.waiters.by_run.lock();
        if let Some(senders) = by_run.get_mut(&self.run) {
            senders.retain(|(_, sender)| !sender.is_closed());
            if senders.is_empty() {
                by_run.remove(&self.run);
            }
        }
    }
}

pub(crate) async fn listen(ingress: Arc<Ingress>, mut notifications: stepwell_bus::nats::Messages) {
    while let Some(message) = notifications.next().await {
        let all = codec::decode::<Vec<bytes::Bytes>>(&message.payload).unwrap_or_default();
        for notification in
            all.iter().filter_map(|notification| codec::decode::<IngressNotification<Box<Run>>>(notification).ok())
        {
            let run = match notification {
                IngressNotification::Run(run) => run,
                IngressNotification::UnreadSignals(organization) => {
                    ingress.unread_signals.of(&organization).notify_one();
                    continue;
                }
                IngressNotification::SecretsChanged { shard, position } => {
                    ingress.links.to(shard).note_secrets_changed(position);
                    continue;
                }
                IngressNotification::Tasks { organization, queue } => {
                    ingress.polls.wake(&(organization, queue));
                    continue;
                }
            };
            let is_due = |(watch, _): &mut (Watch, _)| watch.is_due(&run);
            // An empty entry can stay here, because each waiter cleans up the map when it is dropped.
            let senders =
                ingress.waiters.by_run.lock().get_mut(&run.id).map(|all| Vec::from_iter(all.extract_if(.., is_due)));
            let senders = senders.unwrap_or_default();
            let copies = std::iter::repeat_n(run, senders.len());
            for ((_, sender), run) in senders.into_iter().zip(copies) {
                sender.send(run).ok();
            }
        }
    }
}
