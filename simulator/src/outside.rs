//! Simulates the external service that workflows send requests to. It may carry out a request and still respond with an
//! error, or not respond at all.

use std::time::Duration;

use anyhow::{Context as _, ensure};
use async_trait::async_trait;
use http_body_util::BodyExt;
use reqwest::{Request, Response};
use serde_json::Value;
use stepwell_executor::{Host, Job, Unanswered};

use crate::ledger::SideEffect;
use crate::network::LinkState;
use crate::random;
use crate::world::{World, world};

/// The simulated threads and HTTP client of the executor with this process index.
pub struct SimulatedHost(pub usize);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Reaction {
    Unreachable,
    /// The request is not carried out, and the status says so.
    Refuses(u16),
    /// The request is not carried out, but a gateway can return the same status for a request that was.
    Fails(u16),
    Works,
    WorksAndFails(u16),
    WorksAndRedirects(u16),
    WorksAndHangsUp,
}

impl Reaction {
    fn draw() -> Self {
        if !random::one_in(world(|world| world.outside_fails_one_in)) {
            return Self::Works;
        }
        let gateway = random::pick(&[500, 502, 503, 504]);
        random::pick(&[
            Self::Unreachable,
            Self::Refuses(random::pick(&[409, 429, 503])),
            Self::Fails(gateway),
            Self::WorksAndFails(gateway),
            Self::WorksAndFails(gateway),
            Self::WorksAndRedirects(random::pick(&[301, 302, 303])),
            Self::WorksAndHangsUp,
        ])
    }

    fn is_carried_out(self) -> bool {
        !matches!(self, Self::Unreachable | Self::Refuses(_) | Self::Fails(_))
    }
}

#[async_trait]
impl Host for SimulatedHost {
    fn compute(&self, job: Job, _: bool) {
        let delay = if random::one_in(8) { random::duration(300) } else { Duration::ZERO };
        tokio::spawn(async move {
            if !delay.is_zero() {
                tokio::time::sleep(delay).await;
            }
            job();
        });
    }

    async fn send(&self, mut request: Request) -> Result<Response, Unanswered> {
        let cause = "the connection broke".to_owned();
        let unanswered =
            |may_have_been_sent| Err(Unanswered { may_have_been_sent, was_refused_unprocessed: false, cause });
        self.wait_until_running().await;
        let reaction = Reaction::draw();
        if reaction == Reaction::Unreachable {
            return unanswered(false);
        }
        let Ok(body) = request.body_mut().take().unwrap_or_default().collect().await else { return unanswered(true) };
        tracing::debug!("{} {} arrives: {reaction:?}", request.method(), request.url().path());
        world(|world| {
            world.sender.send_replace(self.0);
            let result = world.receive(&request, &body.to_bytes(), reaction);
            world.check(result);
        });
        random::sleep(4000).await;
        self.wait_until_running().await;
        let response = axum::http::Response::builder();
        let response = match reaction {
            Reaction::Unreachable | Reaction::WorksAndHangsUp => return unanswered(true),
            Reaction::Works => response,
            Reaction::Refuses(status) => response.status(status).header("retry-after", "1"),
            Reaction::Fails(status) | Reaction::WorksAndFails(status) => response.status(status),
            Reaction::WorksAndRedirects(status) => response.status(status).header("location", request.url().path()),
        };
        Ok(response.body("").expect("it is valid").into())
    }
}

impl SimulatedHost {
    async fn wait_until_running(&self) {
        loop {
            match world(|world| world.link_state(self.0)) {
                LinkState::Dead => std::future::pending().await,
                LinkState::Frozen => tokio::time::sleep(Duration::from_millis(100)).await,
                _ => return,
            }
        }
    }
}

impl World {
    /// Checks a request and books its side effect. The path is `/KIND/RUN/JOB/NAME`.
    fn receive(&mut self, request: &Request, body: &[u8], reaction: Reaction) -> anyhow::Result<()> {
        self.count("request");
        let path = request.url().path();
        let [_, kind, run, job, name] = Vec::from_iter(path.split('/')).try_into().ok().context("a path is odd")?;
        let body: Value = serde_json::from_slice(body).unwrap_or_default();
        if let Some((step, result)) = serde_json::from_value::<Option<(String, u64)>>(body["after"].clone())? {
            let is_committed = self.audit.result(run.parse()?, &step) == Some(result) || self.audit.has_lost_data;
            ensure!(is_committed, "{path} left before the result {result} of {step} was committed");
        }
        if request.method().is_safe() || !reaction.is_carried_out() || kind == "model" {
            return Ok(());
        }
        let key = request.headers().get("idempotency-key").map(|key| key.to_str()).transpose()?;
        let effect = SideEffect { job, name, key };
        match reaction {
            Reaction::WorksAndRedirects(_) => self.count("change redirected"),
            Reaction::WorksAndFails(_) => self.count("change answered with a 5xx"),
            _ => {}
        }
        if kind == "refund" {
            self.count("refund");
            return self.ledger.refund(effect, body["charge"].as_u64(), run);
        }
        if kind == "pay" && key.is_none() && matches!(reaction, Reaction::WorksAndFails(_) | Reaction::WorksAndHangsUp)
        {
            self.ledger.in_doubt.push(path.to_owned());
        }
        self.ledger.book(effect).map(drop)
    }
}
