//! Steady starts of a workflow that pays, and the verdict on them from a ledger outside the engine.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, ensure};
use async_nats::jetstream;
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use serde_json::json;
use stepwell_testbed::{Api, Ledger, until};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

const HTTP_CALLERS: usize = 24;
const PUBLISHERS: usize = 8;
/// Between the starts of one caller.
const PAUSE: Duration = Duration::from_millis(200);
const STARTS_PER_CALLER_MAX: usize = 5000;

pub struct Traffic {
    api: Api,
    ledger: Ledger,
    accepted: Arc<Mutex<Vec<Accepted>>>,
    stop: CancellationToken,
    callers: JoinSet<()>,
}

struct Accepted {
    name: String,
    over_http: bool,
    sent: Instant,
    answered: Instant,
}

impl Traffic {
    pub async fn start(apis: Vec<Api>, nats: jetstream::Context) -> Self {
        let (accepted, stop, callers) = Default::default();
        let mut traffic = Self { api: apis[0].clone(), ledger: Ledger::start().await, accepted, stop, callers };
        for caller in 0..HTTP_CALLERS + PUBLISHERS {
            let (api, nats, ledger) = (apis[caller % apis.len()].clone(), nats.clone(), traffic.ledger.url.clone());
            let (accepted, stop, over_http) = (traffic.accepted.clone(), traffic.stop.clone(), caller < HTTP_CALLERS);
            traffic.callers.spawn(async move {
                for number in (0..STARTS_PER_CALLER_MAX).take_while(|_| !stop.is_cancelled()) {
                    let (name, sent) = (format!("{caller}-{number}"), Instant::now());
                    let input = json!({ "ledger": ledger, "name": name });
                    let ok = if over_http {
                        let answer =
                            api.post("/v1/workflows/payment/runs").json(&json!({ "input": input })).send().await;
                        answer.is_ok_and(|answer| answer.status().is_success())
                    } else {
                        async {
                            nats.publish("stepwell.trigger.default.payment", input.to_string().into()).await?.await
                        }
                        .await
                        .is_ok()
                    };
                    accepted.lock().extend(ok.then(|| Accepted { name, over_http, sent, answered: Instant::now() }));
                    tokio::time::sleep(PAUSE).await;
                }
            });
        }
        traffic
    }

    /// Returns once some hundred more runs have come to their last step.
    pub async fn flows(&self) {
        let receipts = || self.ledger.counts().keys().filter(|path| path.starts_with("/receipt/")).count();
        let before = receipts();
        until("runs finish", async || (receipts() > before + 400).then_some(())).await;
    }

    /// From `fault` until a start over HTTP that was sent after it was accepted.
    pub async fn pause_after(&self, fault: Instant) -> Duration {
        let first = async || {
            self.accepted
                .lock()
                .iter()
                .filter(|start| start.over_http && start.sent > fault)
                .map(|start| start.answered)
                .min()
        };
        until("a start is accepted", first).await - fault
    }

    /// Gives the number of restarts.
    pub async fn judge(self) -> anyhow::Result<u64> {
        self.stop.cancel();
        self.callers.join_all().await;
        let api = &self.api;
        let quiet = async || {
            let waiting = api.metric("stepwell_triggers_pending").await != Some(0.0);
            let open = api.runs("state=queued").await.len() + api.runs("state=running").await.len();
            (!waiting && open == 0 && api.request(reqwest::Method::GET, "/v1/runs").send().await.ok()?.status() == 200)
                .then_some(())
        };
        until("every run has ended", quiet).await;

        let paths =
            api.runs("").await.into_iter().map(|run| format!("/v1/runs/{}", run["id"].as_str().unwrap_or_default()));
        let runs: Vec<_> =
            stream::iter(paths).map(async |path| api.get(&path).await).buffer_unordered(32).collect().await;
        let (received, mut paid) = (self.ledger.counts(), HashMap::new());
        for run in &runs {
            let name = run["output"]["name"].as_str().with_context(|| format!("a run did not complete: {run}"))?;
            ensure!(paid.insert(name, run["output"]["paid"] == true).is_none(), "{name} started two runs");
            let payments = received.get(&format!("/pay/{name}")).copied().unwrap_or(0);
            ensure!(payments == 1 || (payments == 0 && !paid[name]), "the payment of {name} arrived {payments} times");
            let receipts = self.ledger.received(&format!("/receipt/{name}"));
            let key = receipts.first().with_context(|| format!("{name} sent no receipt"))?.header("idempotency-key");
            ensure!(receipts.iter().all(|receipt| receipt.header("idempotency-key") == key), "{name} used two keys");
        }
        let accepted = self.accepted.lock();
        let lost: Vec<_> =
            accepted.iter().map(|start| &start.name).filter(|name| !paid.contains_key(name.as_str())).collect();
        ensure!(lost.is_empty(), "{} accepted runs were lost, such as {}", lost.len(), lost[0]);
        let restarts = runs.iter().filter_map(|run| run["restarts"].as_u64()).sum();
        let unknown = paid.values().filter(|paid| !**paid).count();
        println!(
            "{} runs accepted: none lost, and no payment arrived twice. {restarts} restarts, {unknown} unknown outcomes.",
            accepted.len()
        );
        Ok(restarts)
    }
}
