//! The ingress: it turns HTTP requests and trigger messages into commands, and serves reads. It keeps only caches.

mod acts;
mod batches;
mod budget;
mod callout;
mod catalog;
mod http;
mod incoming;
mod leftovers;
mod listen;
mod masks;
mod polls;
mod reads;
mod redo;
mod starts;
mod tenants;
mod ticks;
mod triggers;
mod waiters;

use std::sync::Arc;

use axum::Router;
use futures_util::future::BoxFuture;
use stepwell_bus::link::{Link, Links};
use stepwell_bus::{Bus, Service, persist, subjects};
use stepwell_model::bundle::{Build, Problem, Sources};
use stepwell_model::command::{AddKey, GetLimits};
use stepwell_model::{ApiKey, Limits, Name};
use stepwell_telemetry::Flag;
use stepwell_vault::Vault;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

pub use callout::SigningKey;
pub use http::{Need, Route, openapi, routes};
pub use listen::listen;

/// Compiles and evaluates a project, somewhere that it cannot harm this process.
pub type Builder = Box<dyn Fn(Sources, Limits) -> BoxFuture<'static, Result<Vec<Build>, Vec<Problem>>> + Send + Sync>;

pub struct Settings {
    pub builder: Builder,
    /// More callers than this get their answer without a wait.
    pub waiting_callers: usize,
    /// Where others reach it, with no slash at the end. Otherwise webhooks' URLs have the host that a caller used.
    pub public_url: Option<String>,
    /// Added, with their organizations, unless the engine knows them already.
    pub first_keys: Vec<ApiKey>,
    pub vault: Vault,
    pub signing_key: SigningKey,
}

/// An organization, and the line to its shard.
#[derive(Clone)]
struct Tenant {
    organization: Name,
    link: Link,
}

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
    answers: budget::AnswerBudget,
    waiters: waiters::Waiters,
    polls: polls::Polls,
    leftovers: leftovers::Wakers,
    /// A batch was started here.
    new_batch: tokio::sync::Notify,
    stopping: CancellationToken,
}

/// Runs until `stop`, and until `serve` has returned. That is given the HTTP API, once the scheduler has been heard.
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
            persist("add the first keys", || links.to(0).send(AddKey(key.clone()))).await;
        }
        persist("learn the limits from the scheduler", || links.to(0).send(GetLimits)).await
    };
    let Some(limits) = stop.run_until_cancelled(prepare).await else { return Ok(()) };
    let endings = bus.nats.subscribe(subjects::notices(Service::Ingress, bus.node).into(), None).await?;
    let questions = bus.nats.subscribe(subjects::CALLOUT.into(), Some(Service::Ingress.name())).await?;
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
        answers: Default::default(),
        waiters: waiters::Waiters::new(settings.waiting_callers),
        polls: Default::default(),
        leftovers: Default::default(),
        new_batch: Default::default(),
        stopping: stop.clone(),
    });
    let _tasks = [
        tokio::spawn(callout::serve(ingress.clone(), settings.signing_key, questions)),
        tokio::spawn(waiters::listen(ingress.clone(), endings)),
        tokio::spawn(tenants::serve(ingress.clone(), ready)),
    ]
    .map(AbortOnDropHandle::new);
    serve(http::router(ingress)).await;
    Ok(())
}
