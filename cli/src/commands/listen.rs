//! `stepwell listen`

use std::time::Duration;

use anyhow::{Context as _, bail};
use clap::Args;
use reqwest::Method;
use stepwell_model::time::{Span, parse_duration};
use stepwell_model::{Code, RunId};
use stepwell_views::deployments::{ListenRequest, Listener};
use stepwell_views::{RunView, WorkflowView};

use crate::client::{ApiResponse, Client, Connection, has_code, with_retries};
use crate::follow::FollowOptions;
use crate::output;

const POLL_INTERVAL: Duration = Duration::from_millis(200);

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
        let client = self.connection.client()?;
        let path = ["workflows", &self.workflow, "listen"];
        let timeout = self.timeout.as_deref().map(parse_duration).transpose().map_err(anyhow::Error::msg);
        let body = ListenRequest { timeout: timeout.context("--timeout")?.map(Span) };
        let listener = client.post::<Listener>(&path, &body).await?;
        let url = listener.workflow.webhook_url.as_ref();
        let hint = url.map(|url| format!(", such as a request to {url}")).unwrap_or_default();
        output::note(format!("Listening for the next trigger of {}{hint}", self.workflow));
        let id = listener.run_id.context("the answer names no run")?;
        let run = tokio::select! {
            run = self.await_run(&client, id) => run?,
            _ = tokio::signal::ctrl_c() => {
                client.call::<WorkflowView>(Method::DELETE, &path, &()).await?;
                bail!("stopped listening");
            }
        };
        output::note(format!("Test run {id} of {}", self.workflow));
        let follow_options = FollowOptions::default();
        tokio::select! {
            followed = follow_options.follow(&client, &run, json) => followed,
            _ = tokio::signal::ctrl_c() => bail!("the run carries on; see `stepwell show {id}`"),
        }
    }

    async fn await_run(&self, client: &Client, id: RunId) -> anyhow::Result<ApiResponse<RunView<'static>>> {
        let is_listening = async || {
            let workflow = client.get::<WorkflowView>(&["workflows", &self.workflow], &[]).await?;
            anyhow::Ok(workflow.listening.is_some_and(|listening| listening.run_id == id))
        };
        while with_retries(is_listening).await? {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        match client.get(&["runs", &id.to_string()], &[]).await {
            Err(error) if has_code(&error, Code::RunNotFound) => {
                bail!("no trigger started a run in time; `stepwell dead-letters` lists any that the draft refused")
            }
            run => run,
        }
    }
}
