//! A simulated process's client for the simulated NATS server.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, ensure};
use async_nats::jetstream::consumer::pull;
use async_nats::jetstream::stream;
use async_nats::{HeaderMap, Subject};
use async_trait::async_trait;
use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, future};
use stepwell_bus::REQUEST_TIMEOUT;
use stepwell_bus::nats::{
    Consumer, ConsumerState, Deliveries, Delivery, MessageSelector, Messages, Nats, StoredMessage, StreamState,
};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use crate::broker::{Listener, PULL_EXPIRES, Subscription, reply_for};
use crate::network::{Direction, LinkState};
use crate::random;
use crate::world::{World, world};

#[derive(Clone, Copy)]
pub struct Connection(pub usize);

fn stream_of<T: Send + 'static>(mut receiver: UnboundedReceiver<T>) -> BoxStream<'static, T> {
    futures_util::stream::poll_fn(move |context| receiver.poll_recv(context)).boxed()
}

impl Connection {
    fn listener<T>(self) -> (Listener<T>, UnboundedReceiver<T>) {
        let (sender, receiver) = unbounded_channel();
        (Listener { process: self.0, sender }, receiver)
    }

    /// Sends a message to NATS. A task of a dead process blocks here forever.
    async fn send(self, arrive: impl FnOnce(&mut World) + Clone + Send + 'static) {
        if world(|world| world.link_state(self.0) == LinkState::Dead) {
            future::pending::<()>().await;
        }
        world(|world| world.transmit(self.0, Direction::ToNats, arrive));
    }

    /// Makes a request to JetStream, which `serve` answers.
    async fn call<T: Clone + Send + 'static>(
        self,
        serve: impl Fn(&mut World) -> Result<T> + Clone + Send + 'static,
    ) -> Result<T> {
        let (listener, mut answers) = self.listener();
        let _open = listener.sender.clone();
        self.send(move |world| {
            let answer = serve(world).map_err(|error| error.to_string());
            world.deliver(listener, answer);
        })
        .await;
        let answer = tokio::time::timeout(REQUEST_TIMEOUT, answers.recv()).await.ok().flatten();
        answer.context("timed out")?.map_err(anyhow::Error::msg)
    }

    async fn puller(self, stream: &str, config: Option<pull::Config>) -> Result<Box<dyn Consumer>> {
        let stream = stream.to_owned();
        let name = stream.clone();
        let state = self.call(move |world| world.broker.consumer(&name, config.as_ref())).await?;
        Ok(Box::new(Puller { connection: self, stream, state }))
    }
}

#[async_trait]
impl Nats for Connection {
    fn is_connected(&self) -> bool {
        world(|world| world.link_state(self.0) != LinkState::Disconnected)
    }

    async fn connect_again(&self) -> Result<Arc<dyn Nats>> {
        Ok(Arc::new(*self))
    }

    async fn publish(&self, subject: Subject, payload: Bytes) -> Result<()> {
        self.send(move |world| world.publish(subject, None, payload)).await;
        Ok(())
    }

    /// Subscribes immediately and permanently, because a real client resubscribes by itself after an outage.
    async fn subscribe(&self, pattern: Subject, group: Option<&str>) -> Result<Messages> {
        let (listener, messages) = self.listener();
        world(|world| world.broker.subscriptions.push(Subscription { pattern, in_group: group.is_some(), listener }));
        Ok(stream_of(messages))
    }

    async fn request(&self, subject: Subject, payload: Bytes, timeout: Duration, _: Option<String>) -> Result<Bytes> {
        let (listener, mut answers) = self.listener();
        let inbox = Subject::from(random::below(u64::MAX).to_string());
        world(|world| world.broker.inboxes.insert(inbox.clone(), listener));
        let reply = Some(inbox.clone());
        self.send(move |world| world.publish(subject, reply, payload)).await;
        let answer = tokio::time::timeout(timeout, answers.recv()).await.ok().flatten();
        world(|world| world.broker.inboxes.remove(&inbox));
        answer.context("timed out")?.context("no responders")
    }

    async fn request_many(&self, subject: Subject, _: Bytes) -> Result<Vec<Bytes>> {
        Err(anyhow!("the simulated NATS has no system account to answer {subject}"))
    }

    async fn flush(&self) -> Result<()> {
        self.call(|_| Ok(())).await
    }

    async fn find_stream(&self, name: &str) -> Result<StreamState> {
        let name = name.to_owned();
        self.call(move |world| world.broker.find_stream(&name)).await
    }

    async fn stream(&self, config: stream::Config) -> Result<StreamState> {
        self.call(move |world| Ok(world.broker.stream(config.clone()))).await
    }

    async fn find_consumer(&self, stream: &str, _: &str) -> Result<Box<dyn Consumer>> {
        self.puller(stream, None).await
    }

    async fn consumer(&self, stream: &str, config: pull::Config) -> Result<Box<dyn Consumer>> {
        self.puller(stream, Some(config)).await
    }

    async fn store(&self, subject: Subject, headers: HeaderMap, payload: Bytes) -> Result<()> {
        let is_stored = self.call(move |world| world.store(subject.clone(), headers.clone(), payload.clone())).await?;
        ensure!(is_stored, "no stream takes the subject");
        Ok(())
    }

    async fn stored(&self, stream: &str, which: MessageSelector<'_>) -> Result<Option<StoredMessage>> {
        let stream = stream.to_owned();
        let (sequence, subject, is_exact) = match which {
            MessageSelector::Sequence(sequence) => (Some(sequence), String::new(), true),
            MessageSelector::Last(subject) => (None, subject.to_owned(), true),
            MessageSelector::LastSeen(subject) => (None, subject.to_owned(), false),
        };
        self.call(move |world| {
            let last = if is_exact { MessageSelector::Last(&subject) } else { MessageSelector::LastSeen(&subject) };
            world.broker.stored(&stream, sequence.map_or(last, MessageSelector::Sequence))
        })
        .await
    }

    async fn follow(&self, stream: &str, after: u64) -> Result<Deliveries> {
        let stream = stream.to_owned();
        let (listener, deliveries) = self.listener();
        self.call(move |world| world.follow(&stream, after, listener.clone())).await?;
        Ok(stream_of(deliveries).map(Ok).boxed())
    }

    async fn purge(&self, stream: &str, sequence: u64) -> Result<()> {
        let stream = stream.to_owned();
        self.call(move |world| world.broker.purge(&stream, sequence)).await
    }
}

struct Puller {
    connection: Connection,
    stream: String,
    state: ConsumerState,
}

#[async_trait]
impl Consumer for Puller {
    fn state(&self) -> ConsumerState {
        self.state
    }

    async fn fetch(&self, sequence: u64) -> Result<Option<Delivery>> {
        let message = self.connection.stored(&self.stream, MessageSelector::Sequence(sequence)).await?;
        Ok(message.map(|message| Delivery { message, reply: reply_for(&self.stream, sequence), is_first: false }))
    }

    async fn pull(&self, count: usize) -> Result<Deliveries> {
        ensure!(self.connection.is_connected(), "NATS is unreachable");
        let stream = self.stream.clone();
        let (listener, deliveries) = self.connection.listener();
        let (refusals, refused) = self.connection.listener();
        let pull = move |world: &mut World| {
            if world.pull(&stream, count, listener).is_err() {
                world.deliver(refusals, ());
            }
        };
        self.connection.send(pull).await;
        let refused = stream_of(refused).map(|()| Err(anyhow!("the consumer is gone")));
        let all =
            futures_util::stream::select(stream_of(deliveries).map(Ok), refused).chain(futures_util::stream::pending());
        Ok(all.take(count).take_until(tokio::time::sleep(PULL_EXPIRES + Duration::from_millis(5))).fuse().boxed())
    }
}
