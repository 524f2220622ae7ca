//! `stepwell dead-letters`

use std::collections::BTreeMap;

use clap::{Args, Subcommand};

use crate::arguments::{Input, Paging};
use crate::client::{Client, Connection, Object};
use crate::output;

#[derive(Args)]
#[command(after_help = super::examples!("dead-letters", "dead-letters replay --event order.placed"))]
pub struct DeadLetters {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    paging: Paging,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Subcommand)]
enum Action {
    /// Deliver them again; each acts only once
    Replay(Replay),
}

#[derive(Args)]
struct Replay {
    /// A dead letter's id; with --input, that takes the place of its body
    #[arg(required_unless_present_any = ["all", "event"], conflicts_with_all = ["all", "event"])]
    id: Option<String>,
    /// All that have not been replayed, oldest first
    #[arg(long, conflicts_with = "input")]
    all: bool,
    /// Likewise, those of this event or signal
    #[arg(long, conflicts_with = "input")]
    event: Option<String>,
    #[command(flatten)]
    input: Input,
}

impl DeadLetters {
    pub async fn execute(self, json: bool) -> anyhow::Result<()> {
        let client = self.connection.client()?;
        if let Some(Action::Replay(replay)) = self.action {
            return replay.execute(&client, json).await;
        }
        let answer = client.get(&["dead-letters"], &self.paging.query()).await?;
        output::list(&answer, json, "deadLetters", ["ID", "AT", "EVENT", "WORKFLOW", "REASON", "BODY"], |letter| {
            let reason = letter.object("reason").map(|reason| reason.text("message")).unwrap_or_default();
            let reason = if letter.json("replayed").is_some() { format!("(replayed) {reason}") } else { reason };
            let [id, at, event, workflow] = ["id", "at", "event", "workflow"].map(|field| letter.text(field));
            let workflow = letter.optional("workflowId").map_or(workflow.clone(), |id| format!("{workflow} ({id})"));
            [id, at, event, workflow, reason, letter.optional("body").unwrap_or(letter.text("bodyHex"))]
        })
    }
}

impl Replay {
    async fn execute(self, client: &Client, json: bool) -> anyhow::Result<()> {
        let body = BTreeMap::from([("input", self.input.read()?)]);
        let replay = async |id: &str| {
            let answer = client.post(&["dead-letters", id, "replay"], &body).await?;
            let runs = Object::parse(&answer)?.strings("runIds");
            let runs = if runs.is_empty() { "no new run".to_owned() } else { format!("run {}", runs.join(", ")) };
            output::answer(&answer, json, format!("Replayed {id}: {runs}"));
            anyhow::Ok(())
        };
        if let Some(id) = &self.id {
            return replay(id).await;
        }
        let (letters, mut refused) =
            (client.get_all(&["dead-letters"], &[("limit", Some("1000"))], "deadLetters").await?, 0);
        let is_due = |letter: &&Object| {
            letter.json("replayed").is_none() && self.event.as_ref().is_none_or(|event| letter.text("event") == *event)
        };
        for id in letters.iter().rev().filter(is_due).map(|letter| letter.text("id")) {
            if let Err(error) = replay(&id).await {
                output::error(&error.context(id));
                refused += 1;
            }
        }
        anyhow::ensure!(refused == 0, "{refused} could not be replayed, and are kept");
        Ok(())
    }
}
