//! Calls the HTTP API as a careful client would, and checks each run in a response against the journal.

use anyhow::{Context as _, ensure};
use axum::body::Body;
use axum::http::Request;
use http_body_util::BodyExt;
use serde_json::Value;
use stepwell_bus::Service;
use stepwell_model::{RunId, label};
use tower_service::Service as _;

use crate::processes::spawn_in;
use crate::random;
use crate::world::{World, world};

pub const ORGANIZATION: &str = "default";
pub const KEY: &str = "sw_simulated";

pub async fn get(path: &str) -> (u16, Value) {
    call("GET", path, Value::Null).await
}

pub async fn post(path: &str, body: Value) -> (u16, Value) {
    call("POST", path, body).await
}

/// Sends a request, and retries it with the same idempotency key at any ingress until the response is definite.
pub async fn call(method: &str, path: &str, body: Value) -> (u16, Value) {
    let key = random::below(u64::MAX);
    loop {
        match once(method, path, Some(key), &body).await {
            Some((status, answer))
                if !matches!(status, 429 | 503) && answer["error"]["code"] != "CONCURRENT_CHANGE" =>
            {
                return (status, answer);
            }
            _ => tokio::time::sleep(random::duration(1000) + std::time::Duration::from_millis(20)).await,
        }
    }
}

/// Sends a request once. Returns `None` if no ingress is up or the connection broke.
pub async fn once(method: &str, path: &str, key: Option<u64>, body: &Value) -> Option<(u16, Value)> {
    let (ingress, api, commits) = world(|world| {
        let ingresses = world.live_processes(Service::Ingress);
        if ingresses.is_empty() {
            return None;
        }
        let ingress = random::pick(&ingresses);
        Some((ingress, world.processes[ingress].api.clone(), world.audit.commits))
    })?;
    let mut request = Request::builder().method(method).uri(path).header("authorization", format!("Bearer {KEY}"));
    if let Some(key) = key {
        request = request.header("idempotency-key", key);
    }
    let request = request.header("content-type", "application/json").header("host", "stepwell.test");
    let request =
        request.body(if body.is_null() { Body::empty() } else { body.to_string().into() }).expect("it is valid");
    let mut api = api?;
    let exchange = spawn_in(ingress, async move {
        let Ok(response) = api.call(request).await;
        Some((response.status().as_u16(), response.collect().await.ok()?.to_bytes()))
    });
    let (status, answer) = exchange.await.ok()???;
    tracing::debug!("{method} {path} at #{ingress}: {status} {:.300}", String::from_utf8_lossy(&answer));
    let answer = serde_json::from_slice(&answer).unwrap_or_default();
    world(|world| {
        let result = world.check_answer(status, &answer, commits).with_context(|| format!("{method} {path}"));
        world.check(result);
    });
    Some((status, answer))
}

pub fn id_of(run: &Value) -> Option<RunId> {
    run["id"].as_str().filter(|_| run["startedAt"].is_string() && run["workflow"].is_string())?.parse().ok()
}

impl World {
    /// Checks a response. `commits` is the number of commits that the journal had when the request was sent.
    fn check_answer(&self, status: u16, answer: &Value, commits: u64) -> anyhow::Result<()> {
        // A step can finish or be undone after an operator has looked at it and before the reset that sets its output.
        let message = answer["error"]["message"].as_str().unwrap_or_default();
        let is_late = message.contains("can be given an output") || message.contains("was undone");
        ensure!(is_late || matches!(status, 200..300 | 404 | 409 | 422 | 429 | 503), "the answer is {status} {answer}");
        if self.audit.has_lost_data {
            return Ok(());
        }
        let Some(id) = id_of(answer) else { return Ok(()) };
        let audited =
            self.audit.runs.get(&id).with_context(|| format!("run {id} was answered before it was synced"))?;
        let answered = &answer["status"];
        let journaled = label(audited.run.status());
        if answer["finishedAt"].is_string() {
            ensure!(
                *answered == *journaled,
                "run {id} was answered as {answered}, and the journal has it as {journaled}"
            );
        } else {
            ensure!(
                audited.ended_in.is_none_or(|end| end > commits),
                "run {id} was answered as {answered} after its end"
            );
        }
        Ok(())
    }
}
