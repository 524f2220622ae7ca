//! `stepwell batches`

mod report;
mod start;

use clap::{Args, Subcommand};
use stepwell_model::BatchAction;
use stepwell_views::batches::BatchRequest;

use super::examples;
use crate::arguments::{Resend, VersionChoice};
use crate::client::{Client, Connection};
use start::BatchOptions;

#[derive(Args)]
pub struct Batches {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Subcommand)]
enum Action {
    /// Ask every matching run to stop
    #[command(after_help = examples!("batches cancel --workflow order --state held --reason 'sale is over'"))]
    Cancel(BatchOptions),
    /// End every matching run immediately
    #[command(after_help = examples!("batches terminate --workflow order --status sleeping --dry-run"))]
    Terminate(BatchOptions),
    /// Start every matching run again from the beginning
    #[command(after_help = examples!("batches rerun --workflow report --error-code STEP_TIMEOUT --rate 10"))]
    Rerun(ResetOrRerunOptions),
    /// Start every matching run again from the step that failed
    #[command(after_help = examples!(
        r#"batches reset --query 'workflow = "order" AND status = "failed"' --version published"#
    ))]
    Reset(ResetOrRerunOptions),
    /// Allow the side effects of every matching restored run
    #[command(after_help = examples!("batches release --needs-release --workflow order"))]
    Release(BatchOptions),
    /// Show a batch and its progress
    #[command(after_help = examples!("batches show 01b8b1c2-7e10-7c3a-9d52-6f0a4e8b2c11"))]
    Show(BatchIdArgument),
    /// Stop a batch; what it has already done is not undone
    #[command(after_help = examples!("batches stop 01b8b1c2-7e10-7c3a-9d52-6f0a4e8b2c11"))]
    Stop(BatchIdArgument),
}

#[derive(Args)]
struct ResetOrRerunOptions {
    #[command(flatten)]
    version: VersionChoice,
    #[command(flatten)]
    resend: Resend,
    #[command(flatten)]
    options: BatchOptions,
}

impl ResetOrRerunOptions {
    async fn execute(self, client: &Client, action: BatchAction, json: bool) -> anyhow::Result<()> {
        let request = self.options.request(client, action).await?;
        let request = BatchRequest { version: Some(self.version.chosen()), resend: self.resend.resend, ..request };
        self.options.send(client, &request, json).await
    }
}

#[derive(Args)]
struct BatchIdArgument {
    /// A batch's id
    id: String,
}

impl Batches {
    pub async fn execute(self, json: bool) -> anyhow::Result<()> {
        let client = self.connection.client()?;
        match self.action {
            None => report::list(&client.get(&["batches"], &[]).await?, json),
            Some(Action::Show(BatchIdArgument { id })) => {
                report::batch(&client.get(&["batches", &id], &[]).await?, json)
            }
            Some(Action::Stop(BatchIdArgument { id })) => {
                report::batch(&client.post(&["batches", &id, "stop"], &()).await?, json)
            }
            Some(Action::Cancel(options)) => options.execute(&client, BatchAction::Cancel, json).await?,
            Some(Action::Terminate(options)) => options.execute(&client, BatchAction::Terminate, json).await?,
            Some(Action::Release(options)) => options.execute(&client, BatchAction::Release, json).await?,
            Some(Action::Rerun(options)) => options.execute(&client, BatchAction::Rerun, json).await?,
            Some(Action::Reset(options)) => options.execute(&client, BatchAction::Reset, json).await?,
        }
        Ok(())
    }
}
