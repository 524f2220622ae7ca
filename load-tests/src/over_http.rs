//! Generates load over HTTP. Each caller starts a run, waits for its result, and starts the next run.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::{Context as _, ensure};
use futures_util::TryStreamExt;
use futures_util::stream::FuturesUnordered;
use http_body_util::BodyExt;
use hyper_util::rt::TokioIo;
use serde::Deserialize;
use stepwell_testbed::Api;
use tokio::net::TcpStream;

use crate::sample::{Load, SPACING, Timings};

#[derive(Deserialize)]
struct Answer {
    output: Option<u64>,
}

pub async fn drive(api: &Api, load: &Load) -> anyhow::Result<Timings> {
    // The workflow id includes the padding's length, so that loads of different sizes can run side by side.
    let body = |number| format!(r#"{{"workflowId":"run-{}-{number}","input":{}}}"#, load.pad.len(), load.input(number));
    drive_at(api, load, &format!("/v1/workflows/{}/runs", load.workflow), &body).await
}

pub async fn drive_webhook(api: &Api, load: &Load) -> anyhow::Result<Timings> {
    let workflow = api.get(&format!("/v1/workflows/{}", load.workflow)).await;
    let path = workflow["webhookUrl"].as_str().and_then(|url| url.strip_prefix(&api.url));
    drive_at(api, load, path.context("the workload has no webhook")?, &|number| load.input(number)).await
}

type Body<'a> = &'a dyn Fn(u64) -> String;

async fn drive_at(api: &Api, load: &Load, path: &str, body: Body<'_>) -> anyhow::Result<Timings> {
    let started_at = Instant::now();
    let next_number = Cell::new(load.first);
    let callers: FuturesUnordered<_> =
        (0..load.callers).map(|_| call(api, load, (path, body), started_at, &next_number)).collect();
    Ok(Timings { latencies: callers.try_concat().await?, elapsed: started_at.elapsed() })
}

/// Runs one caller, and returns its latencies. It uses a bare connection to save CPU time, because the caller shares
/// the cores with the engine.
async fn call(
    api: &Api,
    load: &Load,
    (path, body): (&str, Body<'_>),
    started_at: Instant,
    next_number: &Cell<u64>,
) -> anyhow::Result<Vec<Duration>> {
    let host = api.url.trim_start_matches("http://");
    let socket = TcpStream::connect(host).await?;
    socket.set_nodelay(true)?;
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(socket)).await?;
    tokio::spawn(connection);
    let path = format!("{path}?wait=30s");
    let authorization = format!("Bearer {}", api.key);
    let mut latencies = Vec::new();
    while started_at.elapsed() < load.duration {
        let number = next_number.replace(next_number.get() + 1);
        let request = hyper::Request::post(&path)
            .header("host", host)
            .header("authorization", &authorization)
            .body(body(number))?;
        if let Some(rate) = load.rate {
            tokio::time::sleep_until(
                (started_at + Duration::from_secs_f64((number - load.first) as f64 / rate)).into(),
            )
            .await;
        }
        let sent = Instant::now();
        sender.ready().await?;
        let answer = sender.send_request(request).await?.collect().await?.to_bytes();
        latencies.push(sent.elapsed());
        let is_correct = serde_json::from_slice::<Answer>(&answer)?.output == Some(number * SPACING + load.adds);
        ensure!(is_correct, "run {number} was answered with {}", String::from_utf8_lossy(&answer));
    }
    Ok(latencies)
}
