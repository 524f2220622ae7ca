//! The `stepwell` command. It runs the services, and it is a client of the HTTP API.

mod arguments;
mod builder;
mod client;
mod commands;
mod describe;
mod files;
mod follow;
mod output;
mod services;
mod settings;
mod supervisor;
#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use stepwell_views::approvals::Choosable;

use commands::{
    approvals, backup, batches, bootstrap, connected, control, dead_letters, dev, doctor, examples, logs, messages,
    project, reset_or_rerun, run, runs, schedules, serve, show, workflows,
};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A durable workflow engine.
#[derive(Parser)]
#[command(
    name = "stepwell",
    version,
    after_help = examples!("init", "dev --run hello", r#"run hello --input '{"name": "Ada"}'"#)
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
    /// Run the whole engine on this machine, and deploy a folder of workflows whenever it changes
    #[command(after_help = examples!("dev", "dev workflows --run hello --listen 127.0.0.1:0"))]
    Dev(dev::Dev),
    /// Run one service, or all four, for production
    #[command(after_help = examples!("serve executor --config secrets/executor/stepwell.toml"))]
    Serve(serve::Serve),
    /// Write a starter project with a workflow named hello
    #[command(after_help = examples!("init", "init workflows"))]
    Init(project::Folder),
    /// Compile and load a project without deploying it
    #[command(after_help = examples!("check workflows"))]
    Check(project::Folder),
    /// Run a project's *.test.ts files, with no servers and no waiting
    #[command(after_help = examples!("test", "test workflows --only refund"))]
    Test(commands::test::Test),
    /// Deploy a project, so that new runs use its code
    #[command(after_help = examples!("deploy workflows", "deploy --draft"))]
    Deploy(project::Deploy),
    /// Publish drafts so that new runs use them, or roll back to an earlier version
    #[command(after_help = examples!("publish", "publish refund --version 3f2a9c0d1b7e4a55"))]
    Publish(commands::publish::Publish),
    /// Let the next real trigger start a test run of the draft, and follow it
    #[command(after_help = examples!("listen refund"))]
    Listen(commands::listen::Listen),
    /// List, set or delete pinned outputs, which steps return in test runs instead of running
    #[command(after_help = examples!("pins refund", "pins refund set charge @charge.json", "pins refund set charge --from RUN"))]
    Pins(commands::pins::Pins),
    /// Start a run and follow it through retries and continuations; fails unless the run completes
    #[command(after_help = examples!(
        r#"run hello --input '{"name": "Ada"}'"#,
        r#"run order --input @order.json --id order-7 --retry '{"maximumAttempts": 3}'"#,
        r#"run cart --id cart-ada --signal item --signal-input '"book"' --no-wait"#,
        "run report --cron '0 9 * * MON' --timezone Europe/Paris --no-wait",
    ))]
    Run(Box<run::Run>),
    /// List runs, newest first
    #[command(after_help = examples!(
        "runs --state held",
        "runs --since 1h --count",
        r#"runs --query 'workflow = "refund" AND status = "failed"'"#,
    ))]
    Runs(runs::Runs),
    /// Show a run and its steps
    #[command(after_help = examples!("show order-7"))]
    Show(show::Show),
    /// Show what a run has logged
    #[command(after_help = examples!("logs order-7 --follow"))]
    Logs(logs::Logs),
    /// Ask a run to stop; its code can clean up, and its undo handlers run
    #[command(after_help = examples!("cancel order-7 --reason 'the customer left'"))]
    Cancel(control::Control),
    /// End a run immediately, without cleanup or undo handlers
    #[command(after_help = examples!("terminate order-7 --reason stuck"))]
    Terminate(control::Control),
    /// Pause a run: steps in progress finish, and no new step starts
    #[command(after_help = examples!("pause order-7"))]
    Pause(control::Control),
    /// Resume a paused run
    #[command(after_help = examples!("resume order-7"))]
    Resume(control::Control),
    /// Allow a restored run's side effects, once you know that the original deployment has not performed them
    #[command(after_help = examples!("release order-7"))]
    Release(control::Control),
    /// Start a run again from the beginning, with new idempotency keys, and follow it
    #[command(after_help = examples!("rerun order-7 --version published"))]
    Rerun(reset_or_rerun::Rerun),
    /// Start a run again from a step, reusing the results of earlier steps, and follow it
    #[command(after_help = examples!(
        "reset order-7 --version published",
        "reset order-7 --step charge --occurrence 2",
        r#"reset order-7 --step charge --output '{"id": "ch_1"}'"#,
    ))]
    Reset(reset_or_rerun::Reset),
    /// Send a signal to a run
    #[command(after_help = examples!(
        r#"signal order-7 address '{"city": "Paris"}'"#,
        "signal order-7 address --input @address.json",
    ))]
    Signal(messages::Message),
    /// Send an update to a run, and print the result of its handler
    #[command(after_help = examples!("update cart-ada add 3"))]
    Update(messages::Message),
    /// Query a run, and print the result of its handler
    #[command(after_help = examples!("query cart-ada total", r#"query cart-ada price --input '"book"'"#))]
    Query(messages::Query),
    /// Send an event, which starts the workflows that it triggers and wakes the runs that wait for it
    #[command(after_help = examples!(r#"emit order.paid '{"order": {"id": 7}}'"#))]
    Emit(messages::Emit),
    /// List the open approvals, newest first
    #[command(after_help = examples!("approvals", "approvals --run refund-7"))]
    Approvals(approvals::Approvals),
    /// Approve an open approval
    #[command(after_help = examples!("approve refund-7 --comment 'checked the receipt'"))]
    Approve(approvals::Decide),
    /// Reject an open approval
    #[command(after_help = examples!("reject refund-7 --comment 'no receipt'"))]
    Reject(approvals::Decide),
    /// Cancel, terminate, rerun or reset every run that matches a filter; with no subcommand, list the batches
    #[command(after_help = examples!(
        "batches",
        "batches reset --workflow order --status failed --version published --dry-run",
    ))]
    Batches(Box<batches::Batches>),
    /// Show, pause, resume or fire a schedule; with no subcommand, list the schedules
    #[command(after_help = examples!("schedules", "schedules fire report nightly"))]
    Schedules(schedules::Schedules),
    /// Show, pause or turn off a workflow; with no subcommand, list the workflows
    #[command(after_help = examples!("workflows", "workflows show refund", "workflows resume --all"))]
    Workflows(workflows::Workflows),
    /// List or replay the events and signals that could not be delivered
    DeadLetters(dead_letters::DeadLetters),
    /// Set, list or delete the secrets that steps can read
    Secrets(commands::secrets::Secrets),
    /// Create, list or revoke the organization's API keys
    Keys(commands::keys::Keys),
    /// List or confirm credentials after a restore, or create a new admin key to regain access
    Credentials(commands::credentials::Credentials),
    /// Create and set up organizations, as a platform admin
    Orgs(commands::orgs::Orgs),
    /// Print a link that signs in to the web console
    #[command(after_help = examples!("console"))]
    Console(client::Connection),
    /// Serve MCP on standard input and output, so that an agent can run and inspect workflows
    #[command(after_help = examples!("mcp --url https://stepwell.example"))]
    Mcp(client::Connection),
    /// List the task queues, and whether workers poll them
    #[command(after_help = examples!("queues"))]
    Queues(client::Connection),
    /// Print the environment variables that connect SDKs to the engine, for `eval $(stepwell env)`
    #[command(after_help = examples!("env"))]
    Env(client::Connection),
    /// Print a shell completion script
    #[command(after_help = examples!("completions bash > ~/.local/share/bash-completion/completions/stepwell"))]
    Completions { shell: clap_complete::Shell },
    /// Print the OpenAPI document of the HTTP API
    #[command(after_help = examples!("openapi"))]
    Openapi,
    /// Generate the secrets and settings files for a deployment
    #[command(after_help = examples!("bootstrap secrets"))]
    Bootstrap(bootstrap::Bootstrap),
    /// Create or update the store's schema
    #[command(after_help = examples!("migrate --store-url scylla://127.0.0.1:9042/stepwell"))]
    Migrate(settings::StoreSettings),
    /// Back up everything that a running engine has accepted to a file
    #[command(after_help = examples!("backup monday.backup --config secrets/admin/stepwell.toml"))]
    Backup(backup::Backup),
    /// Restore a backup into an empty store, with its workflows paused
    #[command(after_help = examples!("restore monday.backup --config secrets/recorder/stepwell.toml"))]
    Restore(backup::Restore),
    /// Check that a deployment is running and is configured not to lose data
    #[command(after_help = examples!("doctor", "doctor --config secrets/admin/stepwell.toml"))]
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
        Command::Test(test) => test.execute(json).await,
        Command::Deploy(deploy) => deploy.execute(json).await,
        Command::Publish(publish) => publish.execute(json).await,
        Command::Listen(listen) => listen.execute(json).await,
        Command::Pins(pins) => pins.execute(json).await,
        Command::Run(run) => run.execute(json).await,
        Command::Runs(runs) => runs.execute(json).await,
        Command::Show(show) => show.execute(json).await,
        Command::Logs(logs) => logs.execute(json).await,
        Command::Cancel(control) => control.execute("cancel", json).await,
        Command::Terminate(control) => control.execute("terminate", json).await,
        Command::Pause(control) => control.execute("pause", json).await,
        Command::Resume(control) => control.execute("resume", json).await,
        Command::Release(control) => control.execute("release", json).await,
        Command::Rerun(rerun) => rerun.execute(json).await,
        Command::Reset(reset) => reset.execute(json).await,
        Command::Signal(message) => message.signal(json).await,
        Command::Update(message) => message.update().await,
        Command::Query(query) => query.execute().await,
        Command::Emit(emit) => emit.execute(json).await,
        Command::Approvals(approvals) => approvals.execute(json).await,
        Command::Approve(decide) => decide.execute(Choosable::Approved, json).await,
        Command::Reject(decide) => decide.execute(Choosable::Rejected, json).await,
        Command::Batches(batches) => batches.execute(json).await,
        Command::Schedules(schedules) => schedules.execute(json).await,
        Command::Workflows(workflows) => workflows.execute(json).await,
        Command::Secrets(secrets) => secrets.execute(json).await,
        Command::Keys(keys) => keys.execute(json).await,
        Command::Credentials(credentials) => credentials.execute(json).await,
        Command::Orgs(orgs) => orgs.execute(json).await,
        Command::Console(connection) => connected::console(&connection, json).await,
        Command::Queues(connection) => connected::queues(&connection, json).await,
        Command::Env(connection) => connected::env(&connection, json),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "stepwell", &mut script);
            output::data(String::from_utf8(script)?);
            Ok(())
        }
        Command::Mcp(connection) => commands::mcp::execute(&connection).await,
        Command::Openapi => {
            output::json(&format!("{:#}", stepwell_ingress::openapi()));
            Ok(())
        }
        Command::Bootstrap(bootstrap) => bootstrap.execute(json),
        Command::Migrate(store) => backup::migrate(&store, json).await,
        Command::Backup(backup) => backup.execute(json).await,
        Command::Restore(restore) => restore.execute(json).await,
        Command::Doctor(admin) => doctor::execute(&admin, json).await,
        Command::DeadLetters(letters) => letters.execute(json).await,
        Command::Build => unreachable!("it needs no runtime"),
    }
}
