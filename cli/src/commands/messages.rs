//! `stepwell signal`, `update`, `query` and `emit`

use clap::Args;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use stepwell_views::RunView;
use stepwell_views::events::Emitted;

use crate::arguments::{Input, Payload, RunName};
use crate::client::Connection;
use crate::{describe, output};

#[derive(Args)]
pub struct Message {
    #[command(flatten)]
    run: RunName,
    /// The name of the signal or update, as the workflow's code uses it
    name: String,
    #[command(flatten)]
    payload: Payload,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Args)]
pub struct Query {
    #[command(flatten)]
    run: RunName,
    /// The name of the query handler
    name: String,
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Args)]
pub struct Emit {
    /// The event's name
    event: String,
    #[command(flatten)]
    payload: Payload,
    #[command(flatten)]
    connection: Connection,
}

impl Message {
    pub async fn signal(self, json: bool) -> anyhow::Result<()> {
        let value = self.payload.read()?;
        let client = self.connection.client()?;
        let run = client.post_to_run::<RunView>(&self.run.name, &["signals", &self.name], &value).await?;
        output::json_or_text(&run.json, json, format!("Sent the signal {} to run {}", self.name, run.id));
        Ok(())
    }

    /// Sends an update and prints its result. Like a query's result, it is JSON with or without `--json`.
    pub async fn update(self) -> anyhow::Result<()> {
        let value = self.payload.read()?;
        let client = self.connection.client()?;
        let on_pending = |run: &RunView| {
            let why = describe::blocked_reason(run).map(|why| format!(" ({why})")).unwrap_or_default();
            output::note(format!("Run {} has not answered yet{why}; Ctrl-C leaves the update with it.", run.id));
        };
        let send = async |path: &[&str]| client.post_until_complete::<IgnoredAny>(path, &value, on_pending).await;
        output::json(&client.with_run_path(&self.run.name, &["updates", &self.name], send).await?.json);
        Ok(())
    }
}

impl Query {
    pub async fn execute(self) -> anyhow::Result<()> {
        let input = self.input.read()?;
        let client = self.connection.client()?;
        let query = [("input", input.as_deref().map(RawValue::get))];
        output::json(&client.get_of_run::<IgnoredAny>(&self.run.name, &["queries", &self.name], &query).await?.json);
        Ok(())
    }
}

impl Emit {
    pub async fn execute(self, json: bool) -> anyhow::Result<()> {
        let response =
            self.connection.client()?.post::<Emitted>(&["events", &self.event], &self.payload.read()?).await?;
        let runs: Vec<String> = response.run_ids.iter().map(ToString::to_string).collect();
        let reached = describe::counted(runs.len() as u64, "run");
        let ended = describe::counted(response.woken.into(), "wait");
        let summary = format!("Sent {}: it triggered {reached} and ended {ended}", self.event);
        output::json_or_text(&response.json, json, [vec![summary], runs].concat().join("\n  "));
        Ok(())
    }
}
