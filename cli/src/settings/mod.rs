//! The settings. Each setting is a flag, a `STEPWELL_*` variable and a key of the TOML file, in that order of
//! precedence.

mod connections;
mod file;
mod keys;
mod retention;

use std::time::Duration;

use anyhow::Context as _;
use clap::builder::RangedU64ValueParser;
use clap::{Args, ValueEnum};
use ipnet::IpNet;
use stepwell_model::time::parse_duration;
use stepwell_model::{Limits, MIB, Name, Plan, Shard, check_pool_name};

pub use connections::{AdminSettings, NatsSettings, StoreSettings, embedded_store};
pub use file::prepare_environment;
pub use keys::KeySettings;

fn within(range: std::ops::RangeInclusive<usize>) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(*range.start() as u64..=*range.end() as u64)
}

/// The limits that the scheduler is configured with. The other services get them from the scheduler.
#[derive(Args)]
#[command(next_help_heading = "Limits")]
pub struct LimitSettings {
    /// The number of shards that organizations are spread over. Schedulers and recorders must use the same number, and
    /// it must never decrease
    #[arg(long, env = "STEPWELL_SHARDS", value_parser = clap::value_parser!(Shard).range(1..=256), default_value_t = 1)]
    shards: Shard,
    /// The maximum size of an input, a step's output or a run's output, as JSON
    #[arg(long, env = "STEPWELL_MAX_STEP_OUTPUT_BYTES", value_parser = within(1..=256 * MIB))]
    #[arg(default_value_t = Limits::default().value_bytes)]
    max_step_output_bytes: usize,
    /// The maximum CPU time that workflow code may use between two steps
    #[arg(long, env = "STEPWELL_TASK_TIMEOUT", value_parser = parse_duration, default_value = "10s")]
    task_timeout: Duration,
    /// The maximum CPU time that a run may use in one dispatch, which is one stay on an executor
    #[arg(long, env = "STEPWELL_CPU_PER_DISPATCH", value_parser = parse_duration, default_value = "30s")]
    cpu_per_dispatch: Duration,
    /// The maximum number of finished steps and failed attempts in one run
    #[arg(long, env = "STEPWELL_HISTORY_EVENTS", default_value_t = Limits::default().history_events)]
    history_events: u32,
    /// The maximum number of signals that one run can receive
    #[arg(long, env = "STEPWELL_SIGNALS_PER_RUN", default_value_t = Limits::default().signals_per_run)]
    signals_per_run: u32,
    /// The maximum number of updates that one run can accept
    #[arg(long, env = "STEPWELL_UPDATES_PER_RUN", default_value_t = Limits::default().updates_per_run)]
    updates_per_run: u32,
    /// The maximum size of a run's history, not counting its large values
    #[arg(long, env = "STEPWELL_HISTORY_BYTES", default_value_t = Limits::default().history_bytes)]
    history_bytes: u64,
    /// The maximum total size of a run's large values
    #[arg(long, env = "STEPWELL_HISTORY_BLOB_BYTES", default_value_t = Limits::default().history_blob_bytes)]
    history_blob_bytes: u64,
    /// The maximum number of runs that wait for their first executor
    #[arg(long, env = "STEPWELL_MAX_QUEUED_RUNS", default_value_t = Limits::default().queued_runs)]
    max_queued_runs: usize,
    /// The maximum number of runs in one workflow's admission queues; further starts are refused
    #[arg(long, env = "STEPWELL_RUNS_WAITING_PER_WORKFLOW", default_value_t = Limits::default().waiting_per_workflow)]
    runs_waiting_per_workflow: usize,
    /// The maximum number of runs in all of an organization's admission queues; further starts are refused
    #[arg(long, env = "STEPWELL_RUNS_WAITING_PER_ORG", default_value_t = Limits::default().waiting_per_organization)]
    runs_waiting_per_org: usize,
    /// The number of runs in an organization's admission queues above which its triggers wait in NATS
    #[arg(long, env = "STEPWELL_RUNS_PARKED_PER_ORG", default_value_t = Limits::default().parked_per_organization)]
    runs_parked_per_org: usize,
    /// Additional plans, or different limits for standard, pro and free, such as '{"team": {"stepsPerRun": 5000}}'
    #[arg(long, env = "STEPWELL_PLANS", value_name = "JSON", value_parser = parse_plans, default_value = "{}")]
    plans: Plans,
    /// The maximum size of the history that has not been written to the store yet
    #[arg(long, env = "STEPWELL_MAX_UNRECORDED_BYTES", default_value_t = Limits::default().unrecorded_bytes)]
    max_unrecorded_bytes: usize,
    #[command(flatten)]
    retention: retention::RetentionSettings,
}

type Plans = std::collections::BTreeMap<Name, Plan>;

fn parse_plans(json: &str) -> Result<Plans, String> {
    let plans: Plans = stepwell_model::parse_options(json)?;
    match plans.iter().find(|(_, plan)| plan.run_lifetime_hours.is_some_and(|hours| hours <= 0.0)) {
        Some((name, _)) => Err(format!("{name}.runLifetimeHours must be more than 0; leave it out for no limit")),
        None => Ok(plans),
    }
}

/// When the scheduler has these settings, they apply to every executor that does not set its own.
#[derive(Args)]
#[command(next_help_heading = "Sandbox")]
pub struct SandboxSettings {
    /// Addresses that fetch may reach although they are not public, such as 10.1.0.0/16,192.168.0.7 [default: none;
    /// for dev, loopback]
    #[arg(long, env = "STEPWELL_EGRESS_ALLOW", value_name = "CIDRS", value_parser = parse_networks)]
    egress_allow: Option<Networks>,
    /// The memory limit of one run's JavaScript, in megabytes [default: 256]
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
    pub fn limits(&self, sandbox: &SandboxSettings, default_egress: Vec<IpNet>) -> Limits {
        Limits {
            shards: self.shards,
            value_bytes: self.max_step_output_bytes,
            sandbox_bytes: sandbox.sandbox_bytes().unwrap_or(Limits::default().sandbox_bytes),
            task_timeout: self.task_timeout,
            dispatch_cpu: self.cpu_per_dispatch,
            history_events: self.history_events,
            signals_per_run: self.signals_per_run,
            updates_per_run: self.updates_per_run,
            history_bytes: self.history_bytes,
            history_blob_bytes: self.history_blob_bytes,
            queued_runs: self.max_queued_runs,
            waiting_per_workflow: self.runs_waiting_per_workflow,
            waiting_per_organization: self.runs_waiting_per_org,
            parked_per_organization: self.runs_parked_per_org,
            plans: Plan::built_in().into_iter().chain(self.plans.clone()).collect(),
            unrecorded_bytes: self.max_unrecorded_bytes,
            egress_allow: sandbox.egress_allow().unwrap_or(default_egress),
            retention: self.retention.retention(),
        }
    }
}

#[derive(Args)]
#[command(next_help_heading = "Executor")]
pub struct ExecutorSettings {
    /// The executor's pool; it executes the runs of the organizations that are assigned to this pool
    #[arg(long, env = "STEPWELL_EXECUTOR_POOL", value_name = "NAME", default_value = "default")]
    #[arg(value_parser = |name: &str| check_pool_name(name).map(|()| Name::from(name)))]
    executor_pool: Name,
    /// The maximum number of runs that an executor holds at once
    #[arg(long, env = "STEPWELL_EXECUTOR_SLOTS", value_parser = within(1..=100_000), default_value_t = 1024)]
    executor_slots: usize,
    /// How long running steps get to finish after SIGTERM
    #[arg(long, env = "STEPWELL_DRAIN_TIMEOUT", value_parser = parse_duration, default_value = "10m")]
    drain_timeout: Duration,
}

impl ExecutorSettings {
    pub fn settings(&self, sandbox: &SandboxSettings) -> stepwell_executor::Settings {
        stepwell_executor::Settings {
            pool: self.executor_pool.clone(),
            slots: self.executor_slots,
            drain_timeout: self.drain_timeout,
            egress_allow: sandbox.egress_allow(),
            sandbox_bytes: sandbox.sandbox_bytes(),
            host: None,
        }
    }
}

#[derive(Args)]
#[command(next_help_heading = "Ingress")]
pub struct IngressSettings {
    /// The maximum number of callers that wait for runs to end; further callers get 202 immediately
    #[arg(long, env = "STEPWELL_MAX_WAITING_CALLERS", value_parser = within(0..=10_000_000), default_value_t = 10_000)]
    pub max_waiting_callers: usize,
    /// The public URL of the ingress, used in webhook URLs [default: the host that the caller used]
    #[arg(long, env = "STEPWELL_PUBLIC_URL", value_name = "URL")]
    pub public_url: Option<url::Url>,
}

#[derive(Args)]
#[command(next_help_heading = "Recorder")]
pub struct RecorderSettings {
    /// How long the journal retains entries that are already in the store
    #[arg(long, env = "STEPWELL_JOURNAL_KEEP", value_parser = parse_duration, default_value = "2m")]
    journal_keep: Duration,
    /// An OTLP/HTTP collector for the spans of runs that were started with a traceparent
    #[arg(long, env = "STEPWELL_OTLP_ENDPOINT", value_name = "URL", value_parser = parse_endpoint, hide_env_values = true)]
    otlp_endpoint: Option<Endpoint>,
}

/// An optional URL. The empty string means no URL, because an unset variable is often passed on as an empty string.
#[derive(Clone)]
struct Endpoint(Option<url::Url>);

fn parse_endpoint(text: &str) -> Result<Endpoint, &'static str> {
    match text.parse::<url::Url>() {
        _ if text.is_empty() => Ok(Endpoint(None)),
        Ok(url) if url.scheme().starts_with("http") => Ok(Endpoint(Some(url))),
        _ => Err("it must be like http://collector:4318"),
    }
}

impl RecorderSettings {
    pub fn settings(&self, shards: Shard, sole: bool) -> stepwell_recorder::Settings {
        let otlp_endpoint = self.otlp_endpoint.clone().and_then(|endpoint| endpoint.0);
        stepwell_recorder::Settings { shards, sole, journal_keep: self.journal_keep, otlp_endpoint }
    }
}

#[derive(Args)]
#[command(next_help_heading = "Logs")]
pub struct LogSettings {
    /// A log level, or directives such as info,stepwell_executor=debug
    #[arg(long, env = "STEPWELL_LOG", default_value = "info")]
    log: String,
    /// The format of log lines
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
