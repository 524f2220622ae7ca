//! `stepwell workflows`

use clap::{Args, Subcommand};

use super::schedules::rhythm;
use crate::client::{Connection, Object};
use crate::output;

#[derive(Args)]
pub struct Workflows {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Subcommand)]
enum Action {
    /// Go on accepting its runs, but give none to an executor
    Pause(Chosen),
    /// Let its runs go on
    Resume(Chosen),
}

#[derive(Args)]
#[group(required = true, multiple = false)]
struct Chosen {
    names: Vec<String>,
    /// Every workflow
    #[arg(long)]
    all: bool,
}

impl Workflows {
    pub async fn execute(self, json: bool) -> anyhow::Result<()> {
        let client = self.connection.client()?;
        let list = || client.get(&["workflows"], &[]);
        if let Some(action) = self.action {
            let (verb, Chosen { mut names, all }) = match action {
                Action::Pause(chosen) => ("pause", chosen),
                Action::Resume(chosen) => ("resume", chosen),
            };
            if all {
                names = Object::parse(&list().await?)?
                    .list("workflows")
                    .iter()
                    .map(|workflow| workflow.text("name"))
                    .collect();
            }
            for name in names {
                client.post(&["workflows", &name, verb], &()).await?;
            }
        }
        output::list(
            &list().await?,
            json,
            "workflows",
            ["WORKFLOW", "STATUS", "VERSION", "PUBLISHED", "TRIGGERS"],
            |workflow| {
                let describe = |trigger: &Object| trigger.optional("event").unwrap_or_else(|| rhythm(trigger));
                let triggers: Vec<String> = workflow.list("triggers").iter().map(describe).collect();
                let [name, status, version, at] =
                    ["name", "status", "version", "publishedAt"].map(|field| workflow.text(field));
                [name, status, version, at, triggers.join(", ")]
            },
        )
    }
}
