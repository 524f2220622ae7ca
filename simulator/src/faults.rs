//! Injects faults into a simulation. Each fault ends by itself.

use std::time::Duration;

use stepwell_bus::Service;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use crate::network::{FaultRates, LinkState};
use crate::processes::Cluster;
use crate::random;
use crate::world::{elapsed, world};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Crash,
    /// A graceful restart, as with SIGTERM.
    Restart,
    Freeze,
    Cut,
    Disconnect,
    ClockJump,
    BadNetwork,
    NatsDown,
    NatsWiped,
    StoreDown,
}

pub const ALL: [Fault; 10] = [
    Fault::Crash,
    Fault::Restart,
    Fault::Freeze,
    Fault::Cut,
    Fault::Disconnect,
    Fault::ClockJump,
    Fault::BadNetwork,
    Fault::NatsDown,
    Fault::NatsWiped,
    Fault::StoreDown,
];

const SERVICES: [Service; 6] =
    [Service::Executor, Service::Executor, Service::Scheduler, Service::Scheduler, Service::Recorder, Service::Ingress];

/// Injects faults for `length`, and returns once all of them have ended. Each call uses only some kinds of faults.
pub async fn inject_for(cluster: &Cluster, length: Duration) {
    // A wipe relaxes many checks, so most simulations have none.
    let is_enabled = |fault: &Fault| random::one_in(if *fault == Fault::NatsWiped { 6 } else { 2 });
    let kinds = Vec::from_iter(ALL.into_iter().filter(is_enabled).chain([Fault::Crash]));
    let end = Instant::now() + length;
    let gap = random::pick(&[500, 2000, 5000]);
    let mut faults = JoinSet::new();
    while Instant::now() < end {
        faults.spawn(inject(random::pick(&kinds), random::pick(&SERVICES), cluster.clone()));
        sleep(Duration::from_millis(random::below(gap * 2))).await;
    }
    faults.join_all().await;
}

async fn inject(fault: Fault, service: Service, cluster: Cluster) {
    // Most faults last about as long as a lease, or as the silence after which an executor counts as dead.
    let length =
        if random::one_in(3) { random::duration(4000) } else { Duration::from_millis(3500 + random::below(6000)) };
    let Some(process) = choose_target(service).await else { return };
    tracing::info!("{fault:?} for {length:?}; if it takes a victim, the {} #{process}", service.name());
    world(|world| {
        world.count(format!("fault {fault:?}"));
        let spares_executors = matches!(fault, Fault::NatsDown | Fault::StoreDown | Fault::ClockJump);
        if matches!(fault, Fault::BadNetwork | Fault::NatsWiped) || (service == Service::Executor && !spares_executors)
        {
            world.audit.executors_had_faults = true;
        }
    });
    match fault {
        Fault::Crash | Fault::Restart => {
            let (stop, death) =
                world(|world| (world.processes[process].stop.clone(), world.processes[process].death.clone()));
            if stop.is_cancelled() {
                return;
            }
            stop.cancel();
            if fault == Fault::Restart {
                tokio::time::timeout(Duration::from_secs(10), death.cancelled()).await.ok();
            }
            world(|world| world.kill(process));
            sleep(length).await;
            cluster.start(service);
        }
        Fault::Freeze => disrupt_link(process, LinkState::Frozen, length).await,
        Fault::Cut => disrupt_link(process, LinkState::Cut, length).await,
        Fault::Disconnect => disrupt_link(process, LinkState::Disconnected, length).await,
        Fault::ClockJump => {
            let jump = random::millis(20_000) as i64 * random::pick(&[-1000, 1000]);
            world(|world| world.processes[process].skew += jump);
            sleep(length).await;
            world(|world| world.processes[process].skew -= jump);
        }
        Fault::BadNetwork => {
            let [lost, repeated, late] = [(); 3].map(|()| random::pick(&[0, 5, 20, 100]));
            world(|world| world.network.fault_rates = FaultRates { lost, repeated, late });
            sleep(length).await;
            world(|world| world.network.fault_rates = FaultRates::default());
        }
        Fault::NatsDown | Fault::NatsWiped => {
            world(|world| {
                world.broker.stop(fault == Fault::NatsWiped);
                if fault == Fault::NatsWiped {
                    world.audit.has_lost_data = true;
                    world.audit.wipes.push(elapsed());
                }
            });
            sleep(length).await;
            world(|world| {
                world.broker.is_down = false;
                for process in 0..world.processes.len() {
                    world.release(process);
                }
            });
        }
        Fault::StoreDown => {
            world(|world| world.store_down_until = world.store_down_until.max(elapsed() + length));
            sleep(length).await;
        }
    }
}

/// Chooses the process that a fault hits. Half of the faults first wait for an outgoing request, because that is when
/// the most can go wrong.
async fn choose_target(service: Service) -> Option<usize> {
    let mut senders = world(|world| world.sender.subscribe());
    let max_wait = Duration::from_secs(random::pick(&[0, 3]));
    let saw_request = tokio::time::timeout(max_wait, senders.changed()).await.is_ok();
    let live_processes = world(|world| world.live_processes(service));
    let sender = *senders.borrow();
    if saw_request && live_processes.contains(&sender) {
        Some(sender)
    } else if live_processes.is_empty() {
        None
    } else {
        Some(random::pick(&live_processes))
    }
}

async fn disrupt_link(process: usize, link_state: LinkState, length: Duration) {
    world(|world| world.set_link_state(process, link_state));
    sleep(length).await;
    world(|world| {
        if length > Duration::from_millis(1500) {
            world.broker.stop_following(process);
        }
        world.set_link_state(process, LinkState::Up);
    });
}
