//! `stepwell approvals`, `approve` and `reject`

use anyhow::bail;
use clap::Args;
use stepwell_model::{Code, HistoryEventId};
use stepwell_views::approvals::{ApprovalView, Choice, Choosable};
use stepwell_views::lists;

use crate::arguments::Paging;
use crate::client::{Client, Connection, has_code};
use crate::describe;
use crate::output::{self, one_line, or_blank};

#[derive(Args)]
pub struct Approvals {
    /// Only approvals of this run, given by its id or its workflow id
    #[arg(long)]
    run: Option<String>,
    /// Include approvals of test runs
    #[arg(long)]
    include_test: bool,
    #[command(flatten)]
    paging: Paging,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Args)]
pub struct Decide {
    /// An approval's id, or the id or workflow id of a run that has exactly one open approval
    id: String,
    /// A comment of up to 1,000 bytes, which is recorded and passed to the run's code
    #[arg(long, value_name = "TEXT")]
    comment: Option<String>,
    #[command(flatten)]
    connection: Connection,
}

impl Approvals {
    pub async fn execute(self, json: bool) -> anyhow::Result<()> {
        let client = self.connection.client()?;
        let run = match &self.run {
            Some(run) => Some(client.run_id(run).await?),
            None => None,
        };
        let query = [
            &[("runId", run.as_deref()), ("includeTest", self.include_test.then_some("true"))],
            &self.paging.query()[..],
        ]
        .concat();
        let header = ["APPROVAL", "WORKFLOW", "WORKFLOW ID", "ASKED", "EXPIRES", "QUESTION", "DATA"];
        output::list(&client.get::<lists::Approvals>(&["approvals"], &query).await?, json, header, |approval| {
            [
                approval.id.clone(),
                approval.workflow.to_string(),
                or_blank(&approval.workflow_id),
                approval.requested_at.to_string(),
                or_blank(&approval.expires_at),
                describe::question(approval),
                or_blank(&approval.data),
            ]
        });
        Ok(())
    }
}

impl Decide {
    pub async fn execute(self, decision: Choosable, json: bool) -> anyhow::Result<()> {
        let client = self.connection.client()?;
        let choice = Choice { decision, comment: self.comment };
        let approval =
            client.post::<ApprovalView>(&["approvals", &resolve_approval(&client, &self.id).await?], &choice).await?;
        let text = format!("{:?} of run {} is {}", one_line(&approval.name), approval.run_id, approval.status);
        output::json_or_text(&approval.json, json, text);
        Ok(())
    }
}

/// Returns the id of the approval that `name` refers to. `name` is an approval id, a run id or a workflow id.
async fn resolve_approval(client: &Client, name: &str) -> anyhow::Result<String> {
    if name.parse::<HistoryEventId>().is_ok() {
        match client.get::<ApprovalView>(&["approvals", name], &[]).await {
            Err(error) if has_code(&error, Code::ApprovalNotFound) => {}
            found => return found.map(|_| name.to_owned()),
        }
    }
    let run = match client.run_id(name).await {
        Err(error) if has_code(&error, Code::RunNotFound) => {
            bail!("there is no approval, run or workflow id {name:?}\nSee: stepwell approvals")
        }
        run => run?,
    };
    match &client.open_approvals(&run).await?[..] {
        [only] => Ok(only.id.clone()),
        [] => bail!("run {run} has no open approval\nSee: stepwell show {run}"),
        all => {
            bail!("run {run} has {} open approvals; name one by its id\nSee: stepwell approvals --run {run}", all.len())
        }
    }
}
