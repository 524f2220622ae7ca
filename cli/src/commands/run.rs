//! `stepwell run`

use anyhow::{Context as _, bail};
use clap::Args;
use serde::Serialize;
use serde_json::value::RawValue;

use super::read::{describe_error, follow};
use crate::client::{Client, Connection, Object};
use crate::output;

#[derive(Args)]
pub struct Run {
    workflow: String,
    /// JSON, or @FILE for a file of JSON, or @- for standard input
    #[arg(long, value_name = "JSON|@FILE", allow_hyphen_values = true)]
    input: Option<String>,
    /// A workflow id: at most one open run can have it
    #[arg(long)]
    id: Option<String>,
    /// Print the run's id, and do not wait for its end
    #[arg(long)]
    no_wait: bool,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Body {
    input: Option<Box<RawValue>>,
    workflow_id: Option<String>,
}

impl Run {
    pub async fn execute(self, json: bool) -> anyhow::Result<()> {
        let body = Body { input: self.input.as_deref().map(read_input).transpose()?, workflow_id: self.id };
        let client = self.connection.client()?;
        if !self.no_wait {
            return start_and_show(&client, &self.workflow, &body, json).await;
        }
        let answer = client.post(&["workflows", &self.workflow, "runs"], &[], &body).await?;
        if json {
            output::json(&answer)
        } else {
            output::data(Object::parse(&answer)?.text("id"))
        }
        Ok(())
    }
}

fn read_input(argument: &str) -> anyhow::Result<Box<RawValue>> {
    let (source, text) = match argument.strip_prefix('@') {
        None => ("--input", Ok(argument.to_owned())),
        Some("-") => ("standard input", std::io::read_to_string(std::io::stdin())),
        Some(path) => (path, std::fs::read_to_string(path)),
    };
    let text = text.with_context(|| format!("cannot read {source} as UTF-8 text"))?;
    serde_json::from_str(text.trim_start_matches('\u{feff}')).with_context(|| format!("{source} is not JSON"))
}

pub async fn start_and_show(client: &Client, workflow: &str, body: &Body, json: bool) -> anyhow::Result<()> {
    let id = Object::parse(&client.post(&["workflows", workflow, "runs"], &[], body).await?)?.text("id");
    if !json {
        output::note(format!("Run {id} of {workflow}"));
    }
    let show = |page: &Object| page.list("events").iter().filter(|_| !json).filter_map(progress).for_each(output::note);
    follow(client, &id, "timeline", show)
        .await
        .with_context(|| format!("run {id} carries on, but cannot be followed"))?;

    let answer = client.get(&["runs", &id], &[]).await?;
    let run = Object::parse(&answer)?;
    match run.json("output") {
        _ if json => output::json(&answer),
        Some(value) => {
            output::note(format!("Run completed in {} ms", run.text("durationMs")));
            output::json(value);
        }
        None => {}
    }
    match run.object("error") {
        Some(error) => bail!("the run {}: {}\nSee: stepwell show {id}", run.text("status"), describe_error(&error)),
        None => Ok(()),
    }
}

fn progress(event: &Object) -> Option<String> {
    let step = event.text("step");
    let error = || event.object("error").map(|error| error.text("message")).unwrap_or_default();
    Some(match event.text("type").as_str() {
        "stepStarted" => format!("  … {step}"),
        "stepSleeping" => format!("  … {step}: sleeps until {}", event.text("until")),
        "stepRetrying" => {
            format!("  ! {step}: try {} failed: {}; next at {}", event.text("attempt"), error(), event.text("until"))
        }
        "stepCompleted" => format!("  ✓ {step} ({} ms)", event.text("durationMs")),
        "stepFailed" => format!("  ✗ {step}: {}", error()),
        "restarted" => "  ! its executor stopped; another carries on".to_owned(),
        _ => return None,
    })
}
