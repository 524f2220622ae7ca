//! `stepwell logs`

use clap::Args;

use crate::arguments::RunName;
use crate::client::{Connection, Event, Object};
use crate::{follow, output, words};

#[derive(Args)]
pub struct Logs {
    #[command(flatten)]
    run: RunName,
    /// Keep printing until the run ends or, for a workflow id, until its chain does
    #[arg(short, long)]
    follow: bool,
    #[command(flatten)]
    connection: Connection,
}

impl Logs {
    pub async fn execute(self, json: bool) -> anyhow::Result<()> {
        let (client, name) = (self.connection.client()?, &self.run.name);
        if !self.follow {
            let answer = client.get_of_run(name, &["logs"], &[]).await?;
            match json {
                true => output::json(&answer),
                false => Object::parse(&answer)?.list("logs").iter().map(text).for_each(output::data),
            }
            return Ok(());
        }
        let print = async |event| {
            if let Event::Log(line) = event {
                output::answer(&line.to_json(), json, text(&line));
            }
            Ok(())
        };
        let run = client.run(name).await?;
        match run.text("workflowId") == *name {
            true => follow::chain(&client, run.text("id"), print).await.map(drop),
            false => follow::run(&client, &run.text("id"), print).await.map(drop),
        }
    }
}

fn text(line: &Object) -> String {
    let step = line.optional("step").map(|_| format!("[{}] ", words::step(line, "step"))).unwrap_or_default();
    format!("{} {:<5} {step}{}", line.text("at"), line.text("level"), line.text("message"))
}
