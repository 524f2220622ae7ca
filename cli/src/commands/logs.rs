//! `stepwell logs`

use clap::Args;
use stepwell_views::{LogView, lists};

use crate::arguments::RunName;
use crate::client::{Connection, Event};
use crate::{follow, output, words};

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
        let (client, name) = (self.connection.client()?, &self.run.name);
        if !self.follow {
            let answer = client.get_of_run::<lists::Logs>(name, &["logs"], &[]).await?;
            match json {
                true => output::json(&answer.json),
                false => answer.logs.iter().map(text).for_each(output::data),
            }
            return Ok(());
        }
        let print = async |event: Event| {
            if let Event::Log(line) = event {
                output::answer(&line.json, json, text(&line));
            }
            Ok(())
        };
        let run = client.run(name).await?;
        match run.workflow_id.as_deref() == Some(name.as_str()) {
            true => follow::chain(&client, run.id, print).await.map(drop),
            false => follow::run(&client, run.id, print).await.map(drop),
        }
    }
}

fn text(line: &LogView) -> String {
    let step = words::source_step(&line.source).map(|step| format!("[{step}] ")).unwrap_or_default();
    format!("{} {:<5} {step}{}", line.at, line.level, line.message)
}
