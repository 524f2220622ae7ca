//! `stepwell rerun` and `reset`

use std::num::NonZeroU32;

use clap::Args;
use serde::Serialize;
use stepwell_views::control::{RerunRequest, ResetRequest};

use crate::arguments::{Resend, RunName, VersionChoice, read_json};
use crate::client::Connection;
use crate::follow::FollowOptions;

#[derive(Args)]
pub struct Rerun {
    #[command(flatten)]
    run: RunName,
    #[command(flatten)]
    version: VersionChoice,
    #[command(flatten)]
    resend: Resend,
    #[command(flatten)]
    follow_options: FollowOptions,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Args)]
pub struct Reset {
    /// The first step to run again [default: the step that failed]
    #[arg(long)]
    step: Option<String>,
    /// Which call of that step, counting from 1 [default: 1]
    #[arg(long, value_name = "N", requires = "step")]
    occurrence: Option<NonZeroU32>,
    /// Treat that step as completed with this output, and do not run it again
    #[arg(long, value_name = "JSON|@FILE", requires = "step", allow_hyphen_values = true)]
    output: Option<String>,
    // A reset accepts all the arguments of a rerun.
    #[command(flatten)]
    shared: Rerun,
}

impl Rerun {
    pub async fn execute(self, json: bool) -> anyhow::Result<()> {
        self.start("rerun", &RerunRequest { resend: self.resend.resend, version: self.version.chosen() }, json).await
    }

    async fn start(&self, route: &str, body: &impl Serialize, json: bool) -> anyhow::Result<()> {
        let client = self.connection.client()?;
        let run = client.post_to_run(&self.run.name, &[route], body).await?;
        self.follow_options.show(&client, &run, json).await
    }
}

impl Reset {
    pub async fn execute(self, json: bool) -> anyhow::Result<()> {
        let body = ResetRequest {
            step: self.step.map(Into::into),
            occurrence: self.occurrence.map(u32::from),
            resend: self.shared.resend.resend,
            output: read_json("--output", &self.output)?,
            version: self.shared.version.chosen(),
        };
        self.shared.start("reset", &body, json).await
    }
}
