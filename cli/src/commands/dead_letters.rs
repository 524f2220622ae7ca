//! `stepwell dead-letters`

use clap::{Args, Subcommand};
use stepwell_views::events::{Correction, DeadLetterView, Emitted};
use stepwell_views::lists;

use crate::arguments::{Input, Paging};
use crate::client::{Client, Connection};
use crate::output::{self, or_blank};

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
    /// Deliver dead letters again; each takes effect only once
    Replay(Replay),
}

#[derive(Args)]
struct Replay {
    /// A dead letter's id; add --input to replace its body
    #[arg(required_unless_present_any = ["all", "event"], conflicts_with_all = ["all", "event"])]
    id: Option<String>,
    /// Replay all dead letters that have not been replayed, oldest first
    #[arg(long, conflicts_with = "input")]
    all: bool,
    /// Like --all, but only for the event or signal with this name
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
        let response = client.get::<lists::DeadLetters>(&["dead-letters"], &self.paging.query()).await?;
        output::list(&response, json, ["ID", "AT", "EVENT", "WORKFLOW", "REASON", "BODY"], row);
        Ok(())
    }
}

fn row(letter: &DeadLetterView) -> [String; 6] {
    let mut workflow = or_blank(&letter.workflow);
    if let Some(id) = &letter.workflow_id {
        workflow += &format!(" ({id})");
    }
    let replayed = if letter.replayed.is_some() { "(replayed) " } else { "" };
    let reason = format!("{replayed}{}", letter.reason.message);
    let body = or_blank(&letter.body.as_ref().or(letter.body_hex.as_ref()));
    [letter.id.to_string(), letter.at.to_string(), letter.event.to_string(), workflow, reason, body]
}

impl Replay {
    async fn execute(self, client: &Client, json: bool) -> anyhow::Result<()> {
        let input = self.input.read()?;
        let body = Correction { input: input.as_deref() };
        let replay = async |id: &str| {
            let response = client.post::<Emitted>(&["dead-letters", id, "replay"], &body).await?;
            let runs: Vec<String> = response.run_ids.iter().map(ToString::to_string).collect();
            let runs = if runs.is_empty() { "no new run".to_owned() } else { format!("run {}", runs.join(", ")) };
            output::json_or_text(&response.json, json, format!("Replayed {id}: {runs}"));
            anyhow::Ok(())
        };
        if let Some(id) = &self.id {
            return replay(id).await;
        }
        let letters = client.get_all::<lists::DeadLetters>(&["dead-letters"], &[("limit", Some("1000"))]).await?;
        let mut refused = 0;
        let should_replay = |letter: &&DeadLetterView| {
            letter.replayed.is_none() && self.event.as_ref().is_none_or(|event| letter.event == *event)
        };
        for id in letters.iter().rev().filter(should_replay).map(|letter| letter.id.to_string()) {
            if let Err(error) = replay(&id).await {
                output::error(&error.context(id));
                refused += 1;
            }
        }
        anyhow::ensure!(refused == 0, "{refused} could not be replayed, and are kept");
        Ok(())
    }
}
