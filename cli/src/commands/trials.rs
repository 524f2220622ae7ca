//! `stepwell listen` and `pins`

use std::time::Duration;

use anyhow::{Context as _, bail};
use clap::{Args, Subcommand};
use reqwest::Method;
use serde_json::json;
use serde_json::value::RawValue;
use stepwell_model::Code;

use crate::arguments::Payload;
use crate::client::{Client, Connection, Object, has_code, patiently};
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
        let answer = Object::parse(&client.post(&path, &json!({ "timeout": self.timeout })).await?)?;
        let url = answer.object("workflow").and_then(|workflow| workflow.optional("webhookUrl"));
        let place = url.map(|url| format!(", such as a request to {url}")).unwrap_or_default();
        output::note(format!("Listening for the next trigger of {}{place}", self.workflow));
        let id = answer.text("runId");
        let run = tokio::select! {
            run = self.await_run(&client, &id) => run?,
            _ = tokio::signal::ctrl_c() => {
                client.call(Method::DELETE, &path, &()).await?;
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

    async fn await_run(&self, client: &Client, id: &str) -> anyhow::Result<String> {
        let is_listening = async || {
            let workflow = Object::parse(&client.get(&["workflows", &self.workflow], &[]).await?)?;
            anyhow::Ok(workflow.object("listening").is_some_and(|listening| listening.text("runId") == id))
        };
        while patiently(is_listening).await? {
            tokio::time::sleep(LOOK_EVERY).await;
        }
        match client.get(&["runs", id], &[]).await {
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
    /// In test runs, let a step give this output and do nothing
    Set {
        step: String,
        #[command(flatten)]
        output: Payload,
        /// Take the output that the step last had in this run
        #[arg(long, value_name = "RUN", conflicts_with_all = ["value", "input"])]
        from: Option<String>,
    },
    /// Let a step run again
    Delete { step: String },
}

impl Pins {
    pub async fn execute(self, json: bool) -> anyhow::Result<()> {
        let (client, workflow) = (self.connection.client()?, self.workflow.as_str());
        let answer = match self.action {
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
        let pins = Object::parse(&answer)?.object("pins").context("the answer has no pins")?;
        match pins.fields().count() {
            _ if json => output::json(&answer),
            0 => output::note("No output is pinned."),
            _ => output::table(
                ["STEP", "PINNED OUTPUT"],
                pins.fields().map(|(step, json)| [step, json].map(str::to_owned)),
            ),
        }
        Ok(())
    }
}

async fn output_in(client: &Client, run: &str, name: &str) -> anyhow::Result<Box<RawValue>> {
    let steps = client.get_all(&["runs", &client.run_id(run).await?, "steps"], &[], "steps").await?;
    let is_it =
        |step: &&Object| step.text("name") == name && step.text("status") == "completed" && step.text("kind") != "undo";
    let step = steps.iter().rfind(is_it).with_context(|| format!("no step {name:?} has completed in run {run}"))?;
    Ok(RawValue::from_string(step.json("output").unwrap_or("null").to_owned())?)
}
