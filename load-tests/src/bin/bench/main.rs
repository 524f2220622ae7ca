//! Benchmarks. `cargo xtask bench` builds the engine and runs this.

mod each;
mod line;
mod over_nats;
mod waits;

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::Context as _;
use clap::{Parser, ValueEnum};
use stepwell_testbed::{Api, Ledger, Process};

use stepwell_load_tests::sample::{self, Load};
use stepwell_load_tests::{TWO_OF_EACH, cql_node, dev, over_http, topology};

/// Starts the engine on empty storage with default settings, drives it, and checks every result.
#[derive(Parser)]
#[command(bin_name = "cargo xtask bench")]
struct Options {
    #[arg(default_value = "steps3")]
    workloads: Vec<Workload>,
    #[arg(long, value_delimiter = ',', default_value = "http,nats")]
    over: Vec<Transport>,
    /// For tasks3
    #[arg(long, value_delimiter = ',', default_value = "rust,typescript,python")]
    sdk: Vec<String>,
    #[arg(long, default_value = "dev")]
    on: Stack,
    /// Each has one start in flight
    #[arg(long, default_value_t = 512)]
    callers: usize,
    /// For how long runs are started
    #[arg(long, default_value_t = 10)]
    seconds: u64,
    /// The length of the padding in each input
    #[arg(long, default_value_t = 180)]
    pad: usize,
    /// A folder on the disk that is to be measured
    #[arg(long, default_value = "/var/tmp")]
    data: PathBuf,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Workload {
    /// Three steps in a row
    Steps3,
    /// The same as a flow
    Flow3,
    /// Three tasks in a row, through the worker of each SDK
    Tasks3,
    /// A flow's forEach over 1,000 and 10,000 items
    Each,
    /// A hundred steps in a row
    Steps100,
    /// A hundred steps at once
    Fanout,
    /// Three steps in a row, each with a keyed POST
    Http3,
    /// Long histories, children, signals, updates, queries, state, batches and events, over HTTP
    Waits,
    /// 50,000 triggers under a concurrency limit, beside another workflow
    Line,
}

impl Workload {
    /// The others drive the engine in ways of their own.
    fn is_a_rate(&self) -> bool {
        !matches!(self, Self::Waits | Self::Line | Self::Each)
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
    if options.workloads.iter().any(Workload::is_a_rate) {
        println!("{}", sample::HEADER);
    }
    for &workload in &options.workloads {
        let ways = match workload {
            Workload::Tasks3 => options.sdk.iter().map(|sdk| (Transport::Http, Some(sdk.as_str()))).collect(),
            _ if workload.is_a_rate() => options.over.iter().map(|transport| (*transport, None)).collect(),
            _ => vec![(Transport::Http, None)],
        };
        for way in ways {
            let node = (options.on != Stack::Dev).then(|| cql_node(&options.data)).transpose()?;
            if let Some(node) = node.as_ref().filter(|_| options.on == Stack::Cluster) {
                let cluster = topology(&options.data, Some(node), &TWO_OF_EACH).await?;
                let scheduler = &cluster.members[cluster.leader(0).await].monitor;
                measure(&options, workload, way, &cluster.api(), scheduler, cluster.publisher("default").await).await?;
            } else {
                let dev = dev(&options.data, node.as_ref().map(|node| node.url("bench")), &[]).await?;
                measure(&options, workload, way, &dev.api, &dev.api, dev.publisher().await).await?;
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
        Workload::Line => return line::run(api, scheduler, &nats).await,
        _ => {}
    }
    let (sink, _worker) = (Ledger::start().await, sdk.map(|sdk| worker(api, sdk, options.callers)).transpose()?);
    let load = Load {
        workflow: format!("{workload:?}").to_lowercase(),
        adds: if matches!(workload, Workload::Steps3 | Workload::Flow3 | Workload::Http3 | Workload::Tasks3) {
            3
        } else {
            100
        },
        sink: matches!(workload, Workload::Http3).then(|| (sink.url.clone(), 0)),
        pad: "x".repeat(options.pad),
        callers: options.callers,
        duration: Duration::from_secs(options.seconds),
    };
    let drive = async {
        match transport {
            Transport::Http => over_http::drive(api, &load).await,
            Transport::Webhook => over_http::drive_webhook(api, &load).await,
            Transport::Nats => over_nats::drive(api, scheduler, &nats, &load).await,
        }
    };
    let way = sdk.map_or_else(|| format!("{transport:?}").to_uppercase(), str::to_owned);
    println!("{}", sample::measure(api, scheduler, drive).await?.row(&load, &way));
    Ok(())
}

fn worker(api: &Api, sdk: &str, concurrency: usize) -> anyhow::Result<Process> {
    let drivers =
        std::env::var_os("STEPWELL_TEST_SDKS").context("only `cargo xtask bench tasks3` installs the SDKs")?;
    let mut command = Command::new(PathBuf::from(drivers).join(sdk));
    command.env("STEPWELL_URL", &api.url).env("STEPWELL_API_KEY", &api.key).env("NO_PROXY", "*");
    Ok(Process::spawn(command.args(["worker", &concurrency.to_string()])))
}
