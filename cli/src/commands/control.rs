//! `stepwell cancel`, `terminate`, `pause`, `resume` and `release`

use clap::Args;
use stepwell_views::RunView;
use stepwell_views::control::ControlRequest;

use crate::arguments::RunName;
use crate::client::Connection;
use crate::{describe, output};

#[derive(Args)]
pub struct Control {
    #[command(flatten)]
    run: RunName,
    /// The reason, in up to 1,000 bytes
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    #[command(flatten)]
    connection: Connection,
}

impl Control {
    /// Posts to the run's route named `verb`, and prints the outcome.
    pub async fn execute(self, verb: &str, json: bool) -> anyhow::Result<()> {
        let body = ControlRequest { reason: self.reason };
        let run = self.connection.client()?.post_to_run::<RunView>(&self.run.name, &[verb], &body).await?;
        let id = run.id;
        let outcome = match verb {
            _ if run.finished_at.is_some() => describe::ending(&run),
            "cancel" => format!("was asked to cancel, and can clean up first. See: stepwell show {id}"),
            "pause" => format!("is paused. To go on: stepwell resume {id}"),
            "resume" | "release" => "goes on".to_owned(),
            _ => format!("is {}", run.status),
        };
        output::json_or_text(&run.json, json, format!("Run {id} {outcome}"));
        Ok(())
    }
}
