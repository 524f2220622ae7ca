//! Starts payment workflows at a steady rate, and records everything that the engine reports about them.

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

use crate::invariants;

const CALLERS: u32 = 128;
const STARTS_PER_CALLER_MAX: u32 = 100_000;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);

pub struct Traffic {
    api: Api,
    /// A client for the metrics endpoint of an ingress.
    monitor: Api,
    ledger: Ledger,
    observations: Arc<Mutex<Observations>>,
    stop: CancellationToken,
    callers: JoinSet<()>,
}

/// What the engine has reported to its callers.
#[derive(Default)]
pub struct Observations {
    pub accepted: Vec<Accepted>,
    /// Each final status that came in a response or in an announcement.
    pub endings: Vec<(RunId, String)>,
}

pub struct Accepted {
    pub name: String,
    /// The run's id, which is unknown for a start over NATS.
    pub id: Option<RunId>,
    pub at: Timestamp,
    sent: Instant,
    answered: Instant,
}

struct Caller {
    api: Api,
    /// The NATS client, if this caller starts runs by publishing triggers.
    nats: Option<jetstream::Context>,
    ledger: String,
    observations: Arc<Mutex<Observations>>,
}

impl Observations {
    /// Records the run's final status if the run has ended, and returns its id.
    fn record(&mut self, run: &Value) -> Option<RunId> {
        let id = run["id"].as_str()?.parse().ok()?;
        if let Some(status) = run["status"].as_str()
            && run["finishedAt"].is_string()
        {
            self.endings.push((id, status.into()));
        }
        Some(id)
    }
}

impl Caller {
    /// Starts one run, and never retries. Over HTTP, one run in a hundred is under a concurrency limit, and another is
    /// terminated immediately.
    async fn start(&self, name: String, number: u32) -> Option<()> {
        let input = json!({ "ledger": self.ledger, "name": name });
        let sent = Instant::now();
        let post = async |path: String, body| {
            let answer =
                self.api.post(&path).timeout(REQUEST_TIMEOUT).json(&body).send().await.ok()?.json().await.ok()?;
            self.observations.lock().record(&answer)
        };
        let id = if let Some(nats) = &self.nats {
            nats.publish("stepwell.trigger.default.payment", input.to_string().into()).await.ok()?.await.ok()?;
            None
        } else {
            let workflow = if number.is_multiple_of(100) { "guarded" } else { "payment" };
            Some(post(format!("/v1/workflows/{workflow}/runs"), json!({ "input": input })).await?)
        };
        self.observations.lock().accepted.push(Accepted {
            name,
            id,
            at: Timestamp::now(),
            sent,
            answered: Instant::now(),
        });
        if let Some(id) = id
            && number % 100 == 1
        {
            post(format!("/v1/runs/{id}/terminate"), json!({})).await?;
        }
        Some(())
    }
}

impl Traffic {
    /// Starts `rate` runs a second. An eighth of the starts go through NATS.
    pub async fn start(apis: Vec<Api>, monitor: Api, nats: jetstream::Context, rate: u32) -> Result<Self> {
        let mut traffic = Self {
            api: apis[0].clone(),
            monitor,
            ledger: Ledger::start().await,
            observations: Arc::default(),
            stop: CancellationToken::new(),
            callers: JoinSet::new(),
        };
        let mut announcements = nats.client().subscribe("stepwell.finished.default.>").await?;
        let observations = traffic.observations.clone();
        tokio::spawn(async move {
            while let Some(message) = announcements.next().await {
                observations.lock().record(&serde_json::from_slice(&message.payload).unwrap_or_default());
            }
        });
        for index in 0..CALLERS {
            let api = apis[index as usize % apis.len()].clone();
            let nats = (index < CALLERS / 8).then(|| nats.clone());
            let caller =
                Caller { api, nats, ledger: traffic.ledger.url.clone(), observations: traffic.observations.clone() };
            let stop = traffic.stop.clone();
            let spacing = Duration::from_secs(1) / rate;
            traffic.callers.spawn(async move {
                let mut ticks =
                    tokio::time::interval_at(tokio::time::Instant::now() + spacing * index, spacing * CALLERS);
                ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
                for number in (index..STARTS_PER_CALLER_MAX).take_while(|_| !stop.is_cancelled()) {
                    ticks.tick().await;
                    caller.start(format!("{index}-{number}"), number).await;
                }
            });
        }
        Ok(traffic)
    }

    pub fn accepted(&self) -> usize {
        self.observations.lock().accepted.len()
    }

    /// Returns once several hundred more runs were accepted, and about as many have sent their requests.
    pub async fn wait_for_progress(&self) {
        let accepted_before = self.accepted();
        let paths_before = self.ledger.paths();
        let has_progressed = async || {
            (self.accepted() > accepted_before + 400 && self.ledger.paths() > paths_before + 800).then_some(())
        };
        until("runs flow", has_progressed).await;
    }

    fn answers_over_http(&self, sent_after: Instant) -> Vec<Instant> {
        let observations = self.observations.lock();
        observations
            .accepted
            .iter()
            .filter(|start| start.id.is_some() && start.sent > sent_after)
            .map(|start| start.answered)
            .collect()
    }

    /// Returns the time from `fault` until the engine accepted a start over HTTP that was sent after `fault`.
    pub async fn pause_after(&self, fault: Instant) -> Duration {
        until("a start is accepted", async || self.answers_over_http(fault).first().copied()).await - fault
    }

    pub fn longest_pause_since(&self, time: Instant) -> Duration {
        let answers = [vec![time], self.answers_over_http(time)].concat();
        answers.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap_or_default()
    }

    /// Stops the traffic, waits for the runs to end, and checks the invariants. Returns the number of restarts. `lost`
    /// is the interval that the engine has reported as lost.
    pub async fn verify(self, lost: Option<Range<Timestamp>>) -> Result<u64> {
        self.stop.cancel();
        self.callers.join_all().await;
        let api = &self.api;
        let mut paths = usize::MAX;
        let is_quiet = async || {
            let mut is_quiet = self.monitor.metric("stepwell_triggers_pending").await == Some(0.0);
            for state in ["queued", "running"] {
                if api.read(&format!("/v1/runs?state={state}&limit=1")).await.1["runs"] != json!([]) {
                    is_quiet = false;
                }
            }
            is_quiet && api.read("/v1/runs?limit=1").await.0 == 200
        };
        // A backlog may take a long time to drain, but it must keep making progress.
        while !until("runs end", async || {
            let previous_paths = paths;
            paths = self.ledger.paths();
            let has_moved = paths != previous_paths;
            if is_quiet().await { Some(true) } else { has_moved.then_some(false) }
        })
        .await
        {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        let runs = api.mapped_runs("", invariants::Record::of).await;
        invariants::verify(&runs, &self.observations.lock(), &self.ledger, lost)
    }
}
