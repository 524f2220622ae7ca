//! What goes wrong during a storm. Each fault undoes itself.

use std::time::Duration;

use stepwell_bus::Service;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use crate::dice;
use crate::network::{Line, Weather};
use crate::parties::Deployment;
use crate::world::{elapsed, world};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Crash,
    /// With SIGTERM.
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

/// Returns once all is well again. Each storm has only some kinds of faults.
pub async fn storm(deployment: &Deployment, length: Duration) {
    // A wipe excuses much, so most storms have none.
    let is_in = |fault: &Fault| dice::one_in(if *fault == Fault::NatsWiped { 6 } else { 2 });
    let kinds = Vec::from_iter(ALL.into_iter().filter(is_in).chain([Fault::Crash]));
    let (end, gap, mut faults) = (Instant::now() + length, dice::pick(&[500, 2000, 5000]), JoinSet::new());
    while Instant::now() < end {
        faults.spawn(inflict(dice::pick(&kinds), dice::pick(&SERVICES), deployment.clone()));
        sleep(Duration::from_millis(dice::below(gap * 2))).await;
    }
    faults.join_all().await;
}

async fn inflict(fault: Fault, service: Service, deployment: Deployment) {
    // Most are about as long as a lease, or as the silence that is taken for death.
    let length = if dice::one_in(3) { dice::time(4000) } else { Duration::from_millis(3500 + dice::below(6000)) };
    let Some(party) = victim(service).await else { return };
    tracing::info!("{fault:?} for {length:?}; if it takes a victim, the {} #{party}", service.name());
    world(|world| {
        world.count(format!("fault {fault:?}"));
        let spares_executors = matches!(fault, Fault::NatsDown | Fault::StoreDown | Fault::ClockJump);
        world.books.executors_were_harmed |= matches!(fault, Fault::BadNetwork | Fault::NatsWiped)
            || (service == Service::Executor && !spares_executors);
    });
    match fault {
        Fault::Crash | Fault::Restart => {
            let (stop, death) = world(|world| (world.parties[party].stop.clone(), world.parties[party].death.clone()));
            if stop.is_cancelled() {
                return;
            }
            stop.cancel();
            if fault == Fault::Restart {
                tokio::time::timeout(Duration::from_secs(10), death.cancelled()).await.ok();
            }
            world(|world| world.kill(party));
            sleep(length).await;
            deployment.start(service);
        }
        Fault::Freeze => hinder(party, Line::Frozen, length).await,
        Fault::Cut => hinder(party, Line::Cut, length).await,
        Fault::Disconnect => hinder(party, Line::Disconnected, length).await,
        Fault::ClockJump => {
            let jump = dice::millis(20_000) as i64 * dice::pick(&[-1000, 1000]);
            world(|world| world.parties[party].skew += jump);
            sleep(length).await;
            world(|world| world.parties[party].skew -= jump);
        }
        Fault::BadNetwork => {
            let [lost, repeated, late] = [(); 3].map(|()| dice::pick(&[0, 5, 20, 100]));
            world(|world| world.network.weather = Weather { lost, repeated, late });
            sleep(length).await;
            world(|world| world.network.weather = Weather::default());
        }
        Fault::NatsDown | Fault::NatsWiped => {
            world(|world| {
                world.broker.stop(fault == Fault::NatsWiped);
                world.books.has_lost_data |= fault == Fault::NatsWiped;
                world.books.wipes.extend((fault == Fault::NatsWiped).then(elapsed));
            });
            sleep(length).await;
            world(|world| {
                world.broker.is_down = false;
                (0..world.parties.len()).for_each(|party| world.release(party));
            });
        }
        Fault::StoreDown => {
            world(|world| world.store_down_until = world.store_down_until.max(elapsed() + length));
            sleep(length).await;
        }
    }
}

/// Half of the faults lie in wait for a request, since the most can go wrong just then.
async fn victim(service: Service) -> Option<usize> {
    let (mut senders, patience) = (world(|world| world.sender.subscribe()), Duration::from_secs(dice::pick(&[0, 3])));
    let is_ambush = tokio::time::timeout(patience, senders.changed()).await.is_ok();
    let (living, sender) = (world(|world| world.living(service)), *senders.borrow());
    if is_ambush && living.contains(&sender) { Some(sender) } else { (!living.is_empty()).then(|| dice::pick(&living)) }
}

async fn hinder(party: usize, line: Line, length: Duration) {
    world(|world| world.set_line(party, line));
    sleep(length).await;
    world(|world| {
        if length > Duration::from_millis(1500) {
            world.broker.stop_following(party);
        }
        world.set_line(party, Line::Up);
    });
}
