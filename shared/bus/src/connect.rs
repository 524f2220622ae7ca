//! Connecting to NATS.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, bail};
use async_nats::{ConnectErrorKind, ConnectOptions, Event, ServerAddr, jetstream};
use stepwell_model::NodeId;
use tokio::sync::Semaphore;

use crate::nats::Nats;
use crate::{Backoff, REQUEST_TIMEOUT, Server, Service};

/// The settings for connecting to NATS.
#[derive(Clone, Default)]
pub struct Connection {
    /// The URLs of one or more servers, separated by commas. The first URL has the credentials.
    pub url: String,
    /// The certificate of the authority that signed the servers' certificates. Setting it makes TLS required.
    pub authority: Option<PathBuf>,
    /// The number of replicas for each stream that is created. The default is 3 in a cluster, and otherwise 1.
    pub replicas: Option<usize>,
}

impl From<&str> for Connection {
    fn from(url: &str) -> Self {
        Self { url: url.to_owned(), ..Self::default() }
    }
}

/// One service's connection to NATS.
#[derive(Clone)]
pub struct Bus {
    pub nats: Arc<dyn Nats>,
    pub service: Service,
    pub node: NodeId,
    pub replicas: usize,
    /// The servers that the URL names.
    pub servers: Arc<[ServerAddr]>,
    /// Limits concurrent transfers of chunks. Without it, many readers of large values could request so much data that
    /// NATS would drop the connection as a slow consumer.
    pub(crate) transfers: Arc<Semaphore>,
}

impl Bus {
    pub fn over(nats: Arc<dyn Nats>, service: Service) -> Self {
        let transfers = Arc::new(Semaphore::new(32));
        Self { nats, service, node: NodeId::generate(), replicas: 1, servers: Arc::default(), transfers }
    }

    /// Connects to NATS. It waits for servers that are not up yet, and fails if the settings are wrong.
    pub async fn connect(connection: impl Into<Connection>, service: Service) -> anyhow::Result<Self> {
        Ok(Self::connect_with_server(connection, service).await?.0)
    }

    /// Connects as [`Self::connect`] does, and also returns the underlying client for callers that inspect NATS.
    pub async fn connect_with_server(
        connection: impl Into<Connection>,
        service: Service,
    ) -> anyhow::Result<(Self, Server)> {
        let connection = connection.into();
        let addresses: Option<Vec<ServerAddr>> = connection.url.split(',').map(|url| url.trim().parse().ok()).collect();
        let addresses = addresses.context("the NATS URL is not like nats://user:password@host:port")?;
        let user = addresses[0].username();
        if let Some(other) = user.filter(|user| *user != service.name() && Service::named(user).is_some()) {
            bail!("the NATS URL is for the user {other}, and this needs the one for {}", service.name());
        }
        if let Some(path) = &connection.authority {
            std::fs::File::open(path).with_context(|| format!("cannot read the certificate {}", path.display()))?;
        }

        let endpoint = format!("{}:{}", addresses[0].host(), addresses[0].port());
        let mut backoff = Backoff::new(format!("connect to NATS at {endpoint}"));
        let client = loop {
            match options(&connection, &addresses[0], service).connect(&addresses).await {
                Ok(client) => break client,
                Err(error) if error.kind() == ConnectErrorKind::AuthorizationViolation => {
                    bail!("NATS at {endpoint} refused the user or password in the NATS URL");
                }
                Err(error) if error.kind() == ConnectErrorKind::Tls || error.to_string().contains("certificate") => {
                    bail!(
                        "TLS with NATS at {endpoint} failed ({error}); STEPWELL_NATS_CA must name the certificate that signed the server's"
                    );
                }
                Err(error) => backoff.pause(error).await,
            }
        };
        let server = client.server_info();
        if !server.jetstream {
            bail!("NATS at {endpoint} has no JetStream; start it with the settings that `stepwell bootstrap` writes");
        }
        let replicas = connection.replicas.unwrap_or(if server.cluster.is_some() { 3 } else { 1 });
        let jetstream = jetstream::ContextBuilder::new().timeout(REQUEST_TIMEOUT).build(client.clone());
        let server = Server { client, jetstream, connection: Arc::new(connection), service };
        Ok((Self { replicas, servers: addresses.into(), ..Self::over(Arc::new(server.clone()), service) }, server))
    }

    pub async fn connect_again(&self) -> anyhow::Result<Self> {
        Ok(Self { nats: self.nats.connect_again().await?, ..self.clone() })
    }

    pub fn is_connected(&self) -> bool {
        self.nats.is_connected()
    }
}

fn options(connection: &Connection, first: &ServerAddr, service: Service) -> ConnectOptions {
    let mut options = ConnectOptions::new()
        .name(format!("stepwell {}", service.name()))
        .custom_inbox_prefix(service.inbox_prefix())
        .ping_interval(Duration::from_secs(2))
        .connection_timeout(Duration::from_secs(2))
        // An executor must reconnect well before the scheduler concludes from its silence that it is dead.
        .reconnect_delay_callback(|attempts| Duration::from_millis(attempts.min(10) as u64 * 25))
        .event_callback(async |event| {
            if let Event::ServerError(error) = event {
                tracing::warn!("NATS says: {error}");
            }
        });
    if let Some((user, password)) = first.username().zip(first.password()) {
        options = options.user_and_password(user.to_owned(), password.to_owned());
    }
    if let Some(path) = &connection.authority {
        options = options.add_root_certificates(path.clone()).require_tls(true);
    }
    options
}
