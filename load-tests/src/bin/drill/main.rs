//! Failure drills on real processes, which are checked from the outside. `cargo xtask drill` builds the engine and runs
//! this program.

mod disk;
mod environment;
mod faults;
mod hostile;
mod invariants;
mod overload;
mod retention;
mod scaling;
mod traffic;

use std::path::PathBuf;

use clap::{Parser, ValueEnum};
use stepwell_load_tests::cql_node;
use stepwell_testbed::machine;

use environment::Environment;

/// Runs the engine through faults and hostile use, and checks its behaviour from the outside.
#[derive(Parser)]
#[command(bin_name = "cargo xtask drill")]
struct Options {
    /// The drills to run
    #[arg(default_value = "faults")]
    drills: Vec<Drill>,
    /// The store for the drills that use three NATS servers and two of each service
    #[arg(long, default_value = "cql")]
    store: Store,
    /// The number of runs to start each second, in the drills that use that topology
    #[arg(long, default_value_t = 200)]
    rate: u32,
    /// A storm continues until it has injected this many faults
    #[arg(long, default_value_t = 20)]
    faults: usize,
    /// A storm also continues until this many runs were accepted
    #[arg(long, default_value_t = 0)]
    runs: usize,
    /// The seed for a storm's random choices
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
    /// Run code that loops forever, hoards memory and floods the log, beside healthy runs
    Runaway,
    /// Compare one executor with four, on steps that wait for slow requests
    Scaling,
    /// Check that disk and memory use level off under a short retention
    Retention,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let Options { drills, store, rate, faults, runs, seed, data } = Options::parse();
    if drills.iter().any(|drill| matches!(drill, Drill::Storm | Drill::Disk)) {
        // Everything is installed first, because the isolated network cannot reach the outside.
        stepwell_testbed::nats_server().await;
        if store == Store::Cql && drills != [Drill::Disk] {
            stepwell_cql_node::install()?;
        }
        machine::isolate();
    }
    for drill in drills {
        println!("== {drill:?}");
        let node = || (store == Store::Cql).then(|| cql_node(&data)).transpose();
        let environment = async || Environment::start(&data, node()?, rate).await;
        match drill {
            Drill::Faults => faults::each_kind(environment().await?).await?,
            Drill::Storm => faults::storm(environment().await?, seed, faults, runs).await?,
            Drill::Outage => faults::outage(environment().await?).await?,
            Drill::Wipe => faults::wipe(environment().await?).await?,
            Drill::Clock => faults::clock(environment().await?).await?,
            Drill::Rolling => faults::rolling(environment().await?).await?,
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
