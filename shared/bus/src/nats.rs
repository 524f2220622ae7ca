//! The operations that the services need from NATS. [`Server`](crate::Server) implements them with the real NATS, and
//! the simulator has its own implementation.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use async_nats::jetstream::consumer::pull;
use async_nats::jetstream::{AckKind, stream};
use async_nats::{HeaderMap, Message, Subject};
use async_trait::async_trait;
use bytes::Bytes;
use futures_util::stream::BoxStream;
use stepwell_model::Timestamp;

pub type Messages = BoxStream<'static, Message>;
/// A stream of deliveries. An error in it means that the consumer may be gone.
pub type Deliveries = BoxStream<'static, Result<Delivery>>;

#[async_trait]
pub trait Nats: Send + Sync {
    fn is_connected(&self) -> bool;

    /// Opens another connection as the same user, so that a failure of one connection does not affect the other.
    async fn connect_again(&self) -> Result<Arc<dyn Nats>>;

    async fn publish(&self, subject: Subject, payload: Bytes) -> Result<()>;

    /// Subscribes to a subject. Each message goes to only one of the subscribers that share a `group`.
    async fn subscribe(&self, subject: Subject, group: Option<&str>) -> Result<Messages>;

    /// Sends a request and returns the answer, which arrives on `inbox`, or by default on the connection's own inbox.
    async fn request(
        &self,
        subject: Subject,
        payload: Bytes,
        timeout: Duration,
        inbox: Option<String>,
    ) -> Result<Bytes>;

    /// Sends a request that has an unknown number of responders, and returns the answers that arrive within a second.
    async fn request_many(&self, subject: Subject, payload: Bytes) -> Result<Vec<Bytes>>;

    /// Returns once every published message has been sent.
    async fn flush(&self) -> Result<()>;

    async fn find_stream(&self, name: &str) -> Result<StreamState>;

    /// Returns the state of a stream, and creates the stream if it does not exist.
    async fn stream(&self, config: stream::Config) -> Result<StreamState>;

    async fn find_consumer(&self, stream: &str, name: &str) -> Result<Box<dyn Consumer>>;

    /// Returns a consumer, and creates it if it does not exist.
    async fn consumer(&self, stream: &str, config: pull::Config) -> Result<Box<dyn Consumer>>;

    /// Publishes a message and returns once a stream has it on disk. After an error, it may have been stored anyway.
    async fn store(&self, subject: Subject, headers: HeaderMap, payload: Bytes) -> Result<()>;

    async fn stored(&self, stream: &str, which: MessageSelector<'_>) -> Result<Option<StoredMessage>>;

    /// Streams the messages after the sequence `after` as they arrive. Some messages may be missing after a reconnect.
    async fn follow(&self, stream: &str, after: u64) -> Result<Deliveries>;

    /// Drops the messages before `sequence`, or all messages if `sequence` is 0.
    async fn purge(&self, stream: &str, sequence: u64) -> Result<()>;

    async fn acknowledge(&self, reply: Subject, ack: AckKind) -> Result<()> {
        self.publish(reply, ack.into()).await
    }
}

#[async_trait]
pub trait Consumer: Send + Sync {
    /// Returns the state that the consumer had when it was looked up.
    fn state(&self) -> ConsumerState;

    /// Streams up to `count` messages as they arrive. The stream ends after a second even if fewer have arrived, and
    /// fails if messages may have been lost in transit.
    async fn pull(&self, count: usize) -> Result<Deliveries>;

    /// Reads a message whether or not it is due, and whatever bytes its subject and headers have.
    async fn fetch(&self, sequence: u64) -> Result<Option<Delivery>>;
}

#[derive(Clone, Debug)]
pub struct StreamState {
    pub created: Timestamp,
    /// The first of the stream's subjects.
    pub subject: Subject,
    pub messages: u64,
    /// The sequence and time of the oldest message, if there is one.
    pub oldest: Option<(u64, Timestamp)>,
    pub last_sequence: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct ConsumerState {
    pub created: Timestamp,
    /// The number of messages that the consumer has not delivered yet.
    pub undelivered: u64,
    /// The highest sequence that the consumer has delivered.
    pub delivered_up_to: u64,
}

/// Selects one message of a stream.
#[derive(Clone, Copy)]
pub enum MessageSelector<'a> {
    Sequence(u64),
    /// The last message on this subject, read from the stream's leader.
    Last(&'a str),
    /// The last message on this subject, read from any replica, which may be behind.
    LastSeen(&'a str),
}

#[derive(Clone, Debug)]
pub struct StoredMessage {
    pub subject: Subject,
    pub sequence: u64,
    pub published: Timestamp,
    pub headers: HeaderMap,
    pub payload: Bytes,
}

#[derive(Clone, Debug)]
pub struct Delivery {
    pub message: StoredMessage,
    /// The subject to which acknowledgements are sent.
    pub reply: Subject,
    /// Whether this is the consumer's first delivery.
    pub is_first: bool,
}
