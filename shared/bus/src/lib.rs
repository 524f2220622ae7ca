//! How the services talk: NATS subjects and streams, and a typed client for each conversation.

pub mod access;
pub mod blobs;
pub mod journal;
pub mod link;
pub mod pull;
pub mod records;
pub mod subjects;
pub mod triggers;
pub mod work;

use std::fmt::Display;
use std::time::Duration;

use anyhow::Context as _;
use async_nats::{Client, ConnectErrorKind, ConnectOptions, ServerAddr, jetstream};
use stepwell_model::NodeId;

pub use access::Service;

/// One service's connection.
#[derive(Clone)]
pub struct Bus {
    pub client: Client,
    pub jetstream: jetstream::Context,
    pub service: Service,
    pub node: NodeId,
}

impl Bus {
    /// Waits for a server that is not up yet, and fails for one that refuses the credentials.
    pub async fn connect(url: &str, service: Service) -> anyhow::Result<Self> {
        let address: ServerAddr = url.parse().context("the NATS URL is not like nats://user:password@host:port")?;
        let place = format!("{}:{}", address.host(), address.port());
        let options = || {
            let options = ConnectOptions::new()
                .name(format!("stepwell {}", service.name()))
                .custom_inbox_prefix(service.inbox_prefix())
                .ping_interval(Duration::from_secs(5))
                // An executor must be back well before the scheduler takes its silence for death.
                .reconnect_delay_callback(|attempts| Duration::from_millis(attempts.min(10) as u64 * 25));
            match address.username().zip(address.password()) {
                Some((user, password)) => options.user_and_password(user.to_owned(), password.to_owned()),
                None => options,
            }
        };
        let mut patience = Patience::new(format!("connect to NATS at {place}"));
        let client = loop {
            match options().connect(address.clone()).await {
                Ok(client) => break client,
                Err(error) if error.kind() == ConnectErrorKind::AuthorizationViolation => {
                    anyhow::bail!("NATS at {place} refused the user or password in the NATS URL");
                }
                Err(error) => patience.pause(error).await,
            }
        };
        let jetstream = jetstream::ContextBuilder::new().timeout(REQUEST_TIMEOUT).build(client.clone());
        Ok(Self { client, jetstream, service, node: NodeId::generate() })
    }
}

/// After this, a request or its answer is taken for lost, and it is sent again.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);

/// Paces the tries of something that must succeed in the end, and says so when it takes long.
pub struct Patience {
    what: String,
    failures: u32,
}

impl Patience {
    pub fn new(what: impl Into<String>) -> Self {
        Self { what: what.into(), failures: 0 }
    }

    pub async fn pause(&mut self, error: impl Display) {
        self.failures += 1;
        // The first few failures are normal while services start in any order.
        if self.failures % 40 == 10 {
            tracing::warn!("cannot {} yet, and will keep trying: {error:#}", self.what);
        }
        tokio::time::sleep(Duration::from_millis((1 << self.failures.min(8)).min(250))).await;
    }
}

/// Tries until it succeeds.
pub async fn persist<T, E: Display, F: Future<Output = Result<T, E>>>(what: &str, mut attempt: impl FnMut() -> F) -> T {
    let mut patience = None;
    loop {
        let message = match attempt().await {
            Ok(value) => return value,
            Err(error) => format!("{error:#}"),
        };
        patience.get_or_insert_with(|| Patience::new(what)).pause(message).await;
    }
}
