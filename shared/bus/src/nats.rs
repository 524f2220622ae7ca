//! All that the services ask of NATS. A [`Server`](crate::Server) is the real one, and the simulator has another.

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
/// An error means that the consumer may be gone.
pub type Deliveries = BoxStream<'static, Result<Delivery>>;

#[async_trait]
pub trait Nats: Send + Sync {
    fn is_connected(&self) -> bool;

    /// Another connection of the same user, so that what breaks one leaves the other alone.
    async fn apart(&self) -> Result<Arc<dyn Nats>>;

    async fn publish(&self, subject: Subject, payload: Bytes) -> Result<()>;

    /// Of the subscribers in one `group`, only one gets each message.
    async fn subscribe(&self, subject: Subject, group: Option<&str>) -> Result<Messages>;

    /// The answer comes to `inbox`, or else to the connection's own.
    async fn request(
        &self,
        subject: Subject,
        payload: Bytes,
        timeout: Duration,
        inbox: Option<String>,
    ) -> Result<Bytes>;

    /// The answers that come within a second, for when nothing says how many there will be.
    async fn survey(&self, subject: Subject, payload: Bytes) -> Result<Vec<Bytes>>;

    /// Returns once all that was published has left.
    async fn flush(&self) -> Result<()>;

    async fn find_stream(&self, name: &str) -> Result<StreamState>;

    /// Makes it if it is not there.
    async fn stream(&self, config: stream::Config) -> Result<StreamState>;

    async fn find_consumer(&self, stream: &str, name: &str) -> Result<Box<dyn Consumer>>;

    /// Makes it if it is not there.
    async fn consumer(&self, stream: &str, config: pull::Config) -> Result<Box<dyn Consumer>>;

    /// Returns once a stream has the message on disk. After an error it may have it all the same.
    async fn store(&self, subject: Subject, headers: HeaderMap, payload: Bytes) -> Result<()>;

    async fn stored(&self, stream: &str, which: Which<'_>) -> Result<Option<Stored>>;

    /// The messages after that sequence, as they come. Some may be missing after a reconnect.
    async fn follow(&self, stream: &str, after: u64) -> Result<Deliveries>;

    /// Drops the messages before `sequence`, or all if that is 0.
    async fn purge(&self, stream: &str, sequence: u64) -> Result<()>;

    async fn acknowledge(&self, reply: Subject, ack: AckKind) -> Result<()> {
        self.publish(reply, ack.into()).await
    }
}

#[async_trait]
pub trait Consumer: Send + Sync {
    /// As it was when it was found.
    fn state(&self) -> ConsumerState;

    /// Up to `count` messages as they come. It ends early after a second, and fails if some may have been lost on the way.
    async fn pull(&self, count: usize) -> Result<Deliveries>;

    /// Reads a message whether or not it is due, and whatever bytes its subject and headers have.
    async fn fetch(&self, sequence: u64) -> Result<Option<Delivery>>;
}

#[derive(Clone, Debug)]
pub struct StreamState {
    pub created: Timestamp,
    /// The first of those that it takes.
    pub subject: Subject,
    pub messages: u64,
    /// The sequence and time of the oldest message, if there is one.
    pub oldest: Option<(u64, Timestamp)>,
    pub last_sequence: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct ConsumerState {
    pub created: Timestamp,
    /// Messages that it has not delivered yet.
    pub undelivered: u64,
    /// The highest sequence that it has delivered.
    pub delivered_up_to: u64,
}

#[derive(Clone, Copy)]
pub enum Which<'a> {
    Sequence(u64),
    /// On this subject, from the stream's leader.
    Last(&'a str),
    /// The same from any replica, which may be behind.
    LastSeen(&'a str),
}

#[derive(Clone, Debug)]
pub struct Stored {
    pub subject: Subject,
    pub sequence: u64,
    pub published: Timestamp,
    pub headers: HeaderMap,
    pub payload: Bytes,
}

#[derive(Clone, Debug)]
pub struct Delivery {
    pub message: Stored,
    /// Where acknowledgements go.
    pub reply: Subject,
    /// Its consumer has delivered nothing before.
    pub is_first: bool,
}
