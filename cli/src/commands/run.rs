//! `stepwell run`

use clap::Args;
use serde::Serialize;
use serde_json::value::RawValue;
use stepwell_model::Code;
use stepwell_views::lists::Workflows;

use crate::arguments::{Input, read_json};
use crate::client::{Client, Connection, has_code};
use crate::follow::Following;

#[derive(Args)]
pub struct Run {
    workflow: String,
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    following: Following,
    /// An object that is shown with the run
    #[arg(long, value_name = "JSON|@FILE")]
    memo: Option<String>,
    /// Run it again after a failure, such as '{"maximumAttempts": 3, "initialInterval": "5s"}'
    #[arg(long, value_name = "JSON|@FILE")]
    retry: Option<String>,
    /// Send this signal to the open run of the workflow id, which is started if there is none
    #[arg(long, value_name = "NAME")]
    signal: Option<String>,
    /// That signal's value
    #[arg(long, value_name = "JSON|@FILE", requires = "signal", allow_hyphen_values = true)]
    signal_input: Option<String>,
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    connection: Connection,
}

// Those that go to the API as they are typed.
#[derive(Args, Serialize)]
#[serde(rename_all = "camelCase")]
struct Options {
    /// Run the draft apart from production, with its pinned outputs
    #[arg(long)]
    test: bool,
    /// A workflow id: at most one open run can have it
    #[arg(long = "id", value_name = "ID")]
    workflow_id: Option<String>,
    /// What to do if an open run has the workflow id
    #[arg(long, value_name = "POLICY", value_parser = ["fail", "use_existing", "terminate_existing"])]
    conflict_policy: Option<String>,
    /// What to do if a closed run had it
    #[arg(long, value_name = "POLICY")]
    #[arg(value_parser = ["allow_duplicate", "allow_duplicate_failed_only", "reject_duplicate"])]
    reuse_policy: Option<String>,
    /// A repeat with the same key within 24 hours gives the first run
    #[arg(long, value_name = "KEY")]
    idempotency_key: Option<String>,
    /// In a line, the higher goes first [default: 0]
    #[arg(long, allow_hyphen_values = true)]
    priority: Option<i32>,
    /// Begin after this long, such as 10m
    #[arg(long, value_name = "DURATION")]
    delay: Option<String>,
    /// Run at each tick of this schedule; only the first is followed
    #[arg(long, value_name = "EXPRESSION")]
    cron: Option<String>,
    /// That of the schedule, such as Europe/Paris [default: UTC]
    #[arg(long, value_name = "ZONE", requires = "cron")]
    timezone: Option<String>,
    /// A limit for the whole chain of runs
    #[arg(long, value_name = "DURATION")]
    execution_timeout: Option<String>,
    /// A limit for one run, waits included
    #[arg(long, value_name = "DURATION")]
    run_timeout: Option<String>,
    /// A limit for one run's time on executors
    #[arg(long, value_name = "DURATION")]
    active_timeout: Option<String>,
    /// A limit for the CPU time of the code between two steps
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
        start(&self.connection.client()?, &self.workflow, &body, &self.following, json).await
    }
}

/// With no input and no options.
pub async fn start_and_show(client: &Client, workflow: &str, json: bool) -> anyhow::Result<()> {
    start(client, workflow, &serde_json::Map::new(), &Following::default(), json).await
}

async fn start(
    client: &Client,
    workflow: &str,
    body: &impl Serialize,
    following: &Following,
    json: bool,
) -> anyhow::Result<()> {
    match client.post(&["workflows", workflow, "runs"], body).await {
        Err(error) if has_code(&error, Code::WorkflowNotFound) => {
            let workflows = client.get_all::<Workflows>(&["workflows"], &[]).await?;
            let names = workflows.into_iter().map(|workflow| workflow.name);
            let near = names.map(|name| (strsim::osa_distance(&name, workflow), name)).min();
            match near.filter(|(distance, _)| (1..=2).contains(distance)) {
                Some((_, name)) => anyhow::bail!("{error}\nDid you mean: stepwell run {name}"),
                None => Err(error),
            }
        }
        answer => following.show(client, &answer?, json).await,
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
