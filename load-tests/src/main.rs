//! Benchmarks. `cargo xtask bench` builds the engine and runs this.

mod over_http;
mod over_nats;
mod sample;

use std::path::PathBuf;
use std::time::Duration;

use clap::{Parser, ValueEnum};
use stepwell_testbed::{Dev, DevOptions, Ledger};

use sample::Load;

/// Starts `stepwell dev` on empty storage with default settings, drives it, and checks every result.
#[derive(Parser)]
#[command(bin_name = "cargo xtask bench")]
struct Options {
    #[arg(default_value = "steps3")]
    workloads: Vec<Workload>,
    #[arg(long, value_delimiter = ',', default_value = "http,nats")]
    over: Vec<Transport>,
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

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Workload {
    /// Three steps in a row
    Steps3,
    /// A hundred steps in a row
    Steps100,
    /// A hundred steps at once
    Fanout,
    /// Three steps in a row, each with a keyed POST
    Http3,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Transport {
    Http,
    Nats,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    let binary = std::env::current_exe()?.with_file_name("stepwell");
    let files = vec![("workloads.ts".to_owned(), include_str!("../workflows/workloads.ts").to_owned())];
    let stack = DevOptions { binary, files, parent: Some(options.data), ..DevOptions::default() };
    println!("{}", sample::HEADER);
    for workload in options.workloads {
        for &transport in &options.over {
            let (dev, sink) = (Dev::start(stack.clone()).await, Ledger::start().await);
            let load = Load {
                workflow: format!("{workload:?}").to_lowercase(),
                adds: if matches!(workload, Workload::Steps3 | Workload::Http3) { 3 } else { 100 },
                sink: matches!(workload, Workload::Http3).then(|| sink.url.clone()),
                pad: "x".repeat(options.pad),
                callers: options.callers,
                duration: Duration::from_secs(options.seconds),
            };
            let drive = async {
                match transport {
                    Transport::Http => over_http::drive(&dev.api, &load).await,
                    Transport::Nats => over_nats::drive(&dev.api, &dev.publisher().await, &load).await,
                }
            };
            let sample = sample::measure(&dev.api, drive).await?;
            println!("{}", sample.row(&load, &format!("{transport:?}").to_uppercase()));
        }
    }
    Ok(())
}
