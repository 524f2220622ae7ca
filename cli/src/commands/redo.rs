//! `stepwell rerun` and `reset`

use std::num::NonZeroU32;

use clap::Args;
use serde::Serialize;
use serde_json::value::RawValue;

use crate::arguments::{Resend, RunName, VersionChoice, read_json};
use crate::client::Connection;
use crate::follow::Following;

#[derive(Args)]
pub struct Redo {
    #[command(flatten)]
    run: RunName,
    #[command(flatten)]
    version: VersionChoice,
    #[command(flatten)]
    resend: Resend,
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
    /// That step has worked after all: it gives this, and does not run again
    #[arg(long, value_name = "JSON|@FILE", requires = "step", allow_hyphen_values = true)]
    output: Option<String>,
    #[command(flatten)]
    redo: Redo,
}

#[derive(Serialize)]
struct Body<T> {
    version: String,
    resend: bool,
    #[serde(flatten)]
    rest: T,
}

#[derive(Serialize)]
struct From {
    step: Option<String>,
    occurrence: Option<NonZeroU32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    output: Option<Box<RawValue>>,
}

impl Redo {
    pub async fn rerun(self, json: bool) -> anyhow::Result<()> {
        self.start("rerun", serde_json::Map::new(), json).await
    }

    async fn start(self, route: &str, rest: impl Serialize, json: bool) -> anyhow::Result<()> {
        let (client, body) =
            (self.connection.client()?, Body { version: self.version.which, resend: self.resend.resend, rest });
        let answer = client.post_to_run(&self.run.name, &[route], &body).await?;
        self.following.show(&client, &answer, json).await
    }
}

impl Reset {
    pub async fn execute(self, json: bool) -> anyhow::Result<()> {
        let Self { step, occurrence, output, redo } = self;
        redo.start("reset", From { step, occurrence, output: read_json("--output", &output)? }, json).await
    }
}
