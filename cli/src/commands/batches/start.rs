//! Starts a batch, and waits for it to end.

use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use anyhow::{Context as _, bail, ensure};
use clap::Args;
use stepwell_model::{BatchAction, BatchStatus};
use stepwell_views::batches::{BatchRequest, BatchView};
use tokio::signal::unix::{SignalKind, signal};

use super::report;
use crate::arguments::Filter;
use crate::client::{ApiResponse, Client, with_retries};
use crate::output;

#[derive(Args)]
pub struct BatchOptions {
    /// The number of runs to process per second [default: 500]
    #[arg(long, value_name = "N")]
    rate: Option<NonZeroU32>,
    /// The reason, in up to 1,000 bytes
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// Count the matching runs, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Print the batch's id, and do not wait for the batch to end
    #[arg(long)]
    no_wait: bool,
    #[command(flatten)]
    filter: Filter,
}

impl BatchOptions {
    pub async fn execute(&self, client: &Client, action: BatchAction, json: bool) -> anyhow::Result<()> {
        self.send(client, &self.request(client, action).await?, json).await
    }

    /// Returns the request without the options that only a rerun or a reset has.
    pub async fn request(&self, client: &Client, action: BatchAction) -> anyhow::Result<BatchRequest> {
        let fields = self.filter.fields(client).await?;
        Ok(BatchRequest {
            action,
            filter: fields.into_iter().map(|(name, value)| (name.to_owned(), value.into())).collect(),
            query: self.filter.query.clone(),
            version: None,
            rate: self.rate,
            reason: self.reason.clone(),
            resend: false,
            dry_run: self.dry_run,
        })
    }

    pub async fn send(&self, client: &Client, request: &BatchRequest, json: bool) -> anyhow::Result<()> {
        if request.dry_run {
            report::dry_run(&client.post(&["batches"], request).await?, json);
            return Ok(());
        }
        let started = client.post::<BatchView>(&["batches"], request).await?;
        let id = started.id.to_string();
        if self.no_wait {
            output::json_or_text(&started.json, json, id);
            return Ok(());
        }
        let mut interrupt = signal(SignalKind::interrupt())?;
        let still_running = format!("the batch carries on (see `stepwell batches show {id}`)");
        let batch = tokio::select! {
            ended = follow(client, &id, json) => ended.with_context(|| format!("{still_running}, but cannot be followed"))?,
            _ = interrupt.recv() => bail!("interrupted; {still_running}\nTo stop it: stepwell batches stop {id}"),
        };
        report::batch(&batch, json);
        let completed = batch.status == BatchStatus::Completed;
        ensure!(completed, "the batch was stopped before its end; start another for the rest");
        Ok(())
    }
}

/// Prints a batch's progress unless `quiet` is set, and returns the batch when it has ended.
async fn follow(client: &Client, id: &str, quiet: bool) -> anyhow::Result<ApiResponse<BatchView>> {
    let note = |text: &str| {
        if !quiet {
            output::note(text);
        }
    };
    note(&format!("Batch {id} has begun; Ctrl-C leaves it running."));
    let start_time = Instant::now();
    let mut shown = String::new();
    loop {
        // The polling interval grows, because most batches are short and a long batch should not fill the screen.
        tokio::time::sleep((start_time.elapsed() / 2).clamp(Duration::from_millis(50), Duration::from_secs(2))).await;
        let batch = with_retries(async || client.get::<BatchView>(&["batches", id], &[]).await).await?;
        if batch.status != BatchStatus::Running {
            return Ok(batch);
        }
        let progress = format!("  … {}", report::progress(&batch));
        if progress != shown {
            note(&progress);
            shown = progress;
        }
    }
}
