//! `stepwell logs`

use clap::Args;
use stepwell_views::{LogView, lists};

use crate::arguments::RunName;
use crate::client::{Connection, Event};
use crate::{describe, follow, output};

#[derive(Args)]
pub struct Logs {
    #[command(flatten)]
    run: RunName,
    /// Keep printing until the run ends; for a workflow id, also follow its retries and continuations
    #[arg(short, long)]
    follow: bool,
    #[command(flatten)]
    connection: Connection,
}

impl Logs {
    pub async fn execute(self, json: bool) -> anyhow::Result<()> {
        let client = self.connection.client()?;
        let name = &self.run.name;
        if !self.follow {
            let response = client.get_of_run::<lists::Logs>(name, &["logs"], &[]).await?;
            if json {
                output::json(&response.json);
            } else {
                for line in response.logs.iter() {
                    output::data(text(line));
                }
            }
            return Ok(());
        }
        let print = async |event: Event| {
            if let Event::Log(line) = event {
                output::json_or_text(&line.json, json, text(&line));
            }
            Ok(())
        };
        let run = client.run(name).await?;
        if run.workflow_id.as_deref() == Some(name.as_str()) {
            follow::chain(&client, run.id, print).await?;
        } else {
            follow::run(&client, run.id, print).await?;
        }
        Ok(())
    }
}

fn text(line: &LogView) -> String {
    let step = describe::source_step(&line.source).map(|step| format!("[{step}] ")).unwrap_or_default();
    format!("{} {:<5} {step}{}", line.at, line.level, line.message)
}
