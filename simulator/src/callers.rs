//! Simulates users, who start runs in every possible way and then signal, cancel, pause and inspect them.

use std::time::Duration;

use async_nats::HeaderMap;
use async_nats::header::NATS_MESSAGE_ID;
use serde_json::{Value, json};
use stepwell_bus::nats::Nats;
use stepwell_bus::subjects;
use stepwell_model::RunId;

use crate::audit::Guarantee;
use crate::client::{self, ORGANIZATION, get, id_of, post};
use crate::connection::Connection;
use crate::plans::{self, Planner, WORKFLOWS};
use crate::world::world;
use crate::{project, random};

/// One user's actions: a start, and the requests that follow it.
pub struct Scenario {
    workflow: &'static str,
    tag: String,
    input: Value,
    /// Whether the run ends only after a signal, so that no timeout can hide a lost wake-up.
    waits_for_close_signal: bool,
}

impl Scenario {
    pub fn new(planner: &mut Planner) -> Self {
        let workflow = random::pick(&WORKFLOWS);
        let tag = planner.name("errand");
        let waits_for_close_signal = random::one_in(5);
        let operations = if waits_for_close_signal {
            [planner.sequence(1), vec![plans::operation("closing", "closing", Vec::new())]].concat()
        } else {
            planner.run(2)
        };
        let padding = "x".repeat(if random::one_in(12) { 40_000 } else { 0 });
        let input = json!({ "tag": tag, "key": random::below(2), "deeds": operations, "padding": padding });
        Self { workflow, tag, input, waits_for_close_signal }
    }

    pub async fn run(self, nats: Connection) {
        let run = match random::below(10) {
            _ if self.waits_for_close_signal => self.start(json!({})).await,
            0..3 => return self.publish(nats).await,
            3 => return self.send(&format!("/v1/events/{}", self.workflow)).await,
            4 => return self.call_webhook().await,
            _ => self.start(options()).await,
        };
        let Some(run) = run else { return };
        for number in 0..random::below(4) {
            random::sleep(3000).await;
            interact(run, &format!("{}-{number}", self.tag), !self.waits_for_close_signal).await;
        }
        if self.waits_for_close_signal {
            random::sleep(3000).await;
            signal(run, "close", &self.tag).await;
        }
    }

    async fn start(&self, mut body: Value) -> Option<RunId> {
        body["input"] = self.input.clone();
        let wait = if !self.waits_for_close_signal && random::one_in(3) { "?wait=3s" } else { "" };
        let path = format!("/v1/workflows/{}/runs{wait}", self.workflow);
        let (_, run) = if !self.waits_for_close_signal && random::one_in(3) {
            client::once("POST", &path, None, &body).await?
        } else {
            post(&path, body).await
        };
        let id = id_of(&run)?;
        add_guarantee(Guarantee::Run(id));
        Some(id)
    }

    async fn send(&self, path: &str) {
        if post(path, self.input.clone()).await.0 < 300 {
            add_guarantee(Guarantee::Started(self.tag.clone()));
        }
    }

    async fn call_webhook(&self) {
        let (_, flow) = get("/v1/workflows/flow").await;
        if let Some(path) = flow["webhookUrl"].as_str().and_then(|url| url.strip_prefix("http://stepwell.test")) {
            self.send(path).await;
        }
    }

    /// Publishes a trigger to NATS. It has a message id, because the network may duplicate it.
    async fn publish(&self, nats: Connection) {
        let subject = subjects::triggers(ORGANIZATION) + self.workflow;
        let mut headers = HeaderMap::new();
        headers.insert(NATS_MESSAGE_ID, self.tag.as_str());
        while nats.store(subject.clone().into(), headers.clone(), self.input.to_string().into()).await.is_err() {
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
        add_guarantee(Guarantee::Triggered(self.tag.clone()));
    }
}

fn add_guarantee(guarantee: Guarantee) {
    world(|world| world.audit.add_guarantee(guarantee));
}

fn options() -> Value {
    let time = || format!("{}ms", 1 + random::millis(6000));
    let choices = [
        ("workflowId", json!(format!("id-{}", random::below(2)))),
        ("conflictPolicy", json!(random::pick(&["fail", "use_existing", "terminate_existing"]))),
        ("reusePolicy", json!(random::pick(&["allow_duplicate_failed_only", "reject_duplicate"]))),
        (random::pick(&["runTimeout", "executionTimeout", "activeTimeout"]), json!(time())),
        ("delay", json!(time())),
        ("priority", json!(random::below(3))),
    ];
    let mut chosen = serde_json::Map::from_iter(
        choices.into_iter().filter(|_| random::one_in(5)).map(|(name, value)| (name.to_owned(), value)),
    );
    if random::one_in(2) {
        chosen.insert("retry".to_owned(), json!({ "maximumAttempts": 3, "initialInterval": time() }));
    }
    let has_id = chosen.contains_key("workflowId");
    chosen.into_iter().filter(|(name, _)| has_id || !name.ends_with("Policy")).collect()
}

async fn signal(run: RunId, name: &str, tag: &str) {
    if post(&format!("/v1/runs/{run}/signals/{name}"), tag.into()).await.0 == 202 {
        add_guarantee(Guarantee::Signal(tag.to_owned()));
    }
}

async fn interact(run: RunId, tag: &str, may_reset_or_rerun: bool) {
    let control = async |verb: &str| post(&format!("/v1/runs/{run}/{verb}"), json!({})).await;
    match random::below(14) {
        0 | 1 => signal(run, "ping", tag).await,
        2 => drop(control("cancel").await),
        3 => drop(control("terminate").await),
        4 => {
            control("pause").await;
            random::sleep(3000).await;
            control("resume").await;
        }
        5 if may_reset_or_rerun => {
            let (_, derived) = control(random::pick(&["reset", "rerun"])).await;
            if let Some(id) = id_of(&derived) {
                add_guarantee(Guarantee::Run(id));
            }
        }
        6 => drop(post(&format!("/v1/runs/{run}/updates/draw?wait=2s"), tag.into()).await),
        7 => drop(client::once("GET", &format!("/v1/runs/{run}/queries/results"), None, &Value::Null).await),
        8 => drop(post("/v1/events/news", json!({ "variant": random::one_in(2) })).await),
        9 => {
            if let Some(id) = get("/v1/approvals").await.1["approvals"][0]["id"].as_str() {
                post(&format!("/v1/approvals/{id}"), json!({ "decision": random::pick(&["approved", "rejected"]) }))
                    .await;
            }
        }
        10 => drop(post("/v1/deployments", project::edition(random::below(3))).await),
        11 if random::one_in(2) => {
            drop(post("/v1/batches", json!({ "action": "cancel", "filter": { "workflow": "limited" } })).await)
        }
        11 => {
            post("/v1/workflows/keyed/pause", json!({})).await;
            random::sleep(3000).await;
            post("/v1/workflows/keyed/resume", json!({})).await;
        }
        _ => drop(get(&format!("/v1/runs/{run}{}", random::pick(&["", "?wait=2s", "/steps"]))).await),
    }
}
