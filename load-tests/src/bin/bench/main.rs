//! Benchmarks. `cargo xtask bench` builds the engine and runs this program.

mod each;
mod footprint;
mod over_nats;
mod queue;
mod shard;
mod soak;
mod waits;
mod wide;

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::Context as _;
use clap::{Parser, ValueEnum};
use stepwell_cql_node::Node;
use stepwell_testbed::{Api, Ledger, Process};

use stepwell_load_tests::sample::{self, Load};
use stepwell_load_tests::{TWO_OF_EACH, cql_node, dev, over_http, topology};

/// Starts the engine on empty storage with default settings, drives it, and checks every result.
#[derive(Parser)]
#[command(bin_name = "cargo xtask bench")]
struct Options {
    /// The benchmarks to run
    #[arg(default_value = "steps3")]
    workloads: Vec<Workload>,
    /// How runs are started, for the workloads that measure a rate
    #[arg(long, value_delimiter = ',', default_value = "http,nats")]
    over: Vec<Transport>,
    /// The SDKs whose workers run tasks3
    #[arg(long, value_delimiter = ',', default_value = "rust,typescript,python")]
    sdk: Vec<String>,
    /// The deployment to measure
    #[arg(long, default_value = "dev")]
    on: Stack,
    /// The number of concurrent callers, each with one start in flight
    #[arg(long, default_value_t = 512)]
    callers: usize,
    /// For how many seconds runs are started
    #[arg(long, default_value_t = 10)]
    seconds: u64,
    /// The number of runs for the sleepers workload
    #[arg(long, default_value_t = 1_000_000)]
    runs: usize,
    /// The length of the padding in each input
    #[arg(long, default_value_t = 180)]
    pad: usize,
    /// A folder on the disk that is to be measured
    #[arg(long, default_value = "/var/tmp")]
    data: PathBuf,
}

impl Options {
    fn load(&self) -> Load {
        Load { pad: "x".repeat(self.pad), callers: self.callers, ..Load::standard(Duration::from_secs(self.seconds)) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Workload {
    /// Three steps in a row
    Steps3,
    /// Three steps in a row, written as a flow
    Flow3,
    /// Three tasks in a row, through the worker of each SDK
    Tasks3,
    /// A flow's forEach over 1,000 and 10,000 items
    Each,
    /// A hundred steps in a row
    Steps100,
    /// A hundred steps at once
    Fanout,
    /// Three steps in a row, each with a POST that has an idempotency key
    Http3,
    /// Long histories, children, signals, updates, queries, state, batches and events, over HTTP
    Waits,
    /// 50,000 triggers under a concurrency limit, beside another workflow
    Line,
    /// Three steps in a row, from triggers that have piled up in NATS
    Backlog,
    /// The time to the first result, and the memory when idle
    Startup,
    /// The memory of many sleeping runs, and a restart with them
    Sleepers,
    /// A long run at four fifths of the peak rate of steps3, and then a list with each filter
    Soak,
    /// Large values, zod, long histories, deploys, the CLI, and many workflows and organizations
    Wide,
    /// The CPU time of each service for a run of steps3
    Costs,
    /// The rate of one shard, with stand-ins for the ingress and the executor
    Shard,
}

impl Workload {
    /// Returns whether the workload measures runs per second. The other workloads drive the engine in their own ways.
    fn measures_rate(&self) -> bool {
        matches!(self, Self::Steps3 | Self::Flow3 | Self::Tasks3 | Self::Steps100 | Self::Fanout | Self::Http3)
    }
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Transport {
    Http,
    Webhook,
    Nats,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Stack {
    /// `stepwell dev`, on SQLite
    Dev,
    /// `stepwell dev`, on a CQL node
    DevCql,
    /// Three NATS servers with TLS, a CQL node, and two of each service
    Cluster,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    if options.workloads.iter().any(Workload::measures_rate) {
        println!("{}", sample::HEADER);
    }
    for &workload in &options.workloads {
        let data = &options.data;
        let load = options.load();
        let node = || (options.on != Stack::Dev).then(|| cql_node(data)).transpose();
        let dev_on = async |node: &Option<Node>| dev(data, node.as_ref().map(|node| node.url("bench")), &[]).await;
        let variants = match workload {
            Workload::Tasks3 => options.sdk.iter().map(|sdk| (Transport::Http, Some(sdk.as_str()))).collect(),
            _ if workload.measures_rate() => options.over.iter().map(|transport| (*transport, None)).collect(),
            _ => vec![(Transport::Http, None)],
        };
        for variant in variants {
            let node = node()?;
            match workload {
                Workload::Startup => footprint::startup(data).await?,
                Workload::Costs => shard::costs(data, &load).await?,
                Workload::Shard => shard::ceiling(data, &load).await?,
                Workload::Sleepers => footprint::sleepers(dev_on(&node).await?, options.runs).await?,
                Workload::Soak => soak::run(&dev_on(&node).await?, load.clone()).await?,
                Workload::Wide => wide::run(&mut dev_on(&node).await?).await?,
                Workload::Backlog => {
                    let dev = dev_on(&node).await?;
                    let timings = over_nats::drive_backlog(&dev, &load).await?;
                    println!(
                        "{} triggers from a backlog: {:.0} runs a second",
                        timings.latencies.len(),
                        timings.rate()
                    );
                }
                _ if options.on == Stack::Cluster => {
                    let cluster = topology(data, 3, node.as_ref(), &TWO_OF_EACH).await?;
                    let scheduler = cluster.leader(0).await;
                    let nats = cluster.publisher("default").await;
                    measure(&options, workload, variant, &cluster.api(), &cluster.members[scheduler].monitor, nats)
                        .await?;
                }
                _ => {
                    let dev = dev_on(&node).await?;
                    measure(&options, workload, variant, &dev.api, &dev.api, dev.publisher().await).await?;
                }
            }
        }
    }
    Ok(())
}

async fn measure(
    options: &Options,
    workload: Workload,
    (transport, sdk): (Transport, Option<&str>),
    api: &Api,
    scheduler: &Api,
    nats: async_nats::jetstream::Context,
) -> anyhow::Result<()> {
    match workload {
        Workload::Waits => return waits::run(api).await,
        Workload::Each => return each::run(api).await,
        Workload::Line => return queue::run(api, scheduler, &nats).await,
        _ => {}
    }
    let sink = Ledger::start().await;
    let _worker = sdk.map(|sdk| worker(api, sdk, options.callers)).transpose()?;
    let load = Load {
        workflow: format!("{workload:?}").to_lowercase(),
        adds: if matches!(workload, Workload::Steps3 | Workload::Flow3 | Workload::Http3 | Workload::Tasks3) {
            3
        } else {
            100
        },
        sink: matches!(workload, Workload::Http3).then(|| (sink.url.clone(), 0)),
        ..options.load()
    };
    let drive = async {
        match transport {
            Transport::Http => over_http::drive(api, &load).await,
            Transport::Webhook => over_http::drive_webhook(api, &load).await,
            Transport::Nats => over_nats::drive(api, scheduler, &nats, &load).await,
        }
    };
    let label = sdk.map_or_else(|| format!("{transport:?}").to_uppercase(), str::to_owned);
    println!("{}", sample::measure(api, scheduler, drive).await?.row(&load, &label));
    Ok(())
}

fn worker(api: &Api, sdk: &str, concurrency: usize) -> anyhow::Result<Process> {
    let drivers =
        std::env::var_os("STEPWELL_TEST_SDKS").context("only `cargo xtask bench tasks3` installs the SDKs")?;
    let mut command = Command::new(PathBuf::from(drivers).join(sdk));
    command.env("STEPWELL_URL", &api.url).env("STEPWELL_API_KEY", &api.key).env("NO_PROXY", "*");
    Ok(Process::spawn(command.args(["worker", &concurrency.to_string()])))
}
