//! Drills on the production topology, as processes. `cargo xtask drill` builds the engine and runs this.

mod faults;
mod retention;
mod scaling;
mod traffic;

use std::path::PathBuf;

use clap::{Parser, ValueEnum};

/// Starts three NATS servers, a CQL node and the services, and judges them from outside.
#[derive(Parser)]
#[command(bin_name = "cargo xtask drill")]
struct Options {
    #[arg(default_values = ["faults", "scaling"])]
    drills: Vec<Drill>,
    /// A folder on a real disk
    #[arg(long, default_value = "/var/tmp")]
    data: PathBuf,
}

#[derive(Clone, Copy, ValueEnum)]
enum Drill {
    /// Under load, kill each kind of process in turn, and freeze the leading scheduler past its lease
    Faults,
    /// Under load, keep all of NATS down for two minutes
    Outage,
    /// Compare one executor with four, on steps that wait for slow requests
    Scaling,
    /// Under load on `stepwell dev` with a short retention, see that the disk and the memory level off
    Retention,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let Options { drills, data } = Options::parse();
    for drill in drills {
        let node = || stepwell_load_tests::cql_node(&data);
        match drill {
            Drill::Faults => faults::run(&data, node()?, &faults::EACH_KIND).await?,
            Drill::Outage => faults::run(&data, node()?, &[faults::Fault::NatsDown]).await?,
            Drill::Scaling => scaling::run(&data, &node()?).await?,
            Drill::Retention => retention::run(&data).await?,
        }
    }
    Ok(())
}
