//! Faults in the production topology, under steady traffic.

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

use crate::stage::{Harm, Stage};

/// Past every lease and every executor's allowed silence.
const DOWN_FOR: Duration = Duration::from_secs(9);
const FAILOVER_MAX: Duration = Duration::from_secs(10);
const STORM_MAX: Duration = Duration::from_secs(3600);

pub async fn each_kind(mut stage: Stage) -> Result<()> {
    println!("{:<30} accepting again after", "fault");
    for fault in 0..7 + usize::from(stage.store.is_some()) {
        let cluster = &stage.cluster;
        let (name, harm) = match fault {
            0 => ("kill an executor", Harm::Kill(cluster.all("executor")[0])),
            1 => ("kill an ingress", Harm::Kill(cluster.all("ingress")[0])),
            2 => ("kill the active recorder", Harm::Kill(cluster.active_recorder().await)),
            3 => ("kill the leading scheduler", Harm::Kill(cluster.leader(0).await)),
            4 => ("freeze the leading scheduler", Harm::Freeze(cluster.leader(0).await)),
            5 => ("kill the journal's NATS server", Harm::Kill(cluster.stream_leader("JOURNAL_0").await)),
            6 => ("kill WORK's NATS server", Harm::Kill(cluster.stream_leader("WORK").await)),
            _ => ("kill the store", Harm::KillStore),
        };
        let began = stage.inflict(harm);
        sleep(DOWN_FOR).await;
        stage.undo(harm)?;
        stage.recovers().await;
        let pause = stage.traffic.pause_after(began).await;
        println!("{name:<30} {:>6.1} s", pause.as_secs_f64());
        ensure!(pause <= FAILOVER_MAX || !name.contains("scheduler"), "that is over {FAILOVER_MAX:?}");
    }
    stage.traffic.judge(None).await.map(drop)
}

/// Up to three parts are harmed at a time, and of those at most one NATS server.
pub async fn storm(mut stage: Stage, seed: u64, faults: usize, runs: usize) -> Result<()> {
    let (mut random, began) = (Xoshiro256PlusPlus::seed_from_u64(seed), Instant::now());
    let (mut open, mut tally, mut count) = (Vec::<(Instant, Harm)>::new(), BTreeMap::<String, usize>::new(), 0);
    while count < faults || stage.traffic.accepted() < runs {
        ensure!(began.elapsed() < STORM_MAX, "the storm has not had its runs within {STORM_MAX:?}");
        sleep(Duration::from_millis(random.random_range(500..4000))).await;
        for (_, harm) in Vec::from_iter(open.extract_if(.., |(until, _)| *until <= Instant::now())) {
            stage.undo(harm)?;
        }
        let members = &stage.cluster.members;
        let victim = random.random_range(0..members.len());
        let harms = [Harm::Kill(victim), Harm::Freeze(victim), Harm::CutOff(victim)];
        let harm =
            *harms[..2 + usize::from(members[victim].machine.is_some())].choose(&mut random).expect("there are some");
        let harm = if stage.store.is_some() && random.random_ratio(1, 30) { Harm::KillStore } else { harm };
        let kind = |harm: Harm| harm.victim().map_or("store", |victim| &members[victim].kind);
        let is_taken =
            |(_, other): &(_, Harm)| other.victim() == harm.victim() || [kind(*other), kind(harm)] == ["nats"; 2];
        // The faults are spread over the runs.
        if open.len() < 3 && !open.iter().any(is_taken) && stage.traffic.accepted() * faults >= runs * count {
            let name = format!("{harm:?}");
            *tally.entry(format!("{} {}", name.split('(').next().unwrap_or_default(), kind(harm))).or_default() += 1;
            open.push((stage.inflict(harm) + Duration::from_millis(random.random_range(0..9000)), harm));
            count += 1;
            if count % 10 == 0 {
                println!("{:>5} s: {count} faults, {} runs", began.elapsed().as_secs(), stage.traffic.accepted());
            }
        }
    }
    open.into_iter().try_for_each(|(_, harm)| stage.undo(harm))?;
    stage.recovers().await;
    println!("{count} faults: {tally:?}");
    stage.traffic.judge(None).await.map(drop)
}

/// Gives when the servers were started again.
async fn stop_nats(stage: &mut Stage, meanwhile: impl Future<Output = Result<()>>) -> Result<Instant> {
    let harms = Vec::from_iter(stage.cluster.all("nats").into_iter().map(Harm::Kill));
    harms.iter().for_each(|harm| _ = stage.inflict(*harm));
    meanwhile.await?;
    harms.into_iter().try_for_each(|harm| stage.undo(harm))?;
    let back = Instant::now();
    stage.recovers().await;
    Ok(back)
}

pub async fn outage(mut stage: Stage) -> Result<()> {
    let wait = async {
        sleep(Duration::from_secs(120)).await;
        Ok(())
    };
    let back = stop_nats(&mut stage, wait).await?;
    println!("Runs were accepted {:.1?} after NATS was back.", stage.traffic.pause_after(back).await);
    ensure!(stage.traffic.judge(None).await? == 0, "runs were restarted though no executor died");
    Ok(())
}

pub async fn wipe(mut stage: Stage) -> Result<()> {
    let folder = stage.cluster.folder.path().join("nats-data");
    stop_nats(&mut stage, async { Ok(std::fs::remove_dir_all(folder)?) }).await?;
    let findings = stage.cluster.run("admin", &["doctor"]).await.out;
    let report = findings.lines().find(|line| line.contains("lost its data")).context("doctor reports no loss")?;
    println!("{report}");
    let times: Vec<Timestamp> = report.split([' ', ';']).filter_map(|word| word.parse().ok()).collect();
    stage.traffic.judge(Some(times[0]..times[1])).await.map(drop)
}

pub async fn clock(mut stage: Stage) -> Result<()> {
    let library = PathBuf::from(format!("/usr/lib/{}-linux-gnu/faketime/libfaketimeMT.so.1", std::env::consts::ARCH));
    ensure!(library.exists(), "there is no {}; install Debian's faketime", library.display());
    let (folder, mut clocks) = (stage.cluster.folder.path().to_owned(), Vec::new());
    for place in stage.cluster.all("nats").len()..stage.cluster.members.len() {
        let (member, file) = (&mut stage.cluster.members[place], folder.join(format!("clock-{place}")));
        // The library shifts clocks of CPU time too, which must not go below zero.
        std::fs::write(&file, "+20")?;
        member.command.env("LD_PRELOAD", &library).env("FAKETIME_TIMESTAMP_FILE", &file);
        member.command.env("FAKETIME_CACHE_DURATION", "1").env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
        replace(&mut stage, place).await;
        clocks.push(file);
    }
    for jump in ["+40", "+0"] {
        for file in &clocks {
            std::fs::write(file, jump)?;
            sleep(Duration::from_secs(3)).await;
            std::fs::write(file, "+20")?;
        }
        stage.recovers().await;
    }
    ensure!(stage.traffic.judge(None).await? == 0, "runs were restarted though no executor died");
    Ok(())
}

pub async fn rolling(mut stage: Stage) -> Result<()> {
    for place in 0..stage.cluster.members.len() {
        let began = Instant::now();
        replace(&mut stage, place).await;
        let pause = stage.traffic.longest_pause_since(began);
        println!("{:<10} longest pause in accepting: {:.1} s", stage.cluster.members[place].kind, pause.as_secs_f64());
    }
    ensure!(stage.traffic.judge(None).await? == 0, "runs were restarted though no executor died");
    Ok(())
}

async fn replace(stage: &mut Stage, place: usize) {
    let member = &mut stage.cluster.members[place];
    member.process.signal(Signal::TERM);
    member.process.exit().await;
    member.restart();
    stage.recovers().await;
}
