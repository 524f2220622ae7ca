//! Drills on real processes, judged from outside. `cargo xtask drill` builds the engine and runs this.

mod disk;
mod faults;
mod hostile;
mod overload;
mod retention;
mod scaling;
mod stage;
mod traffic;
mod verdict;

use std::path::PathBuf;

use clap::{Parser, ValueEnum};
use stepwell_load_tests::cql_node;
use stepwell_testbed::machine;

use stage::Stage;

/// Runs the engine through faults and hostile use, and judges it from outside.
#[derive(Parser)]
#[command(bin_name = "cargo xtask drill")]
struct Options {
    #[arg(default_value = "faults")]
    drills: Vec<Drill>,
    /// Of the drills on three NATS servers and two of each service
    #[arg(long, default_value = "cql")]
    store: Store,
    /// Starts a second, in those drills
    #[arg(long, default_value_t = 200)]
    rate: u32,
    /// A storm goes on until it has had this many faults
    #[arg(long, default_value_t = 20)]
    faults: usize,
    /// And until this many runs were accepted
    #[arg(long, default_value_t = 0)]
    runs: usize,
    /// Of a storm's choices
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// A folder on a real disk
    #[arg(long, default_value = "/var/tmp")]
    data: PathBuf,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Store {
    Cql,
    Sqlite,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Drill {
    /// Kill each kind of process in turn, the store too, and freeze the leading scheduler past its lease
    Faults,
    /// Kill, freeze and cut off processes at random, several at a time. Needs Linux's namespaces
    Storm,
    /// Keep all of NATS down for two minutes
    Outage,
    /// Delete all of NATS's data
    Wipe,
    /// Set each service's clock forward and back. Needs libfaketime
    Clock,
    /// Stop and start each process in turn, as for an upgrade
    Rolling,
    /// Fill the disk of `stepwell dev`. Needs Linux's namespaces
    Disk,
    /// Offer ten times what `stepwell dev` can serve, through HTTP and through NATS
    Overload,
    /// Have 100,000 timers fall due at once
    Timers,
    /// Hold thousands of connections that stall
    Stalls,
    /// Run code that loops, hoards and floods, beside healthy runs
    Runaway,
    /// Compare one executor with four, on steps that wait for slow requests
    Scaling,
    /// See that the disk and the memory level off under a short retention
    Retention,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let Options { drills, store, rate, faults, runs, seed, data } = Options::parse();
    if drills.iter().any(|drill| matches!(drill, Drill::Storm | Drill::Disk)) {
        // There is no way out from there.
        stepwell_testbed::nats_server().await;
        (store == Store::Cql && drills != [Drill::Disk]).then(stepwell_cql_node::install).transpose()?;
        machine::isolate();
    }
    for drill in drills {
        println!("== {drill:?}");
        let node = || (store == Store::Cql).then(|| cql_node(&data)).transpose();
        let stage = async || Stage::set(&data, node()?, rate).await;
        match drill {
            Drill::Faults => faults::each_kind(stage().await?).await?,
            Drill::Storm => faults::storm(stage().await?, seed, faults, runs).await?,
            Drill::Outage => faults::outage(stage().await?).await?,
            Drill::Wipe => faults::wipe(stage().await?).await?,
            Drill::Clock => faults::clock(stage().await?).await?,
            Drill::Rolling => faults::rolling(stage().await?).await?,
            Drill::Disk => disk::run().await?,
            Drill::Overload => overload::run(&data).await?,
            Drill::Timers => overload::timers(&data).await?,
            Drill::Stalls => hostile::stalls(&data).await?,
            Drill::Runaway => hostile::runaway(&data).await?,
            Drill::Scaling => scaling::run(&data, node()?.as_ref()).await?,
            Drill::Retention => retention::run(&data).await?,
        }
    }
    Ok(())
}
