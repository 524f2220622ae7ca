//! Connecting to NATS.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, bail};
use async_nats::{Client, ConnectErrorKind, ConnectOptions, Event, ServerAddr, jetstream};
use stepwell_model::NodeId;

use crate::{Patience, REQUEST_TIMEOUT, Service};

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
    pub client: Client,
    pub jetstream: jetstream::Context,
    pub service: Service,
    pub node: NodeId,
    pub replicas: usize,
    /// As the URL named them.
    pub servers: Arc<[ServerAddr]>,
}

impl Bus {
    /// Waits for servers that are not up yet, and fails if the settings are wrong.
    pub async fn connect(connection: impl Into<Connection>, service: Service) -> anyhow::Result<Self> {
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
        Ok(Self { client, jetstream, service, node: NodeId::generate(), replicas, servers: addresses.into() })
    }

    pub fn is_connected(&self) -> bool {
        self.client.connection_state() == async_nats::connection::State::Connected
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
