//! Connecting to NATS.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, bail};
use async_nats::{ConnectErrorKind, ConnectOptions, Event, ServerAddr, jetstream};
use stepwell_model::NodeId;
use tokio::sync::Semaphore;

use crate::nats::Nats;
use crate::{Patience, REQUEST_TIMEOUT, Server, Service};

#[derive(Clone, Default)]
pub struct Connection {
    /// Of one server or several, with commas between. The first has the credentials.
    pub url: String,
    /// The certificate that signed the servers'. It makes TLS required.
    pub authority: Option<PathBuf>,
    /// Of each stream that has to be made. Unless set, 3 in a cluster.
    pub replicas: Option<usize>,
}

impl From<&str> for Connection {
    fn from(url: &str) -> Self {
        Self { url: url.to_owned(), ..Self::default() }
    }
}

/// One service's connection.
#[derive(Clone)]
pub struct Bus {
    pub nats: Arc<dyn Nats>,
    pub service: Service,
    pub node: NodeId,
    pub replicas: usize,
    /// As the URL named them.
    pub servers: Arc<[ServerAddr]>,
    /// Many readers of large values could otherwise ask for more than NATS lets a connection fall behind.
    pub(crate) transfers: Arc<Semaphore>,
}

impl Bus {
    pub fn over(nats: Arc<dyn Nats>, service: Service) -> Self {
        let transfers = Arc::new(Semaphore::new(32));
        Self { nats, service, node: NodeId::generate(), replicas: 1, servers: Arc::default(), transfers }
    }

    /// Waits for servers that are not up yet, and fails if the settings are wrong.
    pub async fn connect(connection: impl Into<Connection>, service: Service) -> anyhow::Result<Self> {
        Ok(Self::connect_with_server(connection, service).await?.0)
    }

    /// Also gives the client itself, for whoever inspects NATS.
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

        let place = format!("{}:{}", addresses[0].host(), addresses[0].port());
        let mut patience = Patience::new(format!("connect to NATS at {place}"));
        let client = loop {
            match options(&connection, &addresses[0], service).connect(&addresses).await {
                Ok(client) => break client,
                Err(error) if error.kind() == ConnectErrorKind::AuthorizationViolation => {
                    bail!("NATS at {place} refused the user or password in the NATS URL");
                }
                Err(error) if error.kind() == ConnectErrorKind::Tls || error.to_string().contains("certificate") => {
                    bail!(
                        "TLS with NATS at {place} failed ({error}); STEPWELL_NATS_CA must name the certificate that signed the server's"
                    );
                }
                Err(error) => patience.pause(error).await,
            }
        };
        let server = client.server_info();
        if !server.jetstream {
            bail!("NATS at {place} has no JetStream; start it with the settings that `stepwell bootstrap` writes");
        }
        let replicas = connection.replicas.unwrap_or(if server.cluster.is_some() { 3 } else { 1 });
        let jetstream = jetstream::ContextBuilder::new().timeout(REQUEST_TIMEOUT).build(client.clone());
        let server = Server { client, jetstream, connection: Arc::new(connection), service };
        Ok((Self { replicas, servers: addresses.into(), ..Self::over(Arc::new(server.clone()), service) }, server))
    }

    pub async fn apart(&self) -> anyhow::Result<Self> {
        Ok(Self { nats: self.nats.apart().await?, ..self.clone() })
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
        // An executor must be back well before the scheduler takes its silence for death.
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
