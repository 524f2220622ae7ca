//! Calling the HTTP API as a careful program does, and checking each run that it answers with.

use anyhow::{Context as _, ensure};
use axum::body::Body;
use axum::http::Request;
use http_body_util::BodyExt;
use serde_json::Value;
use stepwell_bus::Service;
use stepwell_model::{RunId, label};
use tower_service::Service as _;

use crate::dice;
use crate::parties::spawn_in;
use crate::world::{World, world};

pub const ORGANIZATION: &str = "default";
pub const KEY: &str = "sw_simulated";

pub async fn get(path: &str) -> (u16, Value) {
    call("GET", path, Value::Null).await
}

pub async fn post(path: &str, body: Value) -> (u16, Value) {
    call("POST", path, body).await
}

/// Repeats it under one idempotency key, at any ingress, until the answer is a definite one.
pub async fn call(method: &str, path: &str, body: Value) -> (u16, Value) {
    let key = dice::below(u64::MAX);
    loop {
        match once(method, path, Some(key), &body).await {
            Some((status, answer))
                if !matches!(status, 429 | 503) && answer["error"]["code"] != "CONCURRENT_CHANGE" =>
            {
                return (status, answer);
            }
            _ => tokio::time::sleep(dice::time(1000) + std::time::Duration::from_millis(20)).await,
        }
    }
}

/// Nothing if the connection broke.
pub async fn once(method: &str, path: &str, key: Option<u64>, body: &Value) -> Option<(u16, Value)> {
    let (ingress, api, commits) = world(|world| {
        let ingress = Some(world.living(Service::Ingress)).filter(|all| !all.is_empty()).map(|all| dice::pick(&all))?;
        Some((ingress, world.parties[ingress].api.clone(), world.books.commits))
    })?;
    let request = Request::builder().method(method).uri(path).header("authorization", format!("Bearer {KEY}"));
    let request = key.into_iter().fold(request, |request, key| request.header("idempotency-key", key));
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
        let verdict = world.check_answer(status, &answer, commits).with_context(|| format!("{method} {path}"));
        world.judge(verdict);
    });
    Some((status, answer))
}

pub fn id_of(run: &Value) -> Option<RunId> {
    run["id"].as_str().filter(|_| run["startedAt"].is_string() && run["workflow"].is_string())?.parse().ok()
}

impl World {
    /// The journal had `commits` when the request was sent.
    fn check_answer(&self, status: u16, answer: &Value, commits: u64) -> anyhow::Result<()> {
        // A step can finish or be undone between an operator's look at it and the reset that gives it an output.
        let message = answer["error"]["message"].as_str().unwrap_or_default();
        let is_late = message.contains("can be given an output") || message.contains("was undone");
        ensure!(is_late || matches!(status, 200..300 | 404 | 409 | 422 | 429 | 503), "the answer is {status} {answer}");
        let Some(id) = id_of(answer).filter(|_| !self.books.has_lost_data) else { return Ok(()) };
        let book = self.books.runs.get(&id).with_context(|| format!("run {id} was answered before it was synced"))?;
        let (told, known) = (&answer["status"], label(book.run.status()));
        if answer["finishedAt"].is_string() {
            ensure!(*told == *known, "run {id} was answered as {told}, and the journal has it as {known}");
        } else {
            ensure!(book.ended_in.is_none_or(|end| end > commits), "run {id} was answered as {told} after its end");
        }
        Ok(())
    }
}
