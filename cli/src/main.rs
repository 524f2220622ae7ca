//! The `stepwell` command: the services' wiring, and a client for the HTTP API.

mod builder;
mod client;
mod commands;
mod files;
mod output;
mod services;
mod settings;
mod supervisor;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use commands::{backup, bootstrap, dev, doctor, project, read, run, serve, workflows};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A durable workflow engine.
#[derive(Parser)]
#[command(
    version,
    after_help = "Examples:\n  stepwell init\n  stepwell dev --run hello\n  stepwell run hello --input '{\"name\": \"Ada\"}'"
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Print JSON instead of text
    #[arg(long, global = true)]
    json: bool,
    /// A TOML file of settings [default: stepwell.toml, if there is one]
    #[arg(long, global = true, env = "STEPWELL_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
}

#[derive(Subcommand)]
enum Command {
    /// Run the whole engine on this machine, with a folder of workflows deployed and watched
    Dev(dev::Dev),
    /// Run one service, or all four, for production
    Serve(serve::Serve),
    /// Write a starter project with a workflow named hello
    Init(project::Folder),
    /// Compile and load a project without deploying it
    Check(project::Folder),
    /// Deploy a project, and use its versions for new runs
    Deploy(project::Deploy),
    /// Start a run and show its steps; fails if the run does
    Run(run::Run),
    /// List runs, newest first
    Runs(read::Runs),
    /// Show a run and its steps
    Show(read::Show),
    /// Show what a run has logged
    Logs(read::Logs),
    /// List, pause or resume the deployed workflows
    Workflows(workflows::Workflows),
    /// List trigger messages that could not be used
    DeadLetters(read::DeadLetters),
    /// Write the secrets and settings of a deployment
    Bootstrap(bootstrap::Bootstrap),
    /// Create or update the store's schema
    Migrate(settings::StoreSettings),
    /// Write everything that a running engine has accepted to a file
    Backup(backup::Backup),
    /// Fill an empty store from a backup, with its workflows paused
    Restore(backup::Restore),
    /// Check that a deployment is up, and set up to keep what it accepts
    Doctor(settings::AdminSettings),
    #[command(hide = true)]
    Build,
}

fn main() -> ExitCode {
    let result = settings::prepare_environment(&Cli::command()).and_then(|()| {
        let cli = Cli::parse();
        if matches!(cli.command, Command::Build) {
            return builder::serve();
        }
        let runtime = tokio::runtime::Runtime::new()?;
        let result = runtime.block_on(execute(cli));
        runtime.shutdown_timeout(std::time::Duration::from_secs(2));
        result
    });
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            output::error(&error);
            ExitCode::FAILURE
        }
    }
}

async fn execute(Cli { command, json, .. }: Cli) -> anyhow::Result<()> {
    match command {
        Command::Dev(dev) => dev.execute(json).await,
        Command::Serve(serve) => serve.execute().await,
        Command::Init(folder) => project::init(&folder, json),
        Command::Check(folder) => project::check(&folder, json).await,
        Command::Deploy(deploy) => deploy.execute(json).await,
        Command::Run(run) => run.execute(json).await,
        Command::Runs(runs) => runs.execute(json).await,
        Command::Show(show) => show.execute(json).await,
        Command::Logs(logs) => logs.execute(json).await,
        Command::Workflows(workflows) => workflows.execute(json).await,
        Command::Bootstrap(bootstrap) => bootstrap.execute(json),
        Command::Migrate(store) => backup::migrate(&store, json).await,
        Command::Backup(backup) => backup.execute(json).await,
        Command::Restore(restore) => restore.execute(json).await,
        Command::Doctor(admin) => doctor::execute(&admin, json).await,
        Command::DeadLetters(letters) => letters.execute(json).await,
        Command::Build => unreachable!("it needs no runtime"),
    }
}
