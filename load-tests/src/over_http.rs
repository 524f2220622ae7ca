//! Callers who each start a run, wait for its result, and start the next.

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
    // Loads of different sizes can go side by side.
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
    let (began, started) = (Instant::now(), Cell::new(load.first));
    let callers: FuturesUnordered<_> =
        (0..load.callers).map(|_| call(api, load, (path, body), began, &started)).collect();
    Ok(Timings { latencies: callers.try_concat().await?, elapsed: began.elapsed() })
}

/// On a bare connection, since the caller shares the cores with the engine.
async fn call(
    api: &Api,
    load: &Load,
    (path, body): (&str, Body<'_>),
    began: Instant,
    started: &Cell<u64>,
) -> anyhow::Result<Vec<Duration>> {
    let host = api.url.trim_start_matches("http://");
    let socket = TcpStream::connect(host).await?;
    socket.set_nodelay(true)?;
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(socket)).await?;
    tokio::spawn(connection);
    let (path, authorization) = (format!("{path}?wait=30s"), format!("Bearer {}", api.key));
    let mut latencies = Vec::new();
    while began.elapsed() < load.duration {
        let number = started.replace(started.get() + 1);
        let request = hyper::Request::post(&path)
            .header("host", host)
            .header("authorization", &authorization)
            .body(body(number))?;
        if let Some(rate) = load.rate {
            tokio::time::sleep_until((began + Duration::from_secs_f64((number - load.first) as f64 / rate)).into())
                .await;
        }
        let sent = Instant::now();
        sender.ready().await?;
        let answer = sender.send_request(request).await?.collect().await?.to_bytes();
        latencies.push(sent.elapsed());
        let right = serde_json::from_slice::<Answer>(&answer)?.output == Some(number * SPACING + load.adds);
        ensure!(right, "run {number} was answered with {}", String::from_utf8_lossy(&answer));
    }
    Ok(latencies)
}
