//! Runs the services as simulated processes. Each process has its own tasks, clock and connection to NATS.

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
use crate::network::{LinkState, Socket};
use crate::outside::SimulatedHost;
use crate::world::{World, now, world};
use crate::{client, project, random};

pub struct Process {
    pub service: Service,
    pub socket: Socket,
    /// How many microseconds its clock is ahead.
    pub skew: i64,
    /// The HTTP API of an ingress, once it is serving.
    pub api: Option<Router>,
    /// Cancelling this token has the effect of SIGTERM.
    pub stop: CancellationToken,
    pub death: CancellationToken,
}

/// The store and settings that all processes of a simulation share.
#[derive(Clone)]
pub struct Cluster {
    pub store: Arc<dyn Store>,
    pub limits: Limits,
    /// Whether there is one scheduler and one recorder with no lease, as in `stepwell dev`.
    pub sole: bool,
}

thread_local! {
    static CURRENT: Cell<Option<usize>> = const { Cell::new(None) };
    static OWNERS: RefCell<HashMap<tokio::task::Id, usize>> = RefCell::default();
}

pub fn current() -> Option<usize> {
    CURRENT.get()
}

/// Installs hooks so that each task belongs to the process that spawned it, and sees that process's clock.
pub fn follow_tasks(runtime: &mut tokio::runtime::Builder) {
    OWNERS.take();
    CURRENT.take();
    runtime.on_task_spawn(|task| {
        if let Some(process) = current() {
            OWNERS.with_borrow_mut(|owners| owners.insert(task.id(), process));
        }
    });
    runtime.on_task_terminate(|task| _ = OWNERS.with_borrow_mut(|owners| owners.remove(&task.id())));
    runtime.on_before_task_poll(|task| {
        CURRENT.set(OWNERS.with_borrow(|owners| owners.get(&task.id()).copied()));
        Timestamp(now().0 + current().map_or(0, |process| world(|world| world.processes[process].skew))).stop_clock();
    });
}

/// Spawns `work` as a task of the process. The task returns `None` if the process dies first.
pub fn spawn_in<T: Send + 'static>(
    process: usize,
    work: impl Future<Output = T> + Send + 'static,
) -> JoinHandle<Option<T>> {
    let death = world(|world| world.processes[process].death.clone());
    let before = CURRENT.replace(Some(process));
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
    /// Adds a process that has a connection to NATS but no tasks, and returns its index.
    pub fn add_process(&mut self, service: Service) -> usize {
        self.processes.push(Process {
            service,
            socket: Socket::default(),
            skew: 0,
            api: None,
            stop: CancellationToken::new(),
            death: CancellationToken::new(),
        });
        self.processes.len() - 1
    }

    pub fn live_processes(&self, service: Service) -> Vec<usize> {
        let lives = |process: &Process| process.service == service && process.socket.link_state != LinkState::Dead;
        (0..self.processes.len()).filter(|process| lives(&self.processes[*process])).collect()
    }

    /// Kills a process. Any of its tasks that are not aborted keep running, but cannot reach anything.
    pub fn kill(&mut self, process: usize) {
        self.set_link_state(process, LinkState::Dead);
        self.broker.stop_following(process);
        self.processes[process].death.cancel();
        self.processes[process].api = None;
    }
}

impl Cluster {
    pub fn start_all(&self) {
        for service in [Service::Recorder, Service::Scheduler, Service::Executor, Service::Ingress] {
            let is_sole = self.sole && matches!(service, Service::Recorder | Service::Scheduler);
            let instances = if is_sole { 1 } else { random::pick(&[1, 2]) };
            for _ in 0..instances {
                self.start(service);
            }
        }
    }

    pub fn start(&self, service: Service) {
        let process = world(|world| world.add_process(service));
        tracing::info!("#{process} is a new {}", service.name());
        let work = self.serve(process, service);
        spawn_in(process, async move {
            let result = work.await.with_context(|| format!("a {} has ended", service.name()));
            world(|world| {
                world.check(result);
                world.kill(process);
            });
        });
    }

    fn serve(&self, process: usize, service: Service) -> BoxFuture<'static, anyhow::Result<()>> {
        let Self { store, limits, sole } = self.clone();
        let bus = Bus::over(Arc::new(Connection(process)), service);
        let readiness = Readiness::default();
        let stop = world(|world| world.processes[process].stop.clone());
        let ready = readiness.flag();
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
                    slots: random::pick(&[1, 2, 4, 64]),
                    drain_timeout: random::duration(8000),
                    egress_allow: None,
                    sandbox_bytes: None,
                    host: Some(Arc::new(SimulatedHost(process))),
                };
                stepwell_executor::run(bus, settings, ready, stop).boxed()
            }
            _ => {
                let key = ApiKey::new(ApiKey::hash(client::KEY), client::ORGANIZATION.into(), Role::Admin);
                let settings = stepwell_ingress::Settings {
                    builder: Box::new(|sources, _| std::future::ready(Ok(project::built(sources))).boxed()),
                    waiting_callers: random::pick(&[1, 1000]),
                    public_url: None,
                    first_keys: vec![ApiKey { platform_admin: true, ..key }],
                    vault,
                    signing_key: project::SIGNING_KEY.clone(),
                };
                let stopping = stop.clone();
                let serve = move |api| async move {
                    world(|world| world.processes[process].api = Some(api));
                    stopping.cancelled().await;
                };
                stepwell_ingress::run(bus, settings, ready, stop, serve).boxed()
            }
        }
    }
}
