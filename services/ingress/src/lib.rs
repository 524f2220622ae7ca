//! The ingress: it turns HTTP requests and trigger messages into commands, and serves reads. It keeps only caches.

mod http;
mod reads;
mod triggers;
mod views;
mod waiters;

use std::sync::Arc;

use axum::Router;
use axum::serve::ListenerExt;
use futures_util::future::BoxFuture;
use stepwell_bus::link::Link;
use stepwell_bus::{Bus, persist};
use stepwell_model::bundle::{Build, Problem, Sources};
use stepwell_model::command::GetLimits;
use stepwell_model::{DEFAULT_ORGANIZATION, Limits};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

/// Compiles and evaluates a project, somewhere that it cannot harm this process.
pub type Builder = Box<dyn Fn(Sources, Limits) -> BoxFuture<'static, Result<Vec<Build>, Vec<Problem>>> + Send + Sync>;

pub struct Settings {
    pub listener: TcpListener,
    /// Served beside the API, with no key.
    pub open_routes: Router,
    pub builder: Builder,
    /// More callers than this get their answer without a wait.
    pub waiting_callers: usize,
}

struct Ingress {
    bus: Bus,
    link: Link,
    limits: Limits,
    builder: Builder,
    builds: Semaphore,
    keys: http::Keys,
    bodies: http::BodyBudget,
    waiters: waiters::Waiters,
    stopping: CancellationToken,
}

/// Runs until `stop`, and then until its requests are answered. It calls `ready` once it takes starts both ways.
pub async fn run(bus: Bus, settings: Settings, stop: CancellationToken, ready: impl FnOnce()) -> anyhow::Result<()> {
    let link = Link::open(&bus);
    let prepare = async {
        let organization = DEFAULT_ORGANIZATION;
        persist("set up the trigger stream", || stepwell_bus::triggers::create(&bus, &organization)).await;
        persist("learn the limits from the scheduler", || link.send(GetLimits)).await
    };
    let Some(limits) = stop.run_until_cancelled(prepare).await else { return Ok(()) };
    let endings = bus.client.subscribe(stepwell_bus::subjects::ended(bus.node)).await?;
    let ingress = Arc::new(Ingress {
        bus,
        link,
        limits,
        builder: settings.builder,
        builds: Semaphore::new(2),
        keys: http::Keys::default(),
        bodies: http::BodyBudget::default(),
        waiters: waiters::Waiters::new(settings.waiting_callers),
        stopping: stop.clone(),
    });
    let _tasks = [
        tokio::spawn(waiters::listen(ingress.clone(), endings)),
        tokio::spawn(triggers::consume(ingress.clone(), DEFAULT_ORGANIZATION)),
    ]
    .map(AbortOnDropHandle::new);
    ready();

    let listener = settings.listener.tap_io(|connection| drop(connection.set_nodelay(true)));
    let routes = http::routes(ingress).merge(settings.open_routes);
    let serving =
        axum::serve(listener, routes.into_make_service()).with_graceful_shutdown(stop.clone().cancelled_owned());
    let impatience = async {
        stop.cancelled().await;
        tokio::time::sleep(std::time::Duration::from_secs(5)).await;
    };
    tokio::select! {
        served = serving => Ok(served?),
        () = impatience => Ok(()),
    }
}
