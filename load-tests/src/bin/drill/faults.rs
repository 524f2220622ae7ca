//! Injects faults into the production topology, under steady traffic.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use stepwell_model::Timestamp;
use stepwell_testbed::Signal;
use tokio::time::sleep;

use crate::environment::{Environment, Fault};

/// This time is longer than every lease, and longer than an executor may stay silent.
const DOWN_FOR: Duration = Duration::from_secs(9);
const FAILOVER_MAX: Duration = Duration::from_secs(10);
const STORM_MAX: Duration = Duration::from_secs(3600);

pub async fn each_kind(mut environment: Environment) -> Result<()> {
    println!("{:<30} accepting again after", "fault");
    for index in 0..7 + usize::from(environment.store.is_some()) {
        let cluster = &environment.cluster;
        let (name, fault) = match index {
            0 => ("kill an executor", Fault::Kill(cluster.all("executor")[0])),
            1 => ("kill an ingress", Fault::Kill(cluster.all("ingress")[0])),
            2 => ("kill the active recorder", Fault::Kill(cluster.active_recorder().await)),
            3 => ("kill the leading scheduler", Fault::Kill(cluster.leader(0).await)),
            4 => ("freeze the leading scheduler", Fault::Freeze(cluster.leader(0).await)),
            5 => ("kill the journal's NATS server", Fault::Kill(cluster.stream_leader("JOURNAL_0").await)),
            6 => ("kill WORK's NATS server", Fault::Kill(cluster.stream_leader("WORK").await)),
            _ => ("kill the store", Fault::KillStore),
        };
        let started_at = environment.inject(fault);
        sleep(DOWN_FOR).await;
        environment.undo(fault)?;
        environment.wait_for_recovery().await;
        let pause = environment.traffic.pause_after(started_at).await;
        println!("{name:<30} {:>6.1} s", pause.as_secs_f64());
        ensure!(pause <= FAILOVER_MAX || !name.contains("scheduler"), "that is over {FAILOVER_MAX:?}");
    }
    environment.traffic.verify(None).await.map(drop)
}

/// Injects random faults. Up to three processes are affected at a time, and at most one of them is a NATS server.
pub async fn storm(mut environment: Environment, seed: u64, faults: usize, runs: usize) -> Result<()> {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
    let started_at = Instant::now();
    // Each active fault is paired with the time at which it is undone.
    let mut active = Vec::<(Instant, Fault)>::new();
    let mut counts_by_kind = BTreeMap::<String, usize>::new();
    let mut count = 0;
    while count < faults || environment.traffic.accepted() < runs {
        ensure!(started_at.elapsed() < STORM_MAX, "the storm has not had its runs within {STORM_MAX:?}");
        sleep(Duration::from_millis(random.random_range(500..4000))).await;
        for (_, fault) in Vec::from_iter(active.extract_if(.., |(until, _)| *until <= Instant::now())) {
            environment.undo(fault)?;
        }
        let members = &environment.cluster.members;
        let target = random.random_range(0..members.len());
        let candidates = [Fault::Kill(target), Fault::Freeze(target), Fault::CutOff(target)];
        let fault = *candidates[..2 + usize::from(members[target].machine.is_some())]
            .choose(&mut random)
            .expect("there are some");
        let fault = if environment.store.is_some() && random.random_ratio(1, 30) { Fault::KillStore } else { fault };
        let kind = |fault: Fault| fault.target().map_or("store", |target| &members[target].kind);
        let conflicts =
            |(_, other): &(_, Fault)| other.target() == fault.target() || [kind(*other), kind(fault)] == ["nats"; 2];
        // The last condition spreads the faults evenly over the runs.
        if active.len() < 3 && !active.iter().any(conflicts) && environment.traffic.accepted() * faults >= runs * count
        {
            let name = format!("{fault:?}");
            *counts_by_kind
                .entry(format!("{} {}", name.split('(').next().unwrap_or_default(), kind(fault)))
                .or_default() += 1;
            active.push((environment.inject(fault) + Duration::from_millis(random.random_range(0..9000)), fault));
            count += 1;
            if count % 10 == 0 {
                println!(
                    "{:>5} s: {count} faults, {} runs",
                    started_at.elapsed().as_secs(),
                    environment.traffic.accepted()
                );
            }
        }
    }
    for (_, fault) in active {
        environment.undo(fault)?;
    }
    environment.wait_for_recovery().await;
    println!("{count} faults: {counts_by_kind:?}");
    environment.traffic.verify(None).await.map(drop)
}

/// Kills all NATS servers, awaits `meanwhile`, and restarts the servers. Returns the time of the restart.
async fn stop_nats(environment: &mut Environment, meanwhile: impl Future<Output = Result<()>>) -> Result<Instant> {
    let faults = Vec::from_iter(environment.cluster.all("nats").into_iter().map(Fault::Kill));
    for fault in &faults {
        environment.inject(*fault);
    }
    meanwhile.await?;
    for fault in faults {
        environment.undo(fault)?;
    }
    let restarted_at = Instant::now();
    environment.wait_for_recovery().await;
    Ok(restarted_at)
}

pub async fn outage(mut environment: Environment) -> Result<()> {
    let wait = async {
        sleep(Duration::from_secs(120)).await;
        Ok(())
    };
    let restarted_at = stop_nats(&mut environment, wait).await?;
    println!("Runs were accepted {:.1?} after NATS was back.", environment.traffic.pause_after(restarted_at).await);
    ensure!(environment.traffic.verify(None).await? == 0, "runs were restarted though no executor died");
    Ok(())
}

pub async fn wipe(mut environment: Environment) -> Result<()> {
    let folder = environment.cluster.folder.path().join("nats-data");
    stop_nats(&mut environment, async { Ok(std::fs::remove_dir_all(folder)?) }).await?;
    let findings = environment.cluster.run("admin", &["doctor"]).await.out;
    let report = findings.lines().find(|line| line.contains("lost its data")).context("doctor reports no loss")?;
    println!("{report}");
    let times: Vec<Timestamp> = report.split([' ', ';']).filter_map(|word| word.parse().ok()).collect();
    environment.traffic.verify(Some(times[0]..times[1])).await.map(drop)
}

pub async fn clock(mut environment: Environment) -> Result<()> {
    let library = PathBuf::from(format!("/usr/lib/{}-linux-gnu/faketime/libfaketimeMT.so.1", std::env::consts::ARCH));
    ensure!(library.exists(), "there is no {}; install Debian's faketime", library.display());
    let folder = environment.cluster.folder.path().to_owned();
    let mut clocks = Vec::new();
    for index in environment.cluster.all("nats").len()..environment.cluster.members.len() {
        let member = &mut environment.cluster.members[index];
        let file = folder.join(format!("clock-{index}"));
        // The base offset is positive, because the library also shifts CPU-time clocks, which must not go below zero.
        std::fs::write(&file, "+20")?;
        member.command.env("LD_PRELOAD", &library).env("FAKETIME_TIMESTAMP_FILE", &file);
        member.command.env("FAKETIME_CACHE_DURATION", "1").env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
        restart_gracefully(&mut environment, index).await;
        clocks.push(file);
    }
    for jump in ["+40", "+0"] {
        for file in &clocks {
            std::fs::write(file, jump)?;
            sleep(Duration::from_secs(3)).await;
            std::fs::write(file, "+20")?;
        }
        environment.wait_for_recovery().await;
    }
    ensure!(environment.traffic.verify(None).await? == 0, "runs were restarted though no executor died");
    Ok(())
}

pub async fn rolling(mut environment: Environment) -> Result<()> {
    for index in 0..environment.cluster.members.len() {
        let started_at = Instant::now();
        restart_gracefully(&mut environment, index).await;
        let pause = environment.traffic.longest_pause_since(started_at);
        println!(
            "{:<10} longest pause in accepting: {:.1} s",
            environment.cluster.members[index].kind,
            pause.as_secs_f64()
        );
    }
    ensure!(environment.traffic.verify(None).await? == 0, "runs were restarted though no executor died");
    Ok(())
}

async fn restart_gracefully(environment: &mut Environment, index: usize) {
    let member = &mut environment.cluster.members[index];
    member.process.signal(Signal::TERM);
    member.process.exit().await;
    member.restart();
    environment.wait_for_recovery().await;
}
