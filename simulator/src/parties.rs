//! The services as processes: each has its own tasks, its own clock and its own way to NATS.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use axum::Router;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use stepwell_ambient::HashMap;
use stepwell_bus::{Bus, Service};
use stepwell_model::{ApiKey, DEFAULT_POOL, Limits, Role, Timestamp};
use stepwell_store::Store;
use stepwell_telemetry::Readiness;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::connection::Connection;
use crate::network::{Line, Socket};
use crate::outside::Surroundings;
use crate::world::{World, now, world};
use crate::{client, dice, project};

pub struct Party {
    pub service: Service,
    pub socket: Socket,
    /// How many microseconds its clock is ahead.
    pub skew: i64,
    /// An ingress's, once it serves.
    pub api: Option<Router>,
    /// As SIGTERM.
    pub stop: CancellationToken,
    pub death: CancellationToken,
}

/// What all parties of a simulation are started with.
#[derive(Clone)]
pub struct Deployment {
    pub store: Arc<dyn Store>,
    pub limits: Limits,
    /// As `stepwell dev`: one scheduler and one recorder, with no lease.
    pub sole: bool,
}

thread_local! {
    static CURRENT: Cell<Option<usize>> = const { Cell::new(None) };
    static OWNERS: RefCell<HashMap<tokio::task::Id, usize>> = RefCell::default();
}

pub fn current() -> Option<usize> {
    CURRENT.get()
}

/// A task belongs to the party whose task spawned it, and sees that party's clock.
pub fn follow_tasks(runtime: &mut tokio::runtime::Builder) {
    OWNERS.take();
    CURRENT.take();
    runtime.on_task_spawn(|task| {
        OWNERS.with_borrow_mut(|owners| owners.extend(current().map(|party| (task.id(), party))))
    });
    runtime.on_task_terminate(|task| _ = OWNERS.with_borrow_mut(|owners| owners.remove(&task.id())));
    runtime.on_before_task_poll(|task| {
        CURRENT.set(OWNERS.with_borrow(|owners| owners.get(&task.id()).copied()));
        Timestamp(now().0 + current().map_or(0, |party| world(|world| world.parties[party].skew))).stop_clock();
    });
}

/// Gives nothing if the party dies first.
pub fn spawn_in<T: Send + 'static>(
    party: usize,
    work: impl Future<Output = T> + Send + 'static,
) -> JoinHandle<Option<T>> {
    let (death, before) = (world(|world| world.parties[party].death.clone()), CURRENT.replace(Some(party)));
    let task = tokio::spawn(async move {
        tokio::select! {
            biased;
            () = death.cancelled() => None,
            result = work => Some(result),
        }
    });
    CURRENT.set(before);
    task
}

impl World {
    /// With a way to NATS, and nothing running.
    pub fn add_party(&mut self, service: Service) -> usize {
        let (socket, stop, death) = Default::default();
        self.parties.push(Party { service, socket, skew: 0, api: None, stop, death });
        self.parties.len() - 1
    }

    pub fn living(&self, service: Service) -> Vec<usize> {
        let lives = |party: &Party| party.service == service && party.socket.line != Line::Dead;
        (0..self.parties.len()).filter(|party| lives(&self.parties[*party])).collect()
    }

    /// Its tasks that nothing aborts go on, but reach nobody.
    pub fn kill(&mut self, party: usize) {
        self.set_line(party, Line::Dead);
        self.broker.stop_following(party);
        self.parties[party].death.cancel();
        self.parties[party].api = None;
    }
}

impl Deployment {
    pub fn start_all(&self) {
        for service in [Service::Recorder, Service::Scheduler, Service::Executor, Service::Ingress] {
            let is_alone = self.sole && matches!(service, Service::Recorder | Service::Scheduler);
            (0..if is_alone { 1 } else { dice::pick(&[1, 2]) }).for_each(|_| self.start(service));
        }
    }

    pub fn start(&self, service: Service) {
        let party = world(|world| world.add_party(service));
        tracing::info!("#{party} is a new {}", service.name());
        let work = self.serve(party, service);
        spawn_in(party, async move {
            let result = work.await.with_context(|| format!("a {} has ended", service.name()));
            world(|world| {
                world.judge(result);
                world.kill(party);
            });
        });
    }

    fn serve(&self, party: usize, service: Service) -> BoxFuture<'static, anyhow::Result<()>> {
        let Self { store, limits, sole } = self.clone();
        let (bus, readiness) = (Bus::over(Arc::new(Connection(party)), service), Readiness::default());
        let (stop, ready) = (world(|world| world.parties[party].stop.clone()), readiness.flag());
        let vault = "7".repeat(64).parse().expect("it is a key");
        match service {
            Service::Recorder => {
                let settings =
                    stepwell_recorder::Settings { shards: 1, sole, journal_keep: Duration::ZERO, otlp_endpoint: None };
                stepwell_recorder::run(bus, store, settings, ready, stop).boxed()
            }
            Service::Scheduler => {
                let settings = stepwell_scheduler::Settings { limits, vault, sole };
                async move { stepwell_scheduler::run(bus, settings, &readiness, stop).await }.boxed()
            }
            Service::Executor => {
                let settings = stepwell_executor::Settings {
                    pool: DEFAULT_POOL,
                    slots: dice::pick(&[1, 2, 4, 64]),
                    drain_timeout: dice::time(8000),
                    egress_allow: None,
                    sandbox_bytes: None,
                    host: Some(Arc::new(Surroundings(party))),
                };
                stepwell_executor::run(bus, settings, ready, stop).boxed()
            }
            _ => {
                let key = ApiKey::new(ApiKey::hash(client::KEY), client::ORGANIZATION.into(), Role::Admin);
                let settings = stepwell_ingress::Settings {
                    builder: Box::new(|sources, _| std::future::ready(Ok(project::built(sources))).boxed()),
                    waiting_callers: dice::pick(&[1, 1000]),
                    public_url: None,
                    first_keys: vec![ApiKey { platform_admin: true, ..key }],
                    vault,
                    signing_key: project::SIGNING_KEY.clone(),
                };
                let stopping = stop.clone();
                let serve = move |api| async move {
                    world(|world| world.parties[party].api = Some(api));
                    stopping.cancelled().await;
                };
                stepwell_ingress::run(bus, settings, ready, stop, serve).boxed()
            }
        }
    }
}
