//! Starts the services, for both `dev` and `serve`.

use std::net::SocketAddr;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::Context as _;
use clap::Args;
use ipnet::IpNet;
use stepwell_bus::{Bus, Connection, Service, ownership};
use stepwell_model::{ApiKey, DEFAULT_ORGANIZATION, Shard};
use stepwell_store::Store;
use stepwell_telemetry::{Flag, Readiness, gauge_by};
use tokio::net::{TcpListener, TcpSocket};
use tokio_util::sync::CancellationToken;

use crate::builder;
use crate::settings::{
    ExecutorSettings, IngressSettings, KeySettings, LimitSettings, LogSettings, RecorderSettings, SandboxSettings,
};
use crate::supervisor::Supervisor;

/// The order in which services start. To become ready, a service needs only the services before it.
pub const START_ORDER: [Service; 4] = [Service::Recorder, Service::Scheduler, Service::Executor, Service::Ingress];

#[derive(Args)]
pub struct ServiceSettings {
    /// The address of the HTTP API; port 0 picks a free port
    #[arg(long, env = "STEPWELL_LISTEN", default_value = "127.0.0.1:7400", value_name = "ADDR")]
    pub listen: SocketAddr,
    /// The URL of the store: sqlite://PATH or scylla://host:port/keyspace [default for dev: in the data folder]
    #[arg(long, env = "STEPWELL_STORE_URL", hide_env_values = true)]
    pub store_url: Option<String>,
    #[command(flatten)]
    limits: LimitSettings,
    #[command(flatten)]
    sandbox: SandboxSettings,
    #[command(flatten)]
    executor: ExecutorSettings,
    #[command(flatten)]
    ingress: IngressSettings,
    #[command(flatten)]
    recorder: RecorderSettings,
    #[command(flatten)]
    pub logs: LogSettings,
    #[command(flatten)]
    pub keys: KeySettings,
}

/// The choices in which `dev` and `serve` differ.
#[derive(Default)]
pub struct Plan {
    pub services: Vec<(Service, Connection)>,
    /// The socket on which the ingress serves the HTTP API.
    pub listener: Option<TcpListener>,
    pub first_keys: Vec<ApiKey>,
    /// Whether this process has the deployment's only scheduler and recorder.
    pub sole: bool,
    /// The private addresses that `fetch` may reach when `--egress-allow` is not set.
    pub default_egress: Vec<IpNet>,
}

/// Starts the planned services. Returns false if a stop signal arrived before they were started.
pub async fn start(
    supervisor: &mut Supervisor,
    settings: &ServiceSettings,
    mut plan: Plan,
    readiness: &Readiness,
) -> anyhow::Result<bool> {
    let limits = settings.limits.limits(&settings.sandbox, std::mem::take(&mut plan.default_egress));
    let sole = plan.sole;
    let Some(prepared) = supervisor.run_until_stopped(prepare(settings, &plan, limits.shards)).await? else {
        return Ok(false);
    };
    for (bus, store) in prepared {
        let service = bus.service;
        supervisor.start("watch on NATS", |stop| watch_connection(bus.clone(), readiness.flag(), stop));
        match (service, store) {
            (_, Some(store)) => {
                let settings = settings.recorder.settings(limits.shards, sole);
                supervisor
                    .start("recorder", |stop| stepwell_recorder::run(bus, store, settings, readiness.flag(), stop));
            }
            (Service::Scheduler, _) => {
                let settings =
                    stepwell_scheduler::Settings { limits: limits.clone(), vault: settings.keys.vault()?, sole };
                supervisor.start("scheduler", |stop| stepwell_scheduler::run(bus, settings, readiness, stop));
            }
            (Service::Executor, _) => {
                let settings = settings.executor.settings(&settings.sandbox);
                supervisor.start("executor", |stop| stepwell_executor::run(bus, settings, readiness.flag(), stop));
            }
            _ => {
                let settings = stepwell_ingress::Settings {
                    builder: Box::new(|sources, limits| Box::pin(builder::build(sources, limits))),
                    waiting_callers: settings.ingress.max_waiting_callers,
                    public_url: settings
                        .ingress
                        .public_url
                        .as_ref()
                        .map(|url| url.as_str().trim_end_matches('/').to_owned()),
                    first_keys: std::mem::take(&mut plan.first_keys),
                    vault: settings.keys.vault()?,
                    signing_key: settings.keys.signing_key()?,
                };
                let listener = plan.listener.take().expect("a plan with an ingress has a listener");
                let public_routes = public_routes(readiness, listener.local_addr()?, sole);
                supervisor.start("ingress", |stop| {
                    let stopping = stop.clone();
                    let serve = |api| stepwell_ingress::listen(listener, public_routes.merge(api), stopping);
                    stepwell_ingress::run(bus, settings, readiness.flag(), stop, serve)
                });
            }
        }
    }
    Ok(true)
}

/// Does everything that a wrong setting can make fail. This happens before any service starts, so that a failed start
/// leaves nothing in NATS.
/// Returns each service's connection, together with the store if the service is the recorder.
async fn prepare(
    settings: &ServiceSettings,
    plan: &Plan,
    shards: Shard,
) -> anyhow::Result<Vec<(Bus, Option<Arc<dyn Store>>)>> {
    let connect =
        |(service, connection): &(Service, Connection)| Bus::connect_with_server(connection.clone(), *service);
    let connections = futures_util::future::try_join_all(plan.services.iter().map(connect)).await?;
    let has = |kind| plan.services.iter().any(|(service, _)| *service == kind);
    if has(Service::Scheduler) || has(Service::Ingress) {
        settings.keys.vault()?;
    }
    if has(Service::Ingress) {
        settings.keys.signing_key()?;
    }
    // The check needs another service's connection, because an executor creates no streams and may not inspect any.
    if let Some((_, server)) = connections.iter().find(|(bus, _)| bus.service != Service::Executor) {
        let default = DEFAULT_ORGANIZATION;
        let mut organizations = vec![default.as_str()];
        organizations.extend(plan.first_keys.iter().map(|key| key.organization.as_str()));
        ownership::check_account(server, shards, &organizations).await?;
    }
    let mut store = None;
    if has(Service::Recorder) {
        let url = settings.store_url.as_ref().context("a recorder needs STEPWELL_STORE_URL")?;
        store = Some(stepwell_store::open(url).await?);
    }
    let with_store = |(bus, _): (Bus, _)| {
        let store = if bus.service == Service::Recorder { store.take() } else { None };
        (bus, store)
    };
    Ok(connections.into_iter().map(with_store).collect())
}

/// Returns the routes of the API's address that need no API key. Metrics reveal the names of organizations and queues,
/// so they are included only in `dev` or on loopback. `serve` has a separate address for them.
fn public_routes(readiness: &Readiness, address: SocketAddr, is_dev: bool) -> axum::Router {
    let metrics =
        if is_dev || address.ip().is_loopback() { stepwell_telemetry::metrics() } else { axum::Router::new() };
    stepwell_telemetry::health(readiness.clone()).merge(metrics)
}

async fn watch_connection(bus: Bus, ready: Flag, stop: CancellationToken) -> anyhow::Result<()> {
    static CONNECTED: LazyLock<prometheus::GaugeVec> =
        LazyLock::new(|| gauge_by("nats_connected", &["service"], "Whether the service is connected to NATS"));
    let service = bus.service.name();
    let mut was_connected = true;
    while !stop.is_cancelled() {
        let connected = bus.is_connected();
        if was_connected && !connected {
            tracing::warn!(service, "lost the connection to NATS, and will keep trying");
        }
        was_connected = connected;
        ready.set(connected);
        CONNECTED.with_label_values(&[service]).set(u8::from(connected).into());
        tokio::time::timeout(Duration::from_millis(250), stop.cancelled()).await.ok();
    }
    Ok(())
}

pub fn listen(address: SocketAddr) -> anyhow::Result<TcpListener> {
    let bind = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        // A burst of callers would overflow the usual backlog of 128.
        socket.listen(4096)
    };
    bind().with_context(|| format!("cannot listen on {address}; choose another address, or port 0 for a free one"))
}

#[tokio::test]
async fn a_non_loopback_address_serves_metrics_only_in_dev() {
    for (address, is_dev, status) in [("0.0.0.0:1", false, 404), ("0.0.0.0:1", true, 200), ("127.0.0.1:1", false, 200)]
    {
        let mut routes = public_routes(&Readiness::default(), address.parse().unwrap(), is_dev);
        let request = axum::http::Request::get("/metrics").body(String::new()).unwrap();
        assert_eq!(tower_service::Service::call(&mut routes, request).await.unwrap().status(), status, "{address}");
    }
}
