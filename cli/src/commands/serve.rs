//! `stepwell serve`

use std::net::SocketAddr;

use anyhow::Context as _;
use clap::{Args, ValueEnum};
use stepwell_bus::Service;
use stepwell_model::{ApiKey, Role, check_organization_name};
use stepwell_telemetry::Readiness;

use crate::services::{self, Plan, START_ORDER, ServiceSettings};
use crate::settings::NatsSettings;
use crate::supervisor::Supervisor;

#[derive(Args)]
pub struct Serve {
    service: ServiceChoice,
    /// The address that serves /metrics, /healthz and /readyz
    #[arg(long, env = "STEPWELL_METRICS_LISTEN", default_value = "127.0.0.1:0", value_name = "ADDR")]
    metrics_listen: SocketAddr,
    /// For an ingress: admin keys to add, as ORGANIZATION:HASH[:platform]. `stepwell bootstrap` sets it
    #[arg(long, env = "STEPWELL_FIRST_KEYS", value_delimiter = ',', value_parser = parse_key, hide_env_values = true)]
    first_keys: Vec<ApiKey>,
    #[command(flatten)]
    nats: NatsSettings,
    #[command(flatten)]
    settings: ServiceSettings,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum ServiceChoice {
    Ingress,
    Scheduler,
    Executor,
    Recorder,
    All,
}

fn parse_key(text: &str) -> anyhow::Result<ApiKey> {
    let (organization, hash) = text.split_once(':').context("it must be like ORGANIZATION:HASH")?;
    check_organization_name(organization).map_err(anyhow::Error::msg)?;
    let (hash, platform_admin) = hash.strip_suffix(":platform").map_or((hash, false), |hash| (hash, true));
    Ok(ApiKey { platform_admin, ..ApiKey::new(hash.parse()?, organization.into(), Role::Admin) })
}

impl Serve {
    pub async fn execute(self) -> anyhow::Result<()> {
        self.settings.logs.init()?;
        let mut supervisor = Supervisor::new()?;
        let readiness = Readiness::default();
        let serving = readiness.flag();
        let metrics = services::listen(self.metrics_listen)?;
        let name = format!("{:?}", self.service).to_lowercase();
        tracing::info!("starting {name}; metrics and health are at http://{}", metrics.local_addr()?);
        tokio::spawn(stepwell_ingress::listen(
            metrics,
            stepwell_telemetry::health(readiness.clone()).merge(stepwell_telemetry::metrics()),
            Default::default(),
        ));

        let chosen = Service::named(&name).map_or(START_ORDER.into(), |service| vec![service]);
        let listener =
            if chosen.contains(&Service::Ingress) { Some(services::listen(self.settings.listen)?) } else { None };
        let api = match &listener {
            Some(listener) => format!(" at http://{}", listener.local_addr()?),
            None => String::new(),
        };
        let services = chosen
            .into_iter()
            .map(|service| Ok((service, self.nats.connection(service)?)))
            .collect::<anyhow::Result<_>>()?;
        let plan = Plan { services, listener, first_keys: self.first_keys, ..Plan::default() };
        if services::start(&mut supervisor, &self.settings, plan, &readiness).await? {
            serving.set(true);
            let announce = async {
                readiness.wait().await;
                tracing::info!("{name} is ready{api}");
                std::future::pending().await
            };
            supervisor.run_until_stopped::<()>(announce).await?;
            serving.set(false);
        }
        supervisor.stop().await
    }
}
