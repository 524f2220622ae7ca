//! Steady starts of workflows that pay, with a note of all that the engine has said of them.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use async_nats::jetstream;
use futures_util::StreamExt;
use parking_lot::Mutex;
use serde_json::{Value, json};
use stepwell_model::{RunId, Timestamp};
use stepwell_testbed::{Api, Ledger, until};
use tokio::task::JoinSet;
use tokio::time::MissedTickBehavior;
use tokio_util::sync::CancellationToken;

use crate::verdict;

const CALLERS: u32 = 128;
const STARTS_PER_CALLER_MAX: u32 = 100_000;
const PATIENCE: Duration = Duration::from_secs(20);

pub struct Traffic {
    api: Api,
    /// Where an ingress has its metrics.
    monitor: Api,
    ledger: Ledger,
    told: Arc<Mutex<Told>>,
    stop: CancellationToken,
    callers: JoinSet<()>,
}

#[derive(Default)]
pub struct Told {
    pub accepted: Vec<Accepted>,
    /// Each final status that was answered or announced.
    pub endings: Vec<(RunId, String)>,
}

pub struct Accepted {
    pub name: String,
    /// NATS does not tell it.
    pub id: Option<RunId>,
    pub at: Timestamp,
    sent: Instant,
    answered: Instant,
}

struct Caller {
    api: Api,
    /// If it publishes its starts.
    nats: Option<jetstream::Context>,
    ledger: String,
    told: Arc<Mutex<Told>>,
}

impl Told {
    fn hear(&mut self, run: &Value) -> Option<RunId> {
        let id = run["id"].as_str()?.parse().ok()?;
        self.endings
            .extend(run["status"].as_str().filter(|_| run["finishedAt"].is_string()).map(|status| (id, status.into())));
        Some(id)
    }
}

impl Caller {
    /// It never tries again. One in a hundred runs is under a limit, and one is terminated at once.
    async fn start(&self, name: String, number: u32) -> Option<()> {
        let (input, sent) = (json!({ "ledger": self.ledger, "name": name }), Instant::now());
        let post = async |path: String, body| {
            let answer = self.api.post(&path).timeout(PATIENCE).json(&body).send().await.ok()?.json().await.ok()?;
            self.told.lock().hear(&answer)
        };
        let id = if let Some(nats) = &self.nats {
            nats.publish("stepwell.trigger.default.payment", input.to_string().into()).await.ok()?.await.ok()?;
            None
        } else {
            let workflow = if number.is_multiple_of(100) { "guarded" } else { "payment" };
            Some(post(format!("/v1/workflows/{workflow}/runs"), json!({ "input": input })).await?)
        };
        self.told.lock().accepted.push(Accepted { name, id, at: Timestamp::now(), sent, answered: Instant::now() });
        post(format!("/v1/runs/{}/terminate", id.filter(|_| number % 100 == 1)?), json!({})).await.map(drop)
    }
}

impl Traffic {
    /// `rate` is of starts a second. An eighth of them go through NATS.
    pub async fn start(apis: Vec<Api>, monitor: Api, nats: jetstream::Context, rate: u32) -> Result<Self> {
        let (told, stop, callers) = Default::default();
        let mut traffic = Self { api: apis[0].clone(), monitor, ledger: Ledger::start().await, told, stop, callers };
        let (mut announcements, told) =
            (nats.client().subscribe("stepwell.finished.default.>").await?, traffic.told.clone());
        tokio::spawn(async move {
            while let Some(message) = announcements.next().await {
                told.lock().hear(&serde_json::from_slice(&message.payload).unwrap_or_default());
            }
        });
        for place in 0..CALLERS {
            let (api, nats) = (apis[place as usize % apis.len()].clone(), (place < CALLERS / 8).then(|| nats.clone()));
            let caller = Caller { api, nats, ledger: traffic.ledger.url.clone(), told: traffic.told.clone() };
            let (stop, spacing) = (traffic.stop.clone(), Duration::from_secs(1) / rate);
            traffic.callers.spawn(async move {
                let mut turns =
                    tokio::time::interval_at(tokio::time::Instant::now() + spacing * place, spacing * CALLERS);
                turns.set_missed_tick_behavior(MissedTickBehavior::Skip);
                for number in (place..STARTS_PER_CALLER_MAX).take_while(|_| !stop.is_cancelled()) {
                    turns.tick().await;
                    caller.start(format!("{place}-{number}"), number).await;
                }
            });
        }
        Ok(traffic)
    }

    pub fn accepted(&self) -> usize {
        self.told.lock().accepted.len()
    }

    /// Returns once some hundred more runs were accepted, and as many have sent requests.
    pub async fn flows(&self) {
        let before = (self.accepted(), self.ledger.paths());
        let flows = async || (self.accepted() > before.0 + 400 && self.ledger.paths() > before.1 + 800).then_some(());
        until("runs flow", flows).await;
    }

    fn answers_over_http(&self, sent_after: Instant) -> Vec<Instant> {
        let told = self.told.lock();
        told.accepted
            .iter()
            .filter(|start| start.id.is_some() && start.sent > sent_after)
            .map(|start| start.answered)
            .collect()
    }

    /// From `fault` until a start over HTTP that was sent after it was accepted.
    pub async fn pause_after(&self, fault: Instant) -> Duration {
        until("a start is accepted", async || self.answers_over_http(fault).first().copied()).await - fault
    }

    pub fn longest_pause_since(&self, time: Instant) -> Duration {
        let answers = [vec![time], self.answers_over_http(time)].concat();
        answers.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap_or_default()
    }

    /// Gives the number of restarts. `lost` is the interval that the engine has reported as lost.
    pub async fn judge(self, lost: Option<Range<Timestamp>>) -> Result<u64> {
        self.stop.cancel();
        self.callers.join_all().await;
        let (api, mut paths) = (&self.api, usize::MAX);
        let is_quiet = async || {
            let mut is_quiet = self.monitor.metric("stepwell_triggers_pending").await == Some(0.0);
            for state in ["queued", "running"] {
                is_quiet &= api.read(&format!("/v1/runs?state={state}&limit=1")).await.1["runs"] == json!([]);
            }
            is_quiet && api.read("/v1/runs?limit=1").await.0 == 200
        };
        // A backlog may take long, but must not stand still.
        while !until("runs end", async || {
            let has_moved = std::mem::replace(&mut paths, self.ledger.paths()) != paths;
            if is_quiet().await { Some(true) } else { has_moved.then_some(false) }
        })
        .await
        {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        let runs = api.mapped_runs("", verdict::Record::of).await;
        verdict::judge(&runs, &self.told.lock(), &self.ledger, lost)
    }
}
