//! The world that workflows send requests to. It keeps a ledger, and objects to any effect that comes twice.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context as _, ensure};
use async_trait::async_trait;
use reqwest::{Request, Response};
use stepwell_executor::{Host, Job, Unanswered};
use stepwell_model::RunId;

use crate::dice;
use crate::network::Line;
use crate::world::{World, world};

/// What has been done, with the idempotency key that it came with.
#[derive(Default)]
pub struct Ledger(BTreeMap<String, Option<String>>);

impl Ledger {
    /// With no key it may come once, and with one as often as it likes.
    pub fn enter(&mut self, effect: &str, key: Option<&str>) -> anyhow::Result<()> {
        if let Some(before) = self.0.insert(effect.to_owned(), key.map(str::to_owned)) {
            ensure!(
                key.is_some() && before.as_deref() == key,
                "{effect} came twice, with the keys {before:?} and {key:?}"
            );
        }
        Ok(())
    }
}

/// Of the executor that is this party.
pub struct Surroundings(pub usize);

#[async_trait]
impl Host for Surroundings {
    fn compute(&self, job: Job, _: bool) {
        let delay = if dice::one_in(8) { dice::time(300) } else { Duration::ZERO };
        tokio::spawn(async move {
            if !delay.is_zero() {
                tokio::time::sleep(delay).await;
            }
            job();
        });
    }

    async fn send(&self, request: Request) -> Result<Response, Unanswered> {
        let unanswered = |may_have_left| Err(Unanswered { may_have_left, cause: "the connection broke".to_owned() });
        self.is_running().await;
        let status = match dice::below(24) {
            0 => return unanswered(false),
            1 => 503,
            _ => 200,
        };
        tracing::debug!("{} {} arrives, and gets {status}", request.method(), request.url().path());
        world(|world| {
            world.sender.send_replace(self.0);
            let verdict = world.receive(&request, status);
            world.judge(verdict);
        });
        dice::pause(4000).await;
        self.is_running().await;
        match dice::one_in(24) {
            true => unanswered(true),
            false => Ok(axum::http::Response::builder().status(status).body("").expect("it is valid").into()),
        }
    }
}

impl Surroundings {
    async fn is_running(&self) {
        loop {
            match world(|world| world.line(self.0)) {
                Line::Dead => std::future::pending().await,
                Line::Frozen => tokio::time::sleep(Duration::from_millis(100)).await,
                _ => return,
            }
        }
    }
}

impl World {
    fn receive(&mut self, request: &Request, status: u16) -> anyhow::Result<()> {
        self.count("request");
        let path = request.url().path();
        let run: RunId = path.split('/').nth(2).context("a path has a run")?.parse()?;
        let body = request.body().and_then(|body| body.as_bytes()).unwrap_or(b"null");
        if let Some((step, result)) = serde_json::from_slice::<Option<(String, u64)>>(body)? {
            let is_committed = self.books.result(run, &step) == Some(result) || self.books.has_lost_data;
            ensure!(is_committed, "{path} left before the result {result} of {step} was committed");
        }
        let key = request.headers().get("idempotency-key").map(|key| key.to_str()).transpose()?;
        if request.method().is_safe() || status >= 400 { Ok(()) } else { self.ledger.enter(path, key) }
    }
}
