//! `stepwell pins`

use anyhow::Context as _;
use clap::{Args, Subcommand};
use reqwest::Method;
use serde_json::value::RawValue;
use stepwell_model::StepKind;
use stepwell_views::lists::Steps;
use stepwell_views::{StepStatus, StepView, deployments};

use crate::arguments::Payload;
use crate::client::{ApiResponse, Client, Connection};
use crate::output;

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
        let client = self.connection.client()?;
        let workflow = self.workflow.as_str();
        let response: ApiResponse<deployments::Pins> = match self.action {
            None => client.get(&["workflows", workflow, "pins"], &[]).await?,
            Some(Action::Delete { step }) => {
                client.call(Method::DELETE, &["workflows", workflow, "pins", &step], &()).await?
            }
            Some(Action::Set { step, output, from }) => {
                let output = match from {
                    Some(run) => last_output(&client, &run, &step).await?,
                    None => output.read()?.context("give the output as JSON, as @FILE, or with --from RUN")?,
                };
                client.call(Method::PUT, &["workflows", workflow, "pins", &step], &output).await?
            }
        };
        if json {
            output::json(&response.json);
        } else if response.pins.is_empty() {
            output::note("No output is pinned.");
        } else {
            let rows = response.pins.iter().map(|(step, output)| [step.to_string(), output.to_string()]);
            output::table(["STEP", "PINNED OUTPUT"], rows);
        }
        Ok(())
    }
}

/// Returns the output of the last completed step with this name in a run.
async fn last_output(client: &Client, run: &str, name: &str) -> anyhow::Result<Box<RawValue>> {
    let steps = client.get_all::<Steps>(&["runs", &client.run_id(run).await?, "steps"], &[]).await?;
    let is_match =
        |step: &StepView| step.name == name && step.status == StepStatus::Completed && step.kind != StepKind::Undo;
    let step =
        steps.into_iter().rfind(is_match).with_context(|| format!("no step {name:?} has completed in run {run}"))?;
    Ok(step.output.as_deref().unwrap_or(RawValue::NULL).to_owned())
}
