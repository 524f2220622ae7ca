//! Callers who each start a run, wait for its result, and start the next.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::ensure;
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
    let (began, started) = (Instant::now(), Cell::new(0));
    let callers: FuturesUnordered<_> = (0..load.callers).map(|_| call(api, load, began, &started)).collect();
    Ok(Timings { latencies: callers.try_concat().await?, elapsed: began.elapsed() })
}

/// On a bare connection, since the caller shares the cores with the engine.
async fn call(api: &Api, load: &Load, began: Instant, started: &Cell<u64>) -> anyhow::Result<Vec<Duration>> {
    let host = api.url.trim_start_matches("http://");
    let socket = TcpStream::connect(host).await?;
    socket.set_nodelay(true)?;
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(socket)).await?;
    tokio::spawn(connection);
    let (path, authorization) =
        (format!("/v1/workflows/{}/runs?wait=30s", load.workflow), format!("Bearer {}", api.key));
    let mut latencies = Vec::new();
    while began.elapsed() < load.duration {
        let number = started.replace(started.get() + 1);
        // Loads of different sizes can go side by side.
        let body = format!(r#"{{"workflowId":"run-{}-{number}","input":{}}}"#, load.pad.len(), load.input(number));
        let request =
            hyper::Request::post(&path).header("host", host).header("authorization", &authorization).body(body)?;
        let sent = Instant::now();
        sender.ready().await?;
        let answer = sender.send_request(request).await?.collect().await?.to_bytes();
        latencies.push(sent.elapsed());
        let right = serde_json::from_slice::<Answer>(&answer)?.output == Some(number * SPACING + load.adds);
        ensure!(right, "run {number} was answered with {}", String::from_utf8_lossy(&answer));
    }
    Ok(latencies)
}
