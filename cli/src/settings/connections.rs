//! The settings for connecting to NATS and the store.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context as _;
use clap::Args;
use stepwell_bus::{Bus, Connection, Server, Service};

use crate::client::{DATA_FOLDER, DevFile};
use crate::files;

#[derive(Args)]
#[command(next_help_heading = "NATS")]
pub struct NatsSettings {
    /// nats://user:password@host:port, or several URLs separated by commas. To join a `stepwell dev`, use the
    /// executorNatsUrl in its dev.json
    #[arg(long, env = "STEPWELL_NATS_URL", hide_env_values = true)]
    nats_url: Option<String>,
    /// The CA certificate that signed the NATS servers' certificates; setting it requires TLS
    #[arg(long, env = "STEPWELL_NATS_CA", value_name = "FILE")]
    nats_ca: Option<PathBuf>,
    /// The number of replicas of each new stream [default: 3 in a cluster]
    #[arg(long, env = "STEPWELL_NATS_REPLICAS", value_parser = super::within(1..=5))]
    nats_replicas: Option<usize>,
}

impl NatsSettings {
    pub fn connection(&self, service: Service) -> anyhow::Result<Connection> {
        let all_urls = self
            .nats_url
            .as_deref()
            .context("set STEPWELL_NATS_URL, or pass --config with a file that `stepwell bootstrap` wrote")?;
        // `serve all` is given the URLs of all four users.
        let service_urls: Vec<&str> =
            all_urls.split(',').filter(|url| url.contains(&format!("//{}:", service.name()))).collect();
        let url = if service_urls.is_empty() { all_urls.to_owned() } else { service_urls.join(",") };
        Ok(Connection { url, authority: self.nats_ca.clone(), replicas: self.nats_replicas })
    }
}

/// The connection settings of an operator's commands. Without a NATS URL, the commands look for a `stepwell dev`.
#[derive(Args)]
pub struct AdminSettings {
    /// The data folder of a `stepwell dev` [default: .stepwell, here or in a folder above]
    #[arg(long, env = "STEPWELL_DATA", value_name = "PATH")]
    data: Option<PathBuf>,
    #[command(flatten)]
    nats: NatsSettings,
}

impl AdminSettings {
    pub async fn connect(&self) -> anyhow::Result<(Bus, Server)> {
        let dev = if self.nats.nats_url.is_none() { DevFile::find(self.data.as_deref())? } else { None };
        let connection: Connection = match dev {
            Some(dev) => dev.admin_nats_url.as_str().into(),
            None => self.nats.connection(Service::Admin)?,
        };
        let connected =
            tokio::time::timeout(Duration::from_secs(5), Bus::connect_with_server(connection, Service::Admin));
        connected.await.ok().context("NATS cannot be reached; is it running, and is STEPWELL_NATS_URL right?")?
    }
}

#[derive(Args)]
pub struct StoreSettings {
    /// The URL of the store: sqlite://PATH or scylla://host:port/keyspace [default: the store of `stepwell dev`]
    #[arg(long, env = "STEPWELL_STORE_URL", hide_env_values = true)]
    store_url: Option<String>,
    /// The data folder of `stepwell dev`
    #[arg(long, env = "STEPWELL_DATA", default_value = DATA_FOLDER, value_name = "PATH")]
    data: PathBuf,
}

impl StoreSettings {
    pub fn url(&self) -> anyhow::Result<String> {
        // Logging is turned on because the store logs what it is waiting for.
        stepwell_telemetry::init_logs("warn", false)?;
        if let Some(url) = &self.store_url {
            return Ok(url.clone());
        }
        files::make_private_folder(&self.data)?;
        Ok(embedded_store(&self.data))
    }
}

pub fn embedded_store(data: &Path) -> String {
    format!("sqlite://{}", data.join("records.sqlite").display())
}
