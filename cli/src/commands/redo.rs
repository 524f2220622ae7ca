//! `stepwell rerun` and `reset`

use std::num::NonZeroU32;

use clap::Args;
use serde_json::{Value, json};

use crate::arguments::{RunName, VersionChoice};
use crate::client::Connection;
use crate::follow::Following;

#[derive(Args)]
pub struct Redo {
    #[command(flatten)]
    run: RunName,
    #[command(flatten)]
    version: VersionChoice,
    #[command(flatten)]
    following: Following,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Args)]
pub struct Reset {
    /// The first step to run again [default: what failed]
    #[arg(long)]
    step: Option<String>,
    /// Which call of that step, from 1 [default: 1]
    #[arg(long, value_name = "N", requires = "step")]
    occurrence: Option<NonZeroU32>,
    #[command(flatten)]
    redo: Redo,
}

impl Redo {
    pub async fn rerun(self, json: bool) -> anyhow::Result<()> {
        self.start("rerun", json!({}), json).await
    }

    async fn start(self, route: &str, mut body: Value, json: bool) -> anyhow::Result<()> {
        body["version"] = self.version.which.into();
        let client = self.connection.client()?;
        let answer = client.post_to_run(&self.run.name, &[route], &body).await?;
        self.following.show(&client, &answer, json).await
    }
}

impl Reset {
    pub async fn execute(self, json: bool) -> anyhow::Result<()> {
        self.redo.start("reset", json!({ "step": self.step, "occurrence": self.occurrence }), json).await
    }
}
