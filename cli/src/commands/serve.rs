//! `stepwell serve`

use std::net::SocketAddr;

use anyhow::Context as _;
use clap::{Args, ValueEnum};
use stepwell_bus::{Bus, Service};
use stepwell_telemetry::Readiness;
use tokio::net::TcpListener;

use crate::services::Services;
use crate::settings::{ExecutorSettings, LogSettings, SandboxSettings};

#[derive(Args)]
pub struct Serve {
    service: Which,
    /// For a `stepwell dev`, the executorNatsUrl of its dev.json
    #[arg(long, env = "STEPWELL_NATS_URL", hide_env_values = true)]
    nats_url: String,
    /// Where /metrics, /healthz and /readyz are served
    #[arg(long, env = "STEPWELL_METRICS_LISTEN", default_value = "127.0.0.1:0", value_name = "ADDR")]
    metrics_listen: SocketAddr,
    #[command(flatten)]
    executor: ExecutorSettings,
    #[command(flatten)]
    sandbox: SandboxSettings,
    #[command(flatten)]
    logs: LogSettings,
}

#[derive(Clone, Copy, ValueEnum)]
enum Which {
    Executor,
}

impl Serve {
    pub async fn execute(self) -> anyhow::Result<()> {
        self.logs.init()?;
        let (mut services, readiness) = (Services::new()?, Readiness::default());
        let listener = listen(self.metrics_listen).await?;
        let address = listener.local_addr()?;
        tokio::spawn(axum::serve(listener, stepwell_telemetry::routes(readiness.clone())).into_future());

        let Which::Executor = self.service;
        let Some(bus) = services.meanwhile(Bus::connect(&self.nats_url, Service::Executor)).await? else {
            return Ok(());
        };
        let (settings, node, ready) = (self.executor.settings(&self.sandbox), bus.node, readiness.clone());
        services.start("executor", |stop| {
            stepwell_executor::run(bus, settings, stop, move || {
                ready.set(true);
                tracing::info!("executor {node} is ready; metrics are at http://{address}/metrics");
            })
        });
        services.meanwhile::<()>(std::future::pending()).await?;
        readiness.set(false);
        services.stop().await
    }
}

pub async fn listen(address: SocketAddr) -> anyhow::Result<TcpListener> {
    let bind = || {
        let socket = if address.is_ipv4() { tokio::net::TcpSocket::new_v4() } else { tokio::net::TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        // A burst of callers overflows the usual 128.
        socket.listen(4096)
    };
    bind().with_context(|| format!("cannot listen on {address}; choose another address, or port 0 for a free one"))
}
