//! `stepwell run`

use clap::Args;
use serde::Serialize;
use serde_json::value::RawValue;
use stepwell_model::Code;
use stepwell_views::lists::Workflows;

use crate::arguments::{Input, read_json};
use crate::client::{Client, Connection, has_code};
use crate::follow::FollowOptions;

#[derive(Args)]
pub struct Run {
    workflow: String,
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    follow_options: FollowOptions,
    /// A JSON object that is shown with the run
    #[arg(long, value_name = "JSON|@FILE")]
    memo: Option<String>,
    /// A policy for retrying the run after a failure, such as '{"maximumAttempts": 3, "initialInterval": "5s"}'
    #[arg(long, value_name = "JSON|@FILE")]
    retry: Option<String>,
    /// Send this signal to the open run with the workflow id, and start a run first if none is open
    #[arg(long, value_name = "NAME")]
    signal: Option<String>,
    /// The value to send with --signal
    #[arg(long, value_name = "JSON|@FILE", requires = "signal", allow_hyphen_values = true)]
    signal_input: Option<String>,
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    connection: Connection,
}

// These options are sent to the API as the user typed them.
#[derive(Args, Serialize)]
#[serde(rename_all = "camelCase")]
struct Options {
    /// Start a test run, which uses the draft and its pinned outputs and is separate from production
    #[arg(long)]
    test: bool,
    /// A workflow id: at most one open run can have it
    #[arg(long = "id", value_name = "ID")]
    workflow_id: Option<String>,
    /// What to do if an open run has the workflow id
    #[arg(long, value_name = "POLICY", value_parser = ["fail", "use_existing", "terminate_existing"])]
    conflict_policy: Option<String>,
    /// What to do if a closed run had the workflow id
    #[arg(long, value_name = "POLICY")]
    #[arg(value_parser = ["allow_duplicate", "allow_duplicate_failed_only", "reject_duplicate"])]
    reuse_policy: Option<String>,
    /// Repeating the command with the same key within 24 hours returns the first run
    #[arg(long, value_name = "KEY")]
    idempotency_key: Option<String>,
    /// When runs are queued, a run with a higher priority starts first [default: 0]
    #[arg(long, allow_hyphen_values = true)]
    priority: Option<i32>,
    /// Start the run after this delay, such as 10m
    #[arg(long, value_name = "DURATION")]
    delay: Option<String>,
    /// Start a run at each tick of this cron schedule; only the first run is followed
    #[arg(long, value_name = "EXPRESSION")]
    cron: Option<String>,
    /// The time zone of --cron, such as Europe/Paris [default: UTC]
    #[arg(long, value_name = "ZONE", requires = "cron")]
    timezone: Option<String>,
    /// The time limit for the whole chain of runs, including retries and continuations
    #[arg(long, value_name = "DURATION")]
    execution_timeout: Option<String>,
    /// The time limit for one run, including its waits
    #[arg(long, value_name = "DURATION")]
    run_timeout: Option<String>,
    /// The limit on the time that one run spends on executors
    #[arg(long, value_name = "DURATION")]
    active_timeout: Option<String>,
    /// The limit on the CPU time that the code uses between two steps
    #[arg(long, value_name = "DURATION")]
    task_timeout: Option<String>,
}

/// The server reads this as `StartOptions`. The values are sent as the user typed them, and the server checks them.
#[derive(Serialize)]
struct Body<'a> {
    input: Option<Box<RawValue>>,
    memo: Option<Box<RawValue>>,
    retry: Option<Box<RawValue>>,
    signal: Option<Signal<'a>>,
    #[serde(flatten)]
    options: &'a Options,
}

#[derive(Serialize)]
struct Signal<'a> {
    name: &'a str,
    body: Option<Box<RawValue>>,
}

impl Run {
    pub async fn execute(self, json: bool) -> anyhow::Result<()> {
        let signal_input = read_json("--signal-input", &self.signal_input)?;
        let body = Body {
            input: self.input.read()?,
            memo: read_json("--memo", &self.memo)?,
            retry: read_json("--retry", &self.retry)?,
            signal: self.signal.as_deref().map(|name| Signal { name, body: signal_input }),
            options: &self.options,
        };
        start(&self.connection.client()?, &self.workflow, &body, &self.follow_options, json).await
    }
}

/// Starts a run with no input and no options, and follows it.
pub async fn start_and_show(client: &Client, workflow: &str, json: bool) -> anyhow::Result<()> {
    start(client, workflow, &serde_json::Map::new(), &FollowOptions::default(), json).await
}

async fn start(
    client: &Client,
    workflow: &str,
    body: &impl Serialize,
    follow_options: &FollowOptions,
    json: bool,
) -> anyhow::Result<()> {
    match client.post(&["workflows", workflow, "runs"], body).await {
        Err(error) if has_code(&error, Code::WorkflowNotFound) => {
            let workflows = client.get_all::<Workflows>(&["workflows"], &[]).await?;
            let names = workflows.into_iter().map(|workflow| workflow.name);
            let closest = names.map(|name| (strsim::osa_distance(&name, workflow), name)).min();
            match closest.filter(|(distance, _)| (1..=2).contains(distance)) {
                Some((_, name)) => anyhow::bail!("{error}\nDid you mean: stepwell run {name}"),
                None => Err(error),
            }
        }
        response => follow_options.show(client, &response?, json).await,
    }
}

#[cfg(test)]
mod tests {
    use clap::FromArgMatches;
    use stepwell_model::StartOptions;

    use super::*;

    #[test]
    fn the_api_knows_every_field_of_a_start() {
        let matches = Options::augment_args(clap::Command::new("run")).get_matches_from(["run"]);
        let options = &Options::from_arg_matches(&matches).unwrap();
        let signal = Some(Signal { name: "go", body: None });
        // Options that are not set are sent as null, and `StartOptions` refuses a field that it does not know.
        let json = serde_json::to_string(&Body { input: None, memo: None, retry: None, signal, options }).unwrap();
        serde_json::from_str::<StartOptions>(&json).unwrap();
    }
}
