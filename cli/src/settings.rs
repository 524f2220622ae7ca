//! Settings. Each is a flag, a `STEPWELL_*` variable and a key of the TOML file, in that order of precedence.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context as _, bail};
use clap::builder::RangedU64ValueParser;
use clap::{Args, ValueEnum};
use ipnet::IpNet;
use stepwell_model::time::parse_duration;
use stepwell_model::{Limits, MIB};

const DEFAULT_FILE: &str = "stepwell.toml";

fn within(range: std::ops::RangeInclusive<usize>) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(*range.start() as u64..=*range.end() as u64)
}

/// The scheduler holds these, and the other services learn them from it.
#[derive(Args)]
#[command(next_help_heading = "Limits")]
pub struct LimitSettings {
    /// The size of an input, a step's output or a run's output, as JSON
    #[arg(long, env = "STEPWELL_MAX_STEP_OUTPUT_BYTES", value_parser = within(1..=256 * MIB))]
    #[arg(default_value_t = Limits::default().value_bytes)]
    max_step_output_bytes: usize,
    /// CPU time of one stretch of workflow code between steps
    #[arg(long, env = "STEPWELL_TASK_TIMEOUT", value_parser = parse_duration, default_value = "10s")]
    task_timeout: Duration,
    /// CPU time of a run between two pauses
    #[arg(long, env = "STEPWELL_CPU_PER_DISPATCH", value_parser = parse_duration, default_value = "30s")]
    cpu_per_dispatch: Duration,
    /// Finished steps and failed tries of one run
    #[arg(long, env = "STEPWELL_HISTORY_EVENTS", default_value_t = Limits::default().history_events)]
    history_events: u32,
    /// The size of a run's history, without its large values
    #[arg(long, env = "STEPWELL_HISTORY_BYTES", default_value_t = Limits::default().history_bytes)]
    history_bytes: u64,
    /// The size of a run's large values together
    #[arg(long, env = "STEPWELL_HISTORY_BLOB_BYTES", default_value_t = Limits::default().history_blob_bytes)]
    history_blob_bytes: u64,
    /// Runs that wait for their first executor
    #[arg(long, env = "STEPWELL_MAX_QUEUED_RUNS", default_value_t = Limits::default().queued_runs)]
    max_queued_runs: usize,
    /// History that is not in the store yet
    #[arg(long, env = "STEPWELL_MAX_UNRECORDED_BYTES", default_value_t = Limits::default().unrecorded_bytes)]
    max_unrecorded_bytes: usize,
}

/// Given to the scheduler, they hold for every executor that does not set its own.
#[derive(Args)]
#[command(next_help_heading = "Sandbox")]
pub struct SandboxSettings {
    /// Addresses that fetch may reach although they are not public, such as 10.1.0.0/16,192.168.0.7 [default: none;
    /// for dev, loopback]
    #[arg(long, env = "STEPWELL_EGRESS_ALLOW", value_name = "CIDRS", value_parser = parse_networks)]
    egress_allow: Option<Networks>,
    /// The memory of one run's JavaScript [default: 256]
    #[arg(long, env = "STEPWELL_SCRIPT_MEMORY_LIMIT_MB", value_parser = within(4..=16 * 1024))]
    script_memory_limit_mb: Option<usize>,
}

#[derive(Clone)]
struct Networks(Vec<IpNet>);

fn parse_networks(text: &str) -> Result<Networks, String> {
    let parse = |item: &str| {
        let single = || item.parse::<std::net::IpAddr>().map(IpNet::from);
        item.parse()
            .or_else(|_| single())
            .map_err(|_| format!("{item:?} is not an address or a range such as 10.0.0.0/8"))
    };
    text.split([',', ' ']).filter(|item| !item.is_empty()).map(parse).collect::<Result<_, _>>().map(Networks)
}

impl SandboxSettings {
    fn egress_allow(&self) -> Option<Vec<IpNet>> {
        self.egress_allow.clone().map(|networks| networks.0)
    }

    fn sandbox_bytes(&self) -> Option<usize> {
        self.script_memory_limit_mb.map(|megabytes| megabytes * MIB)
    }
}

impl LimitSettings {
    pub fn limits(&self, sandbox: &SandboxSettings, usual_egress: Vec<IpNet>) -> Limits {
        Limits {
            value_bytes: self.max_step_output_bytes,
            sandbox_bytes: sandbox.sandbox_bytes().unwrap_or(Limits::default().sandbox_bytes),
            task_timeout: self.task_timeout,
            dispatch_cpu: self.cpu_per_dispatch,
            history_events: self.history_events,
            history_bytes: self.history_bytes,
            history_blob_bytes: self.history_blob_bytes,
            queued_runs: self.max_queued_runs,
            unrecorded_bytes: self.max_unrecorded_bytes,
            egress_allow: sandbox.egress_allow().unwrap_or(usual_egress),
        }
    }
}

#[derive(Args)]
#[command(next_help_heading = "Executor")]
pub struct ExecutorSettings {
    /// How many runs an executor holds at once
    #[arg(long, env = "STEPWELL_EXECUTOR_SLOTS", value_parser = within(1..=100_000), default_value_t = 1024)]
    executor_slots: usize,
    /// How long running steps get to finish after SIGTERM
    #[arg(long, env = "STEPWELL_DRAIN_TIMEOUT", value_parser = parse_duration, default_value = "30s")]
    drain_timeout: Duration,
}

impl ExecutorSettings {
    pub fn settings(&self, sandbox: &SandboxSettings) -> stepwell_executor::Settings {
        stepwell_executor::Settings {
            slots: self.executor_slots,
            drain_timeout: self.drain_timeout,
            egress_allow: sandbox.egress_allow(),
            sandbox_bytes: sandbox.sandbox_bytes(),
        }
    }
}

#[derive(Args)]
#[command(next_help_heading = "Ingress")]
pub struct IngressSettings {
    /// Callers that may wait for a run's end at once; more get 202 without a wait
    #[arg(long, env = "STEPWELL_MAX_WAITING_CALLERS", value_parser = within(0..=10_000_000), default_value_t = 10_000)]
    pub max_waiting_callers: usize,
}

#[derive(Args)]
#[command(next_help_heading = "Logs")]
pub struct LogSettings {
    /// A level, or directives such as info,stepwell_executor=debug
    #[arg(long, env = "STEPWELL_LOG", default_value = "info")]
    log: String,
    /// The form of log lines
    #[arg(long, env = "STEPWELL_LOG_FORMAT", default_value = "text")]
    log_format: LogFormat,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

impl LogSettings {
    pub fn init(&self) -> anyhow::Result<()> {
        stepwell_telemetry::init_logs(&self.log, self.log_format == LogFormat::Json)
            .context("STEPWELL_LOG is not valid")
    }
}

/// Turns the settings file into variables that are not set yet. Call it before any thread is started.
#[expect(unsafe_code, reason = "the environment can be changed only while there is one thread")]
pub fn prepare_environment(command: &clap::Command) -> anyhow::Result<()> {
    let mut variables = match settings_file(command) {
        Some(path) => {
            read_file(&path, command).with_context(|| format!("cannot use the settings in {}", path.display()))?
        }
        None => Vec::new(),
    };
    variables.retain(|(name, _)| std::env::var_os(name).is_none());
    // Or `new Date().getHours()` would replay differently on an executor in another zone.
    variables.push(("TZ".to_owned(), "UTC".to_owned()));
    for (name, value) in variables {
        // SAFETY: no other thread exists yet.
        unsafe { std::env::set_var(name, value) };
    }
    Ok(())
}

fn settings_file(command: &clap::Command) -> Option<PathBuf> {
    // A required setting may be in the file, so its absence is no error yet.
    let matches = command.clone().ignore_errors(true).try_get_matches().ok()?;
    let named = matches.subcommand().and_then(|(_, matches)| matches.get_one::<PathBuf>("config")).cloned();
    named.or_else(|| Some(PathBuf::from(DEFAULT_FILE)).filter(|path| path.exists()))
}

fn read_file(path: &PathBuf, command: &clap::Command) -> anyhow::Result<Vec<(String, String)>> {
    let known: Vec<_> = command
        .get_subcommands()
        .flat_map(|command| command.get_arguments())
        .filter_map(|argument| argument.get_env())
        .collect();
    let text = |value: &toml::Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let variable = |(key, value): (String, toml::Value)| {
        let name = format!("STEPWELL_{}", key.to_uppercase().replace('-', "_"));
        let value =
            value.as_array().map_or_else(|| text(&value), |items| items.iter().map(text).collect::<Vec<_>>().join(","));
        if !known.iter().any(|known| **known == *name) || value.contains('\0') {
            bail!("{key:?} is not a setting; keys are the flags' names, such as executor-slots");
        }
        Ok((name, value))
    };
    std::fs::read_to_string(path)?.parse::<toml::Table>()?.into_iter().map(variable).collect()
}
