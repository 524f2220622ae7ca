//! `stepwell listen` and `pins`

use std::time::Duration;

use anyhow::{Context as _, bail};
use clap::{Args, Subcommand};
use reqwest::Method;
use serde_json::value::RawValue;
use stepwell_model::time::{Span, parse_duration};
use stepwell_model::{Code, RunId, StepKind};
use stepwell_views::deployments::{self, ListenRequest, Listener};
use stepwell_views::lists::Steps;
use stepwell_views::{RunView, StepStatus, StepView, WorkflowView};

use crate::arguments::Payload;
use crate::client::{Answer, Client, Connection, has_code, patiently};
use crate::follow::Following;
use crate::output;

const LOOK_EVERY: Duration = Duration::from_millis(200);

#[derive(Args)]
pub struct Listen {
    workflow: String,
    /// How long to listen [default: 10m]
    #[arg(long, value_name = "DURATION")]
    timeout: Option<String>,
    #[command(flatten)]
    connection: Connection,
}

impl Listen {
    pub async fn execute(self, json: bool) -> anyhow::Result<()> {
        let (client, path) = (self.connection.client()?, ["workflows", &self.workflow, "listen"]);
        let timeout = self.timeout.as_deref().map(parse_duration).transpose().map_err(anyhow::Error::msg);
        let body = ListenRequest { timeout: timeout.context("--timeout")?.map(Span) };
        let listener = client.post::<Listener>(&path, &body).await?;
        let url = listener.workflow.webhook_url.as_ref();
        let place = url.map(|url| format!(", such as a request to {url}")).unwrap_or_default();
        output::note(format!("Listening for the next trigger of {}{place}", self.workflow));
        let id = listener.run_id.context("the answer names no run")?;
        let run = tokio::select! {
            run = self.await_run(&client, id) => run?,
            _ = tokio::signal::ctrl_c() => {
                client.call::<WorkflowView>(Method::DELETE, &path, &()).await?;
                bail!("stopped listening");
            }
        };
        output::note(format!("Test run {id} of {}", self.workflow));
        let following = Following::default();
        tokio::select! {
            followed = following.follow(&client, &run, json) => followed,
            _ = tokio::signal::ctrl_c() => bail!("the run carries on; see `stepwell show {id}`"),
        }
    }

    async fn await_run(&self, client: &Client, id: RunId) -> anyhow::Result<Answer<RunView<'static>>> {
        let is_listening = async || {
            let workflow = client.get::<WorkflowView>(&["workflows", &self.workflow], &[]).await?;
            anyhow::Ok(workflow.listening.is_some_and(|listening| listening.run_id == id))
        };
        while patiently(is_listening).await? {
            tokio::time::sleep(LOOK_EVERY).await;
        }
        match client.get(&["runs", &id.to_string()], &[]).await {
            Err(error) if has_code(&error, Code::RunNotFound) => {
                bail!("no trigger started a run in time; `stepwell dead-letters` lists any that the draft refused")
            }
            run => run,
        }
    }
}

#[derive(Args)]
pub struct Pins {
    workflow: String,
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Subcommand)]
enum Action {
    /// Pin a step's output, so that in test runs the step returns it without running
    Set {
        step: String,
        #[command(flatten)]
        output: Payload,
        /// Use the step's last output in this run
        #[arg(long, value_name = "RUN", conflicts_with_all = ["value", "input"])]
        from: Option<String>,
    },
    /// Remove a step's pinned output, so that the step runs again
    Delete { step: String },
}

impl Pins {
    pub async fn execute(self, json: bool) -> anyhow::Result<()> {
        let (client, workflow) = (self.connection.client()?, self.workflow.as_str());
        let answer: Answer<deployments::Pins> = match self.action {
            None => client.get(&["workflows", workflow, "pins"], &[]).await?,
            Some(Action::Delete { step }) => {
                client.call(Method::DELETE, &["workflows", workflow, "pins", &step], &()).await?
            }
            Some(Action::Set { step, output, from }) => {
                let output = match from {
                    Some(run) => output_in(&client, &run, &step).await?,
                    None => output.read()?.context("give the output as JSON, as @FILE, or with --from RUN")?,
                };
                client.call(Method::PUT, &["workflows", workflow, "pins", &step], &output).await?
            }
        };
        if json {
            output::json(&answer.json);
        } else if answer.pins.is_empty() {
            output::note("No output is pinned.");
        } else {
            let rows = answer.pins.iter().map(|(step, output)| [step.to_string(), output.to_string()]);
            output::table(["STEP", "PINNED OUTPUT"], rows);
        }
        Ok(())
    }
}

async fn output_in(client: &Client, run: &str, name: &str) -> anyhow::Result<Box<RawValue>> {
    let steps = client.get_all::<Steps>(&["runs", &client.run_id(run).await?, "steps"], &[]).await?;
    let is_wanted =
        |step: &StepView| step.name == name && step.status == StepStatus::Completed && step.kind != StepKind::Undo;
    let step =
        steps.into_iter().rfind(is_wanted).with_context(|| format!("no step {name:?} has completed in run {run}"))?;
    Ok(step.output.as_deref().unwrap_or(RawValue::NULL).to_owned())
}
