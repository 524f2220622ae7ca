//! Starting a batch, and waiting for its end.

use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use anyhow::{Context as _, bail, ensure};
use clap::Args;
use serde_json::{Value, json};
use tokio::signal::unix::{SignalKind, signal};

use super::report;
use crate::arguments::Filter;
use crate::client::{Client, Object, patiently};
use crate::output;

#[derive(Args)]
pub struct Order {
    /// Runs a second [default: 500]
    #[arg(long, value_name = "N")]
    rate: Option<NonZeroU32>,
    /// Why, in up to 1,000 bytes
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// Count the runs, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Print the batch's id, and do not wait for its end
    #[arg(long)]
    no_wait: bool,
    #[command(flatten)]
    filter: Filter,
}

impl Order {
    /// `body` has the action, and what only that action takes.
    pub async fn execute(self, client: &Client, mut body: Value, json: bool) -> anyhow::Result<()> {
        (body["filter"], body["query"]) = (json!(self.filter.fields(client).await?), json!(self.filter.query));
        (body["rate"], body["reason"], body["dryRun"]) = (json!(self.rate), json!(self.reason), json!(self.dry_run));
        let answer = client.post(&["batches"], &body).await?;
        if self.dry_run {
            return report::dry_run(&answer, json);
        }
        let id = Object::parse(&answer)?.text("id");
        if self.no_wait {
            output::answer(&answer, json, id);
            return Ok(());
        }
        let mut interrupt = signal(SignalKind::interrupt())?;
        let goes_on = format!("the batch carries on (see `stepwell batches show {id}`)");
        let answer = tokio::select! {
            ended = follow(client, &id, json) => ended.with_context(|| format!("{goes_on}, but cannot be followed"))?,
            _ = interrupt.recv() => bail!("interrupted; {goes_on}\nTo stop it: stepwell batches stop {id}"),
        };
        report::batch(&answer, json)?;
        let completed = Object::parse(&answer)?.text("status") == "completed";
        ensure!(completed, "the batch was stopped before its end; start another for the rest");
        Ok(())
    }
}

/// Gives the API's answer about the batch at its end.
async fn follow(client: &Client, id: &str, quiet: bool) -> anyhow::Result<String> {
    let say = |text: &str| _ = (!quiet).then(|| output::note(text));
    say(&format!("Batch {id} has begun; Ctrl-C leaves it running."));
    let (began, mut shown) = (Instant::now(), String::new());
    loop {
        // Most batches are short, and a long one should not fill the screen.
        tokio::time::sleep((began.elapsed() / 2).clamp(Duration::from_millis(50), Duration::from_secs(2))).await;
        let answer = patiently(async || client.get(&["batches", id], &[]).await).await?;
        let batch = Object::parse(&answer)?;
        if batch.text("status") != "running" {
            return Ok(answer);
        }
        let progress = format!("  … {}", report::progress(&batch));
        if progress != shown {
            say(&progress);
            shown = progress;
        }
    }
}
