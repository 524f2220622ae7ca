//! The ingress turns HTTP requests and trigger messages into scheduler commands, and serves reads. Its only state is
//! caches.

mod actions;
mod batches;
mod budget;
mod callout;
mod catalog;
mod derived_runs;
mod http;
mod incoming;
mod listen;
mod masks;
mod polls;
mod reads;
mod starts;
mod tenants;
mod ticks;
mod triggers;
mod unread_signals;
mod waiters;

use std::sync::Arc;

use axum::Router;
use futures_util::future::BoxFuture;
use stepwell_bus::link::{Link, Links};
use stepwell_bus::{Bus, Service, retry_forever, subjects};
use stepwell_model::bundle::{Build, Problem, Sources};
use stepwell_model::messages::{AddKey, GetLimits};
use stepwell_model::{ApiKey, Limits, Name};
use stepwell_telemetry::Flag;
use stepwell_vault::Vault;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

pub use callout::SigningKey;
pub use http::{RequiredAccess, Route, openapi, routes};
pub use listen::listen;

/// Compiles and evaluates a project, in a place where the project's code cannot harm this process.
pub type Builder = Box<dyn Fn(Sources, Limits) -> BoxFuture<'static, Result<Vec<Build>, Vec<Problem>>> + Send + Sync>;

pub struct Settings {
    pub builder: Builder,
    /// The number of callers that may wait for runs at the same time. Further callers get a response without waiting.
    pub waiting_callers: usize,
    /// The public URL of the ingress, without a trailing slash. If it is unset, webhook URLs use the request's host.
    pub public_url: Option<String>,
    /// API keys that are added at startup, with their organizations, unless the engine already knows them.
    pub first_keys: Vec<ApiKey>,
    pub vault: Vault,
    pub signing_key: SigningKey,
}

/// An organization, with the link to the scheduler of its shard.
#[derive(Clone)]
struct Tenant {
    organization: Name,
    link: Link,
}

/// The state that all handlers and background tasks of an ingress share.
struct Ingress {
    bus: Bus,
    links: Links,
    limits: Limits,
    builder: Builder,
    builds: Semaphore,
    keys: http::Keys,
    webhooks: http::Webhooks,
    masks: masks::Masks,
    public_url: Option<String>,
    vault: Vault,
    bodies: http::BodyBudget,
    response_budget: budget::ResponseBudget,
    waiters: waiters::Waiters,
    polls: polls::Polls,
    unread_signals: unread_signals::Wakers,
    /// Wakes the batch workers when this ingress has started a batch.
    new_batch: tokio::sync::Notify,
    stopping: CancellationToken,
}

/// Runs the ingress until `stop` is cancelled and `serve` has returned. `serve` is called with the HTTP API once the
/// scheduler has responded.
pub async fn run(
    bus: Bus,
    settings: Settings,
    ready: Flag,
    stop: CancellationToken,
    serve: impl AsyncFnOnce(Router),
) -> anyhow::Result<()> {
    let links = Links::new(&bus);
    let prepare = async {
        for key in &settings.first_keys {
            retry_forever("add the first keys", || links.to(0).send(AddKey(key.clone()))).await;
        }
        retry_forever("learn the limits from the scheduler", || links.to(0).send(GetLimits)).await
    };
    let Some(limits) = stop.run_until_cancelled(prepare).await else { return Ok(()) };
    let notifications = bus.nats.subscribe(subjects::notices(Service::Ingress, bus.node).into(), None).await?;
    let auth_requests = bus.nats.subscribe(subjects::CALLOUT.into(), Some(Service::Ingress.name())).await?;
    let ingress = Arc::new(Ingress {
        bus,
        links,
        limits,
        builder: settings.builder,
        builds: Semaphore::new(2),
        keys: http::Keys::default(),
        webhooks: http::Webhooks::default(),
        masks: Default::default(),
        public_url: settings.public_url,
        vault: settings.vault,
        bodies: http::BodyBudget::default(),
        response_budget: Default::default(),
        waiters: waiters::Waiters::new(settings.waiting_callers),
        polls: Default::default(),
        unread_signals: Default::default(),
        new_batch: Default::default(),
        stopping: stop.clone(),
    });
    let _tasks = [
        tokio::spawn(callout::serve(ingress.clone(), settings.signing_key, auth_requests)),
        tokio::spawn(waiters::listen(ingress.clone(), notifications)),
        tokio::spawn(tenants::serve(ingress.clone(), ready)),
    ]
    .map(AbortOnDropHandle::new);
    serve(http::router(ingress)).await;
    Ok(())
}
