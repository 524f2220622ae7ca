//! Runs misbehaving clients and workflows beside healthy runs, on `stepwell dev` with its default limits.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::json;
use stepwell_load_tests::dev;
use stepwell_load_tests::sample::millis_at;
use stepwell_testbed::Dev;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::sleep;

/// Runaway workflow code, each with the error codes that it may fail with. `URL` is replaced by the address of a
/// response whose body never ends.
const RUNAWAYS: [(&str, &str); 14] = [
    ("for (;;);", "TASK_TIMEOUT"),
    ("for (;;) await null", "TASK_TIMEOUT"),
    ("for (;;) new Promise(() => { for (;;); })", "TASK_TIMEOUT"),
    ("/(a+)+$/.test('a'.repeat(60) + 'b')", "TASK_TIMEOUT"),
    ("Array.prototype.reverse.call({ length: 2 ** 53 - 1 })", "CPU_LIMIT"),
    ("const all = []; for (;;) all.push('x'.repeat(1e6))", "MEMORY_LIMIT"),
    ("let l = null; function f() {} for (;;) l = { l, g: f.bind(null, 1) }", "MEMORY_LIMIT"),
    ("const down = () => down() + 1; down()", "WORKFLOW_FAILED"),
    ("let it = [1].values(); for (let n = 0; n < 3e5; n++) it = it.map((x) => x); it.next()", "WORKFLOW_FAILED"),
    ("for (;;) console.log('flood'.repeat(1000))", "TASK_TIMEOUT"),
    ("for (;;) await step.run('again', () => 1)", "HISTORY_LIMIT"),
    ("for (;;) step.run('all', () => 1)", "HISTORY_LIMIT MEMORY_LIMIT TASK_TIMEOUT"),
    ("await step.run('read', async () => (await fetch('URL')).text(), { retries: 0 })", "MEMORY_LIMIT STEP_FAILED"),
    (
        "await step.run('skim', async () => { for await (const _ of (await fetch('URL')).body); }, { retries: 0, timeout: '5s' })",
        "STEP_TIMEOUT",
    ),
];

/// Runs a healthy workflow repeatedly until `trouble` is over. Each run must complete without a restart.
async fn with_healthy_runs(dev: &Dev, trouble: impl Future<Output = Result<()>>) -> Result<()> {
    let mut latencies = Vec::new();
    let mut memory = 0;
    let healthy = async {
        loop {
            let sent = Instant::now();
            let (_, run) =
                dev.api.post_json("/v1/workflows/steps3/runs?wait=30s", json!({ "input": { "n": 0 } })).await;
            ensure!(run["output"] == 3 && run["restarts"] == 0, "a healthy run gave {run}");
            latencies.push(sent.elapsed());
            memory = memory.max(dev.resident_bytes() / 1_000_000);
            sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::select! {
        failed = healthy => failed,
        over = trouble => over,
    }?;
    latencies.sort_unstable();
    let [p50, p99] = [50, 99].map(|percent| millis_at(&latencies, percent));
    println!(
        "{} healthy runs completed with no restart, in {p50:.1} ms (p50) and {p99:.1} ms (p99). Memory reached {memory} MB, \
         and is {} MB now.",
        latencies.len(),
        dev.resident_bytes() / 1_000_000
    );
    Ok(())
}

pub async fn runaway(data: &Path) -> Result<()> {
    let dev = dev(data, None, &[]).await?;
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    tokio::spawn(async move {
        while let Ok((mut socket, _)) = listener.accept().await {
            tokio::spawn(async move {
                _ = socket.read(&mut [0; 4096]).await?;
                socket.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
                tokio::io::copy(&mut tokio::io::repeat(b'x'), &mut socket).await
            });
        }
    });
    let fail = async |(code, expected): (&str, &str)| {
        let id = dev.api.start("evaluate", json!(code.replace("URL", &url))).await;
        let path = format!("/v1/runs/{id}?wait=30s");
        let started_at = Instant::now();
        let mut run = json!({});
        while run["finishedAt"].is_null() && started_at.elapsed() < Duration::from_secs(300) {
            run = dev.api.get(&path).await;
        }
        let found = run["error"]["code"].as_str().unwrap_or("nothing");
        println!("{:>4} s {found:<16} {code:.90}", started_at.elapsed().as_secs());
        ensure!(expected.contains(found) && run["restarts"] == 0, "{code} ended as {run}");
        Ok(())
    };
    with_healthy_runs(&dev, async { futures_util::future::try_join_all(RUNAWAYS.map(fail)).await.map(drop) }).await
}

fn open_sockets(dev: &Dev) -> Result<usize> {
    let files = std::fs::read_dir(format!("/proc/{}/fd", dev.process.id()))?;
    let targets = files.filter_map(|file| file.ok()?.path().read_link().ok());
    Ok(targets.filter(|target| target.to_string_lossy().starts_with("socket:")).count())
}

pub async fn stalls(data: &Path) -> Result<()> {
    let dev = dev(data, None, &[]).await?;
    let large = dev.api.start("evaluate", json!(format!("// {}\n", "x".repeat(16_000_000)))).await;
    dev.api.ended(&large).await;
    let key = format!("Host: stepwell\r\nAuthorization: Bearer {}", dev.api.key);
    let post = |bytes| format!("POST /v1/workflows/steps3/runs HTTP/1.1\r\n{key}\r\nContent-Length: {bytes}\r\n\r\n");
    let kinds = [
        ("say nothing", 2000, String::new()),
        ("stop in their headers", 2000, "GET /v1/runs HTTP/1.1\r\nHost: st".to_owned()),
        ("stop in a small body", 1000, post(1000) + "{"),
        ("stop in a large body", 200, post(16_000_000) + &" ".repeat(100_000)),
        ("never read 16 MB", 200, format!("GET /v1/runs/{large}/payload HTTP/1.1\r\n{key}\r\n\r\n")),
    ];
    let stall = async {
        let mut sockets = Vec::new();
        let before = open_sockets(&dev)?;
        let started_at = Instant::now();
        for (what, count, request) in kinds {
            println!("{count} clients {what}");
            for _ in 0..count {
                let socket = sockets.push_mut(TcpStream::connect(dev.api.url.trim_start_matches("http://")).await?);
                socket.write_all(request.as_bytes()).await?;
            }
        }
        while open_sockets(&dev)? > before + 20 {
            ensure!(started_at.elapsed() < Duration::from_secs(200), "their connections stay open");
            sleep(Duration::from_secs(1)).await;
        }
        println!("The engine had closed them all after {} s.", started_at.elapsed().as_secs());
        Ok(())
    };
    with_healthy_runs(&dev, stall).await
}
