//! What users do: start runs in every way, and then meddle with them.

use std::time::Duration;

use async_nats::HeaderMap;
use async_nats::header::NATS_MESSAGE_ID;
use serde_json::{Value, json};
use stepwell_bus::nats::Nats;
use stepwell_bus::subjects;
use stepwell_model::RunId;

use crate::books::Promise;
use crate::client::{self, ORGANIZATION, get, id_of, post};
use crate::connection::Connection;
use crate::plans::{self, Planner, WORKFLOWS};
use crate::world::world;
use crate::{dice, project};

/// One start, and what follows it.
pub struct Errand {
    workflow: &'static str,
    tag: String,
    input: Value,
    /// Its run ends only after a signal, so no timeout can hide a wake-up that was lost.
    is_closed_by_hand: bool,
}

impl Errand {
    pub fn new(planner: &mut Planner) -> Self {
        let (workflow, tag, is_closed_by_hand) = (dice::pick(&WORKFLOWS), planner.name("errand"), dice::one_in(5));
        let deeds = match is_closed_by_hand {
            true => [planner.sequence(1), vec![plans::deed("closing", "closing", Vec::new())]].concat(),
            false => planner.run(2),
        };
        let padding = "x".repeat(if dice::one_in(12) { 40_000 } else { 0 });
        let input = json!({ "tag": tag, "key": dice::below(2), "deeds": deeds, "padding": padding });
        Self { workflow, tag, input, is_closed_by_hand }
    }

    pub async fn run(self, nats: Connection) {
        let run = match dice::below(10) {
            _ if self.is_closed_by_hand => self.start(json!({})).await,
            0..3 => return self.publish(nats).await,
            3 => return self.send(&format!("/v1/events/{}", self.workflow)).await,
            4 => return self.call_webhook().await,
            _ => self.start(options()).await,
        };
        let Some(run) = run else { return };
        for number in 0..dice::below(4) {
            dice::pause(3000).await;
            meddle(run, &format!("{}-{number}", self.tag), !self.is_closed_by_hand).await;
        }
        if self.is_closed_by_hand {
            dice::pause(3000).await;
            signal(run, "close", &self.tag).await;
        }
    }

    async fn start(&self, mut body: Value) -> Option<RunId> {
        body["input"] = self.input.clone();
        let wait = if !self.is_closed_by_hand && dice::one_in(3) { "?wait=3s" } else { "" };
        let path = format!("/v1/workflows/{}/runs{wait}", self.workflow);
        let (_, run) = match !self.is_closed_by_hand && dice::one_in(3) {
            true => client::once("POST", &path, None, &body).await?,
            false => post(&path, body).await,
        };
        id_of(&run).inspect(|id| promise(Promise::Run(*id)))
    }

    async fn send(&self, path: &str) {
        if post(path, self.input.clone()).await.0 < 300 {
            promise(Promise::Started(self.tag.clone()));
        }
    }

    async fn call_webhook(&self) {
        let (_, flow) = get("/v1/workflows/flow").await;
        if let Some(path) = flow["webhookUrl"].as_str().and_then(|url| url.strip_prefix("http://stepwell.test")) {
            self.send(path).await;
        }
    }

    /// Under a message id, since the network may repeat it.
    async fn publish(&self, nats: Connection) {
        let subject = subjects::triggers(ORGANIZATION) + self.workflow;
        let mut headers = HeaderMap::new();
        headers.insert(NATS_MESSAGE_ID, self.tag.as_str());
        while nats.store(subject.clone().into(), headers.clone(), self.input.to_string().into()).await.is_err() {
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
        promise(Promise::Triggered(self.tag.clone()));
    }
}

fn promise(promise: Promise) {
    world(|world| world.books.promise(promise));
}

fn options() -> Value {
    let time = || format!("{}ms", 1 + dice::millis(6000));
    let choices = [
        ("workflowId", json!(format!("id-{}", dice::below(2)))),
        ("conflictPolicy", json!(dice::pick(&["fail", "use_existing", "terminate_existing"]))),
        ("reusePolicy", json!(dice::pick(&["allow_duplicate_failed_only", "reject_duplicate"]))),
        (dice::pick(&["runTimeout", "executionTimeout", "activeTimeout"]), json!(time())),
        ("delay", json!(time())),
        ("priority", json!(dice::below(3))),
    ];
    let mut chosen = serde_json::Map::from_iter(
        choices.into_iter().filter(|_| dice::one_in(5)).map(|(name, value)| (name.to_owned(), value)),
    );
    if dice::one_in(2) {
        chosen.insert("retry".to_owned(), json!({ "maximumAttempts": 3, "initialInterval": time() }));
    }
    let has_id = chosen.contains_key("workflowId");
    chosen.into_iter().filter(|(name, _)| has_id || !name.ends_with("Policy")).collect()
}

async fn signal(run: RunId, name: &str, tag: &str) {
    if post(&format!("/v1/runs/{run}/signals/{name}"), tag.into()).await.0 == 202 {
        promise(Promise::Signal(tag.to_owned()));
    }
}

async fn meddle(run: RunId, tag: &str, may_redo: bool) {
    let act = async |verb: &str| post(&format!("/v1/runs/{run}/{verb}"), json!({})).await;
    match dice::below(14) {
        0 | 1 => signal(run, "ping", tag).await,
        2 => drop(act("cancel").await),
        3 => drop(act("terminate").await),
        4 => {
            act("pause").await;
            dice::pause(3000).await;
            act("resume").await;
        }
        5 if may_redo => {
            id_of(&act(dice::pick(&["reset", "rerun"])).await.1).into_iter().for_each(|id| promise(Promise::Run(id)))
        }
        6 => drop(post(&format!("/v1/runs/{run}/updates/draw?wait=2s"), tag.into()).await),
        7 => drop(client::once("GET", &format!("/v1/runs/{run}/queries/results"), None, &Value::Null).await),
        8 => drop(post("/v1/events/news", json!({ "variant": dice::one_in(2) })).await),
        9 => {
            if let Some(id) = get("/v1/approvals").await.1["approvals"][0]["id"].as_str() {
                post(&format!("/v1/approvals/{id}"), json!({ "decision": dice::pick(&["approved", "rejected"]) }))
                    .await;
            }
        }
        10 => drop(post("/v1/deployments", project::edition(dice::below(3))).await),
        11 if dice::one_in(2) => {
            drop(post("/v1/batches", json!({ "action": "cancel", "filter": { "workflow": "limited" } })).await)
        }
        11 => {
            post("/v1/workflows/keyed/pause", json!({})).await;
            dice::pause(3000).await;
            post("/v1/workflows/keyed/resume", json!({})).await;
        }
        _ => drop(get(&format!("/v1/runs/{run}{}", dice::pick(&["", "?wait=2s", "/steps"]))).await),
    }
}
