//! Simulates the parts of a NATS server that the services use: subjects, streams, work queues and fenced appends.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use async_nats::header::NATS_EXPECTED_LAST_SEQUENCE;
use async_nats::jetstream::consumer::pull;
use async_nats::jetstream::stream::{Config, RetentionPolicy, StorageType};
use async_nats::{HeaderMap, Message, Subject};
use bytes::Bytes;
use stepwell_bus::nats::{ConsumerState, Delivery, MessageSelector, StoredMessage, StreamState};
use stepwell_model::Timestamp;
use tokio::sync::mpsc::UnboundedSender;

use crate::network::{Direction, LinkState};
use crate::random;
use crate::world::{World, elapsed, now};

pub const PULL_EXPIRES: Duration = Duration::from_secs(1);
const ACKNOWLEDGEMENTS: &str = "$JS.ACK.";

#[derive(Default)]
pub struct Broker {
    pub is_down: bool,
    pub subscriptions: Vec<Subscription>,
    /// The pending requests, by their reply subjects.
    pub inboxes: BTreeMap<Subject, Listener<Option<Bytes>>>,
    streams: BTreeMap<String, Stream>,
}

#[derive(Clone)]
pub struct Listener<T> {
    pub process: usize,
    pub sender: UnboundedSender<T>,
}

pub struct Subscription {
    pub pattern: Subject,
    pub in_group: bool,
    pub listener: Listener<Message>,
}

struct Stream {
    config: Config,
    created: Timestamp,
    messages: BTreeMap<u64, StoredMessage>,
    last_sequence: u64,
    /// The stream's consumer. Each work queue has only one, because a simulation has only one pool.
    consumer: Option<Consumer>,
    /// The readers that follow the stream, each with whether it has received a message yet.
    followers: Vec<(Listener<Delivery>, bool)>,
}

struct Consumer {
    created: Timestamp,
    ack_wait: Duration,
    /// When each delivered message is due for redelivery.
    delivered: BTreeMap<u64, Duration>,
    /// The pending pull requests, each with the number of messages that it still wants and the time when it expires.
    pulls: VecDeque<(Listener<Delivery>, usize, Duration)>,
}

/// Returns whether `subject` matches `pattern`. The services' patterns have a wildcard only at the end.
fn matches(pattern: &str, subject: &str) -> bool {
    pattern.strip_suffix(['*', '>']).map_or(pattern == subject, |prefix| subject.starts_with(prefix))
}

pub fn reply_for(stream: &str, sequence: u64) -> Subject {
    format!("{ACKNOWLEDGEMENTS}{stream}.{sequence}").into()
}

impl Stream {
    fn state(&self) -> StreamState {
        StreamState {
            created: self.created,
            subject: self.config.subjects[0].as_str().into(),
            messages: self.messages.len() as u64,
            oldest: self.messages.values().next().map(|first| (first.sequence, first.published)),
            last_sequence: self.last_sequence,
        }
    }
}

impl Broker {
    fn named(&mut self, name: &str) -> Result<&mut Stream> {
        self.streams.get_mut(name).context("stream not found")
    }

    pub fn stream(&mut self, config: Config) -> StreamState {
        let new = Stream {
            config,
            created: now(),
            messages: BTreeMap::new(),
            last_sequence: 0,
            consumer: None,
            followers: Vec::new(),
        };
        self.streams.entry(new.config.name.clone()).or_insert(new).state()
    }

    pub fn find_stream(&mut self, name: &str) -> Result<StreamState> {
        Ok(self.named(name)?.state())
    }

    /// Returns the state of the stream's consumer. If `config` is given, a missing consumer is created.
    pub fn consumer(&mut self, stream: &str, config: Option<&pull::Config>) -> Result<ConsumerState> {
        let Stream { consumer, messages, .. } = self.named(stream)?;
        if let Some(&pull::Config { ack_wait, .. }) = config
            && consumer.is_none()
        {
            *consumer = Some(Consumer { created: now(), ack_wait, delivered: BTreeMap::new(), pulls: VecDeque::new() });
        }
        let Consumer { created, delivered, .. } = consumer.as_ref().context("consumer not found")?;
        let undelivered = (messages.len() - delivered.len()) as u64;
        Ok(ConsumerState {
            created: *created,
            undelivered,
            delivered_up_to: delivered.keys().next_back().copied().unwrap_or(0),
        })
    }

    pub fn stored(&mut self, stream: &str, which: MessageSelector) -> Result<Option<StoredMessage>> {
        let messages = &self.named(stream)?.messages;
        Ok(match which {
            MessageSelector::Sequence(sequence) => messages.get(&sequence).cloned(),
            // Simulates a replica that lags behind.
            MessageSelector::LastSeen(_) if random::one_in(50) => None,
            MessageSelector::Last(subject) | MessageSelector::LastSeen(subject) => {
                messages.values().rfind(|message| message.subject.as_str() == subject).cloned()
            }
        })
    }

    pub fn purge(&mut self, stream: &str, before: u64) -> Result<()> {
        self.named(stream)?.messages.retain(|sequence, _| before > 0 && *sequence >= before);
        Ok(())
    }

    /// Returns whether any triggers or large values are still waiting.
    pub fn has_backlog(&self) -> bool {
        let is_durable_queue = |Config { storage, retention, .. }: &Config| {
            *storage == StorageType::File && *retention == RetentionPolicy::WorkQueue
        };
        self.streams.values().any(|stream| is_durable_queue(&stream.config) && !stream.messages.is_empty())
    }

    /// Ends the process's reads of streams, as a client does when its heartbeats have failed.
    pub fn stop_following(&mut self, process: usize) {
        for stream in self.streams.values_mut() {
            stream.followers.retain(|(listener, _)| listener.process != process);
        }
    }

    /// Stops the server. Streams in memory are lost, and with `loses_disk` all streams are lost.
    pub fn stop(&mut self, loses_disk: bool) {
        self.is_down = true;
        self.streams.retain(|_, stream| !loses_disk && stream.config.storage == StorageType::File);
        for stream in self.streams.values_mut() {
            stream.followers.clear();
            if let Some(consumer) = &mut stream.consumer {
                consumer.pulls.clear();
            }
        }
    }
}

impl World {
    pub fn deliver<T: Clone + 'static>(&mut self, Listener { process, sender }: Listener<T>, message: T) {
        self.transmit(process, Direction::FromNats, move |_| drop(sender.send(message)));
    }

    fn can_receive<T>(&self, listener: &Listener<T>) -> bool {
        !listener.sender.is_closed()
            && !matches!(self.link_state(listener.process), LinkState::Dead | LinkState::Disconnected)
    }

    pub fn publish(&mut self, subject: Subject, reply: Option<Subject>, payload: Bytes) {
        if let Some(inbox) = self.broker.inboxes.get(&subject) {
            return self.deliver(inbox.clone(), Some(payload));
        } else if let Some((stream, sequence)) =
            subject.strip_prefix(ACKNOWLEDGEMENTS).and_then(|rest| rest.split_once('.'))
        {
            return self.acknowledge(stream, sequence.parse().expect("the broker wrote it"), &payload);
        }
        self.store(subject.clone(), HeaderMap::new(), payload.clone()).ok();
        self.broker.subscriptions.retain(|subscription| !subscription.listener.sender.is_closed());
        let all = self.broker.subscriptions.iter();
        let mut recipients = Vec::from_iter(all.filter(|subscription| {
            matches(&subscription.pattern, &subject) && self.can_receive(&subscription.listener)
        }));
        if recipients.first().is_some_and(|first| first.in_group) {
            recipients = vec![random::pick(&recipients)];
        }
        let recipients = Vec::from_iter(recipients.into_iter().map(|subscription| subscription.listener.clone()));
        if let Some(inbox) = reply.as_ref().and_then(|reply| self.broker.inboxes.get(reply))
            && recipients.is_empty()
        {
            return self.deliver(inbox.clone(), None);
        }
        let length = payload.len();
        let message = Message { subject, reply, payload, headers: None, status: None, description: None, length };
        for listener in recipients {
            self.deliver(listener, message.clone());
        }
    }

    /// Appends the message to the stream for its subject, and returns whether there is such a stream.
    pub fn store(&mut self, subject: Subject, headers: HeaderMap, payload: Bytes) -> Result<bool> {
        let mut streams = self.broker.streams.values_mut();
        let Some(stream) = streams.find(|stream| matches(&stream.config.subjects[0], &subject)) else {
            return Ok(false);
        };
        let expected = headers.get(NATS_EXPECTED_LAST_SEQUENCE).and_then(|value| value.as_str().parse().ok());
        ensure!(expected.is_none_or(|expected: u64| expected == stream.last_sequence), "wrong last sequence");
        stream.last_sequence += 1;
        let message = StoredMessage { subject, sequence: stream.last_sequence, published: now(), headers, payload };
        stream.messages.insert(message.sequence, message.clone());
        stream.followers.retain(|(listener, _)| !listener.sender.is_closed());
        let mut followers = Vec::new();
        for (listener, has_received) in &mut stream.followers {
            followers.push((listener.clone(), *has_received));
            *has_received = true;
        }
        let name = stream.config.name.clone();
        self.audit_message(&name, &message);
        for (listener, has_received) in followers {
            self.deliver(
                listener,
                Delivery { message: message.clone(), reply: Subject::from_static("none"), is_first: !has_received },
            );
        }
        self.serve(&name);
        Ok(true)
    }

    pub fn follow(&mut self, stream: &str, after: u64, listener: Listener<Delivery>) -> Result<()> {
        let stream = self.broker.named(stream)?;
        let earlier = Vec::from_iter(stream.messages.range(after + 1..).map(|(_, message)| message.clone()));
        stream.followers.push((listener.clone(), !earlier.is_empty()));
        for (index, message) in earlier.into_iter().enumerate() {
            self.deliver(
                listener.clone(),
                Delivery { message, reply: Subject::from_static("none"), is_first: index == 0 },
            );
        }
        Ok(())
    }

    pub fn pull(&mut self, stream: &str, count: usize, listener: Listener<Delivery>) -> Result<()> {
        let consumer = self.broker.named(stream)?.consumer.as_mut().context("consumer not found")?;
        consumer.pulls.push_back((listener, count, elapsed() + PULL_EXPIRES));
        self.serve(stream);
        Ok(())
    }

    fn acknowledge(&mut self, stream: &str, sequence: u64, kind: &[u8]) {
        let Ok(Stream { messages, consumer: Some(consumer), .. }) = self.broker.named(stream) else { return };
        let Some(due) = consumer.delivered.get_mut(&sequence) else { return };
        let delay = match kind.strip_prefix(b"-NAK") {
            Some(delay) => {
                let delay = serde_json::from_slice::<serde_json::Value>(delay).unwrap_or_default();
                Duration::from_nanos(delay["delay"].as_u64().unwrap_or(0))
            }
            None if kind == b"+WPI" => consumer.ack_wait,
            None => {
                consumer.delivered.remove(&sequence);
                messages.remove(&sequence);
                return;
            }
        };
        *due = elapsed() + delay;
        self.serve_after(stream, delay);
    }

    fn serve_after(&mut self, stream: &str, delay: Duration) {
        let stream = stream.to_owned();
        self.after(delay, move |world| world.serve(&stream));
    }

    /// Delivers the messages that are due to the pending pull requests, round robin.
    fn serve(&mut self, name: &str) {
        let now = elapsed();
        while let Ok(Stream { messages, consumer: Some(consumer), .. }) = self.broker.named(name) {
            consumer.pulls.retain(|(_, count, until)| *count > 0 && *until > now);
            let is_due =
                |message: &&StoredMessage| consumer.delivered.get(&message.sequence).is_none_or(|due| *due <= now);
            let Some(message) = messages.values().find(is_due).cloned() else { return };
            let Some((listener, count, until)) = consumer.pulls.pop_front() else { return };
            consumer.pulls.push_back((listener.clone(), count - 1, until));
            let ack_wait = consumer.ack_wait;
            let reply = reply_for(name, message.sequence);
            consumer.delivered.insert(message.sequence, now + ack_wait);
            self.deliver(listener, Delivery { message, reply, is_first: false });
            self.serve_after(name, ack_wait);
        }
    }
}
