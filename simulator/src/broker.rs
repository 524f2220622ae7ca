//! As much of a NATS server as the services use: subjects, streams, work queues and the fence on appends.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use async_nats::header::NATS_EXPECTED_LAST_SEQUENCE;
use async_nats::jetstream::consumer::pull;
use async_nats::jetstream::stream::{Config, RetentionPolicy, StorageType};
use async_nats::{HeaderMap, Message, Subject};
use bytes::Bytes;
use stepwell_bus::nats::{ConsumerState, Delivery, Stored, StreamState, Which};
use stepwell_model::Timestamp;
use tokio::sync::mpsc::UnboundedSender;

use crate::dice;
use crate::network::{Line, Way};
use crate::world::{World, elapsed, now};

pub const PULL_EXPIRES: Duration = Duration::from_secs(1);
const ACKNOWLEDGEMENTS: &str = "$JS.ACK.";

#[derive(Default)]
pub struct Broker {
    pub is_down: bool,
    pub subscriptions: Vec<Subscription>,
    /// Requests, by their reply subjects.
    pub inboxes: BTreeMap<Subject, Listener<Option<Bytes>>>,
    streams: BTreeMap<String, Stream>,
}

#[derive(Clone)]
pub struct Listener<T> {
    pub party: usize,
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
    messages: BTreeMap<u64, Stored>,
    last_sequence: u64,
    /// Each work queue of the services has one, since there is one pool.
    consumer: Option<Consumer>,
    /// With whether each has had anything yet.
    followers: Vec<(Listener<Delivery>, bool)>,
}

struct Consumer {
    created: Timestamp,
    ack_wait: Duration,
    /// When each message that was delivered is due again.
    delivered: BTreeMap<u64, Duration>,
    /// With how many each still wants, and until when.
    pulls: VecDeque<(Listener<Delivery>, usize, Duration)>,
}

/// The services' patterns have a wildcard only at the end.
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
        let (messages, followers) = Default::default();
        let new = Stream { config, created: now(), messages, last_sequence: 0, consumer: None, followers };
        self.streams.entry(new.config.name.clone()).or_insert(new).state()
    }

    pub fn find_stream(&mut self, name: &str) -> Result<StreamState> {
        Ok(self.named(name)?.state())
    }

    /// With settings, it is made if it is not there.
    pub fn consumer(&mut self, stream: &str, config: Option<&pull::Config>) -> Result<ConsumerState> {
        let Stream { consumer, messages, .. } = self.named(stream)?;
        if let Some(&pull::Config { ack_wait, .. }) = config.filter(|_| consumer.is_none()) {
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

    pub fn stored(&mut self, stream: &str, which: Which) -> Result<Option<Stored>> {
        let messages = &self.named(stream)?.messages;
        Ok(match which {
            Which::Sequence(sequence) => messages.get(&sequence).cloned(),
            // A replica that lags.
            Which::LastSeen(_) if dice::one_in(50) => None,
            Which::Last(subject) | Which::LastSeen(subject) => {
                messages.values().rfind(|message| message.subject.as_str() == subject).cloned()
            }
        })
    }

    pub fn purge(&mut self, stream: &str, before: u64) -> Result<()> {
        self.named(stream)?.messages.retain(|sequence, _| before > 0 && *sequence >= before);
        Ok(())
    }

    /// Whether triggers or large values still wait.
    pub fn has_backlog(&self) -> bool {
        let counts = |Config { storage, retention, .. }: &Config| {
            *storage == StorageType::File && *retention == RetentionPolicy::WorkQueue
        };
        self.streams.values().any(|stream| counts(&stream.config) && !stream.messages.is_empty())
    }

    /// As a client does whose heartbeats have failed.
    pub fn stop_following(&mut self, party: usize) {
        self.streams.values_mut().for_each(|stream| stream.followers.retain(|(it, _)| it.party != party));
    }

    /// What was in memory is lost, or all.
    pub fn stop(&mut self, loses_disk: bool) {
        self.is_down = true;
        self.streams.retain(|_, stream| !loses_disk && stream.config.storage == StorageType::File);
        for stream in self.streams.values_mut() {
            stream.followers.clear();
            stream.consumer.iter_mut().for_each(|consumer| consumer.pulls.clear());
        }
    }
}

impl World {
    pub fn tell<T: Clone + 'static>(&mut self, Listener { party, sender }: Listener<T>, what: T) {
        self.carry(party, Way::FromNats, move |_| drop(sender.send(what)));
    }

    fn hears<T>(&self, listener: &Listener<T>) -> bool {
        !listener.sender.is_closed() && !matches!(self.line(listener.party), Line::Dead | Line::Disconnected)
    }

    pub fn publish(&mut self, subject: Subject, reply: Option<Subject>, payload: Bytes) {
        if let Some(inbox) = self.broker.inboxes.get(&subject) {
            return self.tell(inbox.clone(), Some(payload));
        } else if let Some((stream, sequence)) =
            subject.strip_prefix(ACKNOWLEDGEMENTS).and_then(|it| it.split_once('.'))
        {
            return self.acknowledge(stream, sequence.parse().expect("the broker wrote it"), &payload);
        }
        self.store(subject.clone(), HeaderMap::new(), payload.clone()).ok();
        self.broker.subscriptions.retain(|it| !it.listener.sender.is_closed());
        let all = self.broker.subscriptions.iter();
        let mut hearers = Vec::from_iter(all.filter(|it| matches(&it.pattern, &subject) && self.hears(&it.listener)));
        if hearers.first().is_some_and(|first| first.in_group) {
            hearers = vec![dice::pick(&hearers)];
        }
        let hearers = Vec::from_iter(hearers.into_iter().map(|it| it.listener.clone()));
        if let Some(inbox) = reply.as_ref().and_then(|it| self.broker.inboxes.get(it)).filter(|_| hearers.is_empty()) {
            return self.tell(inbox.clone(), None);
        }
        let length = payload.len();
        let message = Message { subject, reply, payload, headers: None, status: None, description: None, length };
        hearers.into_iter().for_each(|listener| self.tell(listener, message.clone()));
    }

    /// Gives whether a stream takes that subject.
    pub fn store(&mut self, subject: Subject, headers: HeaderMap, payload: Bytes) -> Result<bool> {
        let mut streams = self.broker.streams.values_mut();
        let Some(stream) = streams.find(|stream| matches(&stream.config.subjects[0], &subject)) else {
            return Ok(false);
        };
        let expected = headers.get(NATS_EXPECTED_LAST_SEQUENCE).and_then(|value| value.as_str().parse().ok());
        ensure!(expected.is_none_or(|expected: u64| expected == stream.last_sequence), "wrong last sequence");
        stream.last_sequence += 1;
        let message = Stored { subject, sequence: stream.last_sequence, published: now(), headers, payload };
        stream.messages.insert(message.sequence, message.clone());
        stream.followers.retain(|(listener, _)| !listener.sender.is_closed());
        let followers =
            Vec::from_iter(stream.followers.iter_mut().map(|(it, had)| (it.clone(), std::mem::replace(had, true))));
        let name = stream.config.name.clone();
        self.audit(&name, &message);
        for (listener, had) in followers {
            self.tell(
                listener,
                Delivery { message: message.clone(), reply: Subject::from_static("none"), is_first: !had },
            );
        }
        self.serve(&name);
        Ok(true)
    }

    pub fn follow(&mut self, stream: &str, after: u64, listener: Listener<Delivery>) -> Result<()> {
        let stream = self.broker.named(stream)?;
        let earlier = Vec::from_iter(stream.messages.range(after + 1..).map(|(_, message)| message.clone()));
        stream.followers.push((listener.clone(), !earlier.is_empty()));
        for (place, message) in earlier.into_iter().enumerate() {
            self.tell(
                listener.clone(),
                Delivery { message, reply: Subject::from_static("none"), is_first: place == 0 },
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
                return drop(messages.remove(&sequence));
            }
        };
        *due = elapsed() + delay;
        self.serve_after(stream, delay);
    }

    fn serve_after(&mut self, stream: &str, delay: Duration) {
        let stream = stream.to_owned();
        self.after(delay, move |world| world.serve(&stream));
    }

    /// Gives what is due to the pulls that wait, in turn.
    fn serve(&mut self, name: &str) {
        let now = elapsed();
        while let Ok(Stream { messages, consumer: Some(consumer), .. }) = self.broker.named(name) {
            consumer.pulls.retain(|(_, count, until)| *count > 0 && *until > now);
            let is_due = |message: &&Stored| consumer.delivered.get(&message.sequence).is_none_or(|due| *due <= now);
            let Some(message) = messages.values().find(is_due).cloned() else { return };
            let Some((listener, count, until)) = consumer.pulls.pop_front() else { return };
            consumer.pulls.push_back((listener.clone(), count - 1, until));
            let (ack_wait, reply) = (consumer.ack_wait, reply_for(name, message.sequence));
            consumer.delivered.insert(message.sequence, now + ack_wait);
            self.tell(listener, Delivery { message, reply, is_first: false });
            self.serve_after(name, ack_wait);
        }
    }
}
