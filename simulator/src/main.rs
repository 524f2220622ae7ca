//! Runs the real ingress, scheduler, executor and recorder on one thread, with simulated time, NATS, outside world and
//! faults. Everything that happens is determined by one seed.

#[cfg(not(tokio_unstable))]
compile_error!("the simulator needs `--cfg tokio_unstable`; run Cargo in its folder, and with RUSTFLAGS unset");

mod audit;
mod broker;
mod callers;
mod client;
mod connection;
mod deliveries;
mod faults;
mod final_checks;
mod ledger;
mod network;
mod operators;
mod outside;
mod plans;
mod processes;
mod project;
mod random;
mod restore;
mod simulation;
mod worker;
mod world;

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use clap::Parser;
use parking_lot::Mutex;

use world::Tally;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// One in this many seeds is run twice, to check that the simulation is deterministic.
const REPEAT_EVERY: u64 = 32;

/// Runs the engine under faults that are derived from a seed, and checks its guarantees.
#[derive(Parser)]
#[command(bin_name = "cargo xtask simulate")]
struct Options {
    /// The first seed
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// The number of seeds to run
    #[arg(long, default_value_t = 1000)]
    count: u64,
    /// Run only the first seed, and print its faults, requests and journal
    #[arg(long)]
    trace: bool,
    /// Stop after this many seeds have failed
    #[arg(long, default_value_t = 1)]
    failures: usize,
    /// The number of seeds that run in parallel [default: one for each core]
    #[arg(long)]
    threads: Option<usize>,
}

fn main() -> anyhow::Result<()> {
    let Options { seed, count, trace, failures, threads } = Options::parse();
    if trace {
        tracing_subscriber::fmt()
            .with_env_filter("debug")
            .with_timer(world::Clock)
            .with_target(false)
            .with_ansi(false)
            .init();
    }
    let threads = threads.map_or_else(|| std::thread::available_parallelism().map(usize::from), Ok)?;
    let (tally, failed) = explore(seed..seed + if trace { 1 } else { count }, threads, failures);
    for (what, count) in &tally {
        println!("{count:>12}  {what}");
    }
    anyhow::ensure!(failed.is_empty(), "{}\nSee one again with --seed SEED --trace.", failed.join("\n"));
    Ok(())
}

/// Simulates `seeds`. Returns the combined counts of what happened, and the failures.
fn explore(seeds: Range<u64>, threads: usize, failures_max: usize) -> (Tally, Vec<String>) {
    let next = AtomicU64::new(seeds.start);
    let tally = Mutex::new(Tally::new());
    let failed = Mutex::new(Vec::new());
    let work = || {
        while failed.lock().len() < failures_max {
            let seed = next.fetch_add(1, Relaxed);
            if !seeds.contains(&seed) {
                break;
            }
            let mut outcome = simulation::run(seed);
            if seeds.end - seeds.start > 1 && seed.is_multiple_of(REPEAT_EVERY) && simulation::run(seed) != outcome {
                outcome.failure = Some("it went another way the second time".to_owned());
            }
            if let Some(failure) = outcome.failure {
                failed.lock().push(format!("seed {seed}: {failure}"));
            }
            let mut tally = tally.lock();
            for (what, count) in outcome.tally {
                *tally.entry(what).or_default() += count;
            }
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..threads {
            let thread = std::thread::Builder::new().stack_size(stepwell_sandbox::THREAD_STACK_BYTES);
            thread.spawn_scoped(scope, work).expect("a thread can be started");
        }
    });
    (tally.into_inner(), failed.into_inner())
}

#[test]
fn the_first_seeds_pass_and_reach_each_kind_of_fault_and_step() {
    let (tally, failed) = explore(0..128, 2, 1);
    assert_eq!(failed, [""; 0]);
    let faults = faults::ALL.map(|fault| format!("fault {fault:?}"));
    let steps = "Run Undo Sleep WaitForSignal WaitForEvent Approval Call Start Emit Signal Respond Task";
    let steps = steps.split(' ').map(|kind| format!("step {kind}"));
    let others = [
        "holder lost",
        "message lost",
        "message repeated",
        "error OutcomeUnknown",
        "change answered with a 5xx",
        "change redirected",
        "refund",
        "restore",
        "released",
        "workflow retry",
        "operator: reset",
        "signal dead letter",
        "signal replayed",
    ]
    .map(str::to_owned);
    let missed =
        Vec::from_iter(faults.into_iter().chain(steps).chain(others).filter(|name| !tally.contains_key(&**name)));
    assert_eq!(missed, [""; 0]);
}
