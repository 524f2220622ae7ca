//! `stepwell cancel`, `terminate`, `pause`, `resume` and `release`

use clap::Args;
use serde_json::json;

use crate::arguments::RunName;
use crate::client::{Connection, Object};
use crate::{output, words};

#[derive(Args)]
pub struct Control {
    #[command(flatten)]
    run: RunName,
    /// Why, in up to 1,000 bytes
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    #[command(flatten)]
    connection: Connection,
}

impl Control {
    /// `verb` names the route.
    pub async fn execute(self, verb: &str, json: bool) -> anyhow::Result<()> {
        let body = json!({ "reason": self.reason });
        let answer = self.connection.client()?.post_to_run(&self.run.name, &[verb], &body).await?;
        let run = Object::parse(&answer)?;
        let id = run.text("id");
        let outcome = match verb {
            _ if run.optional("finishedAt").is_some() => words::ending(&run),
            "cancel" => format!("was asked to cancel, and can clean up first. See: stepwell show {id}"),
            "pause" => format!("is paused. To go on: stepwell resume {id}"),
            "resume" | "release" => "goes on".to_owned(),
            _ => format!("is {}", run.text("status")),
        };
        output::answer(&answer, json, format!("Run {id} {outcome}"));
        Ok(())
    }
}
