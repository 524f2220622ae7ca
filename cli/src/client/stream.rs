//! Reads a run's server-sent events. Each event is delivered once, however often the connection breaks.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use reqwest::Method;
use sse_stream::{Sse, SseByteStream};
use stepwell_views::{LogView, RunView, TimelineEvent};
use tokio::time::timeout;

use super::{ApiResponse, Client, Failure, with_retries};

/// The engine sends a comment every 15 seconds, so a connection that is silent for longer is dead.
const SILENCE_MAX: Duration = Duration::from_secs(45);

type Events = SseByteStream<BoxStream<'static, io::Result<Bytes>>>;

pub enum Event {
    Timeline(Box<TimelineEvent<'static>>),
    Log(ApiResponse<LogView<'static>>),
    /// The run as it is after the events so far.
    Open(Box<RunView<'static>>),
    /// The ended run. This is the last event of the stream.
    Ended(Box<ApiResponse<RunView<'static>>>),
}

pub struct RunStream<'a> {
    client: &'a Client,
    run: &'a str,
    cursor: Option<String>,
    events: Option<Events>,
}

impl<'a> RunStream<'a> {
    /// `run` must be a run id and not a workflow id, because a cursor is valid for only one run.
    pub fn new(client: &'a Client, run: &'a str) -> Self {
        Self { client, run, cursor: None, events: None }
    }

    pub async fn next(&mut self) -> anyhow::Result<Event> {
        loop {
            let Sse { event, data, id, .. } = with_retries(async || self.receive().await).await?;
            self.cursor = id.or(self.cursor.take());
            let data = data.unwrap_or_default();
            return Ok(match event.as_deref() {
                Some("timeline") => Event::Timeline(ApiResponse::parse(data)?.value),
                Some("log") => Event::Log(ApiResponse::parse(data)?),
                Some("run") => {
                    let run = ApiResponse::<RunView>::parse(data)?;
                    if run.finished_at.is_some() {
                        Event::Ended(Box::new(run))
                    } else {
                        Event::Open(Box::new(run.value))
                    }
                }
                _ => continue,
            });
        }
    }

    async fn receive(&mut self) -> anyhow::Result<Sse> {
        let mut events = match self.events.take() {
            Some(events) => events,
            None => self.connect().await?,
        };
        let event = events.next().await.ok_or_else(|| self.broken(anyhow::anyhow!("the stream ended early")))?;
        let event = event.map_err(|error| self.broken(error))?;
        self.events = Some(events);
        Ok(event)
    }

    async fn connect(&self) -> anyhow::Result<Events> {
        let request = self.client.request(Method::GET, &["runs", self.run, "stream"])?;
        let sent = timeout(SILENCE_MAX, self.client.send(request.query(&[("cursor", &self.cursor)])));
        let response = sent.await.map_err(|silence| self.broken(silence))??;
        let pieces = stream::try_unfold(response, async |mut response| {
            let piece = timeout(SILENCE_MAX, response.chunk()).await?.map_err(io::Error::other)?;
            Ok(piece.map(|piece| (piece, response)))
        });
        Ok(SseByteStream::new(pieces.boxed()))
    }

    fn broken(&self, cause: impl Into<anyhow::Error>) -> Failure {
        Failure::unreachable(&self.client.url, cause)
    }
}
