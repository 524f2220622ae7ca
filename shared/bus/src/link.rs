//! A service's link to the scheduler that leads a shard.
//!
//! The queued commands are sent as one batch as soon as the previous batch is answered, and a batch is repeated until
//! it is answered. So commands arrive in order. Under load they share messages and disk syncs, and on an idle link they
//! do not wait for a timer.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::Context as _;
use bytes::Bytes;
use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};
use stepwell_model::messages::{CommandWithReply, Offer, SchedulerCommand};
use stepwell_model::{Digest, NodeId, Position, Shard, codec};
use tokio::sync::{Notify, oneshot};

use crate::{Backoff, Bus, REQUEST_TIMEOUT, subjects};

/// An idle link sends an empty batch this often, which is how the scheduler knows that an executor is alive.
pub const HEARTBEAT: Duration = Duration::from_secs(1);
/// A batch, or its answer, ends with the item that takes it past this size.
pub const BATCH_BYTES: usize = 384 * 1024;
pub const COMMAND_BYTES_MAX: usize = 384 * 1024;

#[derive(Serialize, Deserialize)]
pub struct Batch {
    pub sender: NodeId,
    pub stamp: BatchStamp,
    pub commands: Vec<Bytes>,
    pub offer: Option<Offer>,
}

/// Lets the scheduler recognize a late batch, whose sender has already acted on the answer to a repeat of that batch.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct BatchStamp {
    pub link: Digest,
    /// The number of batches that the link has sent, including repeats.
    pub number: u64,
    /// The scheduler's term, as the last answer reported it.
    pub term: Position,
}

/// A callback that returns an executor's current offer, which its links send with every batch.
pub type Offering = Arc<dyn Fn() -> Offer + Send + Sync>;

#[derive(Serialize, Deserialize)]
pub struct Answers {
    pub committed: Position,
    /// The position at which this scheduler became the leader.
    pub term: Position,
    /// The replies to the batch's first commands. The scheduler did not process the rest, so they are sent again.
    pub replies: Vec<Bytes>,
    /// The position at which a secret of the shard last changed. It lets an ingress know without asking that its masks
    /// are current.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secrets_changed_in: Option<Position>,
}

#[derive(Clone)]
pub struct Link(Arc<Shared>);

#[derive(Default)]
struct Shared {
    shard: Shard,
    offering: Option<Offering>,
    queue: Mutex<VecDeque<Queued>>,
    queued: Notify,
    seen: Mutex<Position>,
    secrets_changed_in: Mutex<Option<Position>>,
}

struct Queued {
    command: Bytes,
    reply: oneshot::Sender<Bytes>,
}

impl Link {
    fn open(bus: &Bus, shard: Shard, offering: Option<Offering>) -> Self {
        let shared = Arc::new(Shared { shard, offering, ..Shared::default() });
        tokio::spawn(send_batches(bus.clone(), shard, Arc::downgrade(&shared)));
        Self(shared)
    }

    /// Queues the command at once. Dropping the future withdraws the command, unless it has already been sent.
    pub fn send<R: CommandWithReply>(&self, request: R) -> impl Future<Output = anyhow::Result<R::Reply>> + use<R> {
        let command = codec::encode(&Into::<SchedulerCommand>::into(request));
        let (reply, replied) = oneshot::channel();
        let bytes = command.len();
        if bytes <= COMMAND_BYTES_MAX {
            self.0.queue.lock().push_back(Queued { command, reply });
            self.0.queued.notify_one();
        }
        async move {
            anyhow::ensure!(bytes <= COMMAND_BYTES_MAX, "a command of {bytes} bytes is over {COMMAND_BYTES_MAX}");
            codec::decode(&replied.await?).context("the scheduler did not understand; is it the same release?")
        }
    }

    pub fn shard(&self) -> Shard {
        self.0.shard
    }

    /// Returns the newest position that an answer has reported. No command sent from now on can be journaled before it.
    pub fn seen(&self) -> Position {
        *self.0.seen.lock()
    }

    /// Returns the position at which a secret last changed, as the scheduler last reported it, or `None` if the shard
    /// has never had a secret.
    pub fn secrets_changed_in(&self) -> Option<Position> {
        *self.0.secrets_changed_in.lock()
    }

    pub fn note_secrets_changed(&self, position: Position) {
        self.0.note_secrets_changed(Some(position));
    }
}

impl Shared {
    fn note_secrets_changed(&self, position: Option<Position>) {
        let mut known = self.secrets_changed_in.lock();
        *known = position.max(*known);
    }
}

/// A link to each shard, opened when it is first needed.
pub struct Links {
    bus: Bus,
    offering: Option<Offering>,
    open: RwLock<BTreeMap<Shard, Link>>,
}

impl Links {
    pub fn new(bus: &Bus) -> Self {
        Self { bus: bus.clone(), offering: None, open: RwLock::default() }
    }

    pub fn offering(bus: &Bus, offering: Offering) -> Self {
        Self { offering: Some(offering), ..Self::new(bus) }
    }

    pub fn to(&self, shard: Shard) -> Link {
        let found = self.open.read().get(&shard).cloned();
        found.unwrap_or_else(|| {
            self.open
                .write()
                .entry(shard)
                .or_insert_with(|| Link::open(&self.bus, shard, self.offering.clone()))
                .clone()
        })
    }
}

/// Sends a link's commands and heartbeats until the link is dropped.
async fn send_batches(bus: Bus, shard: Shard, shared: Weak<Shared>) {
    let subject = async_nats::Subject::from(subjects::commands(shard, bus.service.name()));
    let mut backoff = None;
    let mut sent = Vec::new();
    let mut stamp = BatchStamp { link: Digest::random(), number: 0, term: Position::default() };
    while let Some(shared) = shared.upgrade() {
        let mut bytes = 0;
        {
            let mut queue = shared.queue.lock();
            while bytes < BATCH_BYTES
                && let Some(queued) = queue.pop_front()
            {
                if !queued.reply.is_closed() {
                    bytes += queued.command.len();
                    sent.push(queued);
                }
            }
        }
        stamp.number += 1;
        let batch = Batch {
            sender: bus.node,
            stamp,
            commands: sent.iter().map(|queued| queued.command.clone()).collect(),
            offer: shared.offering.as_ref().map(|offering| offering()),
        };
        let result = exchange(&bus, subject.clone(), &batch).await;
        let mut unanswered = sent.drain(..);
        let failure = match result {
            Ok(answers) => {
                *shared.seen.lock() = answers.committed;
                shared.note_secrets_changed(answers.secrets_changed_in);
                stamp.term = answers.term;
                for (reply, queued) in answers.replies.into_iter().zip(&mut unanswered) {
                    queued.reply.send(reply).ok();
                }
                None
            }
            Err(error) => Some(error),
        };
        for queued in unanswered.rev() {
            shared.queue.lock().push_front(queued);
        }

        if let Some(error) = failure {
            shared.queue.lock().retain(|queued| !queued.reply.is_closed());
            backoff
                .get_or_insert_with(|| Backoff::new(format!("reach the scheduler of shard {shard}")))
                .pause(error)
                .await;
            continue;
        }
        backoff = None;
        let has_commands = async {
            while shared.queue.lock().is_empty() {
                shared.queued.notified().await;
            }
        };
        tokio::time::timeout(HEARTBEAT, has_commands).await.ok();
    }
}

async fn exchange(bus: &Bus, subject: async_nats::Subject, batch: &Batch) -> anyhow::Result<Answers> {
    // Requests made while disconnected would pile up in the client, and all arrive late.
    anyhow::ensure!(bus.is_connected(), "NATS is unreachable");
    Ok(codec::decode(&bus.nats.request(subject, codec::encode(batch), REQUEST_TIMEOUT, None).await?)?)
}
